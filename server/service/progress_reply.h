#pragma once

#include "server/checkpoints/task.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

inline absl::StatusOr<v1::Progress> ProgressReply(
    const absl::StatusOr<TaskProgress>& progress) {
  RETURN_IF_ERROR(progress.status());
  v1::Progress reply;
  reply.set_finished(progress->finished);
  reply.set_done_bytes(progress->done_bytes);
  reply.set_total_bytes(progress->total_bytes);
  reply.set_activity(progress->activity);
  reply.set_checkpoint_id(progress->checkpoint_id);
  reply.mutable_replaced()->Add(progress->replaced.begin(),
                                progress->replaced.end());
  reply.mutable_written()->Add(progress->written.begin(),
                               progress->written.end());
  return reply;
}

}  // namespace sherwood
