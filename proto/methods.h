#pragma once

namespace sherwood::method {

inline constexpr char kPull[] = "/sherwood.v1.Rows/Pull";
inline constexpr char kPullPooled[] = "/sherwood.v1.Rows/PullPooled";
inline constexpr char kPush[] = "/sherwood.v1.Rows/Push";
inline constexpr char kPushStep[] = "/sherwood.v1.Rows/PushStep";
inline constexpr char kAssign[] = "/sherwood.v1.Rows/Assign";
inline constexpr char kErase[] = "/sherwood.v1.Rows/Erase";
inline constexpr char kScan[] = "/sherwood.v1.Rows/Scan";

inline constexpr char kGetServer[] = "/sherwood.v1.Admin/GetServer";
inline constexpr char kCreateTable[] = "/sherwood.v1.Admin/CreateTable";
inline constexpr char kAlterTable[] = "/sherwood.v1.Admin/AlterTable";
inline constexpr char kInstallTable[] = "/sherwood.v1.Admin/InstallTable";
inline constexpr char kDropTable[] = "/sherwood.v1.Admin/DropTable";
inline constexpr char kDescribeTable[] = "/sherwood.v1.Admin/DescribeTable";
inline constexpr char kListTables[] = "/sherwood.v1.Admin/ListTables";
inline constexpr char kShrinkTable[] = "/sherwood.v1.Admin/ShrinkTable";
inline constexpr char kPreviewShrink[] = "/sherwood.v1.Admin/PreviewShrink";
inline constexpr char kBeginCopy[] = "/sherwood.v1.Admin/BeginCopy";
inline constexpr char kFillCopy[] = "/sherwood.v1.Admin/FillCopy";
inline constexpr char kPublishCopy[] = "/sherwood.v1.Admin/PublishCopy";
inline constexpr char kJoinGroup[] = "/sherwood.v1.Admin/JoinGroup";
inline constexpr char kLeaveGroup[] = "/sherwood.v1.Admin/LeaveGroup";
inline constexpr char kListGroups[] = "/sherwood.v1.Admin/ListGroups";

inline constexpr char kDrain[] = "/sherwood.v1.Admin/Drain";
inline constexpr char kCompareCopies[] = "/sherwood.v1.Admin/CompareCopies";

inline constexpr char kGetChanges[] = "/sherwood.v1.Feed/GetChanges";
inline constexpr char kWalk[] = "/sherwood.v1.Feed/Walk";

inline constexpr char kCheckIdle[] = "/sherwood.v1.Checkpoints/CheckIdle";
inline constexpr char kBeginSave[] = "/sherwood.v1.Checkpoints/BeginSave";
inline constexpr char kWriteAttached[] =
    "/sherwood.v1.Checkpoints/WriteAttached";
inline constexpr char kReadAttached[] = "/sherwood.v1.Checkpoints/ReadAttached";
inline constexpr char kPollSave[] = "/sherwood.v1.Checkpoints/PollSave";
inline constexpr char kPublishSave[] = "/sherwood.v1.Checkpoints/PublishSave";
inline constexpr char kCancelSave[] = "/sherwood.v1.Checkpoints/CancelSave";
inline constexpr char kCheckRestore[] = "/sherwood.v1.Checkpoints/CheckRestore";
inline constexpr char kCommitRestore[] =
    "/sherwood.v1.Checkpoints/CommitRestore";
inline constexpr char kPollLoad[] = "/sherwood.v1.Checkpoints/PollLoad";
inline constexpr char kListCheckpoints[] =
    "/sherwood.v1.Checkpoints/ListCheckpoints";
inline constexpr char kDeleteCheckpoint[] =
    "/sherwood.v1.Checkpoints/DeleteCheckpoint";

}  // namespace sherwood::method
