#include "os/machine.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_files.h"

namespace sherwood {
namespace {

class Machine : public testing::Test {
 protected:
  // Returns the root.
  const std::string& With(const std::filesystem::path& path, const char* text) {
    std::filesystem::create_directories(root_.Path(path.parent_path()));
    root_.Write(path, text);
    return root_.folder();
  }

  const ScratchFiles root_;
};

TEST_F(Machine, FreeMemoryIsTheLeastThatItAndEachGroupAllow) {
  const auto write = [&](const char* path, const char* text) {
    return FreeMemoryBytes(With(path, text));
  };
  EXPECT_EQ(FreeMemoryBytes(root_.folder()), SIZE_MAX);
  EXPECT_EQ(write("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 9 kB\n"), 9216);
  EXPECT_EQ(write("proc/self/cgroup", "4:memory:/hidden\n0::/pod/box\n"), 9216);
  EXPECT_EQ(write("sys/fs/cgroup/pod/box/memory.max", "max\n"), 9216);
  EXPECT_EQ(write("sys/fs/cgroup/pod/memory.max", "8000\n"), 8000);
  EXPECT_EQ(write("sys/fs/cgroup/pod/memory.stat", "anon 500\nfile 7000\n"),
            7500);
  EXPECT_EQ(write("sys/fs/cgroup/pod/box/memory.high", "4000\n"), 4000);
  EXPECT_EQ(TotalMemoryBytes(root_.folder()), 4000);
  EXPECT_EQ(write("sys/fs/cgroup/memory/memory.limit_in_bytes", "600\n"), 600);
  EXPECT_EQ(write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 700\n"),
            0);
}

TEST_F(Machine, CoresFollowAQuotaRoundedUp) {
  const unsigned all = UsableCores(root_.folder());
  const unsigned two = std::min(all, 2U);
  With("proc/self/cgroup", "3:cpu,cpuacct:/\n0::/pod/box\n");
  With("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n")),
            all);
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n")),
            all);
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/pod/cpu.max", "150000 100000\n")),
            two);
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/pod/cpu.max", "50000 100000\n")),
            1);
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/pod/cpu.max", "max 100000\n")),
            all);
  EXPECT_EQ(UsableCores(With("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "9000\n")),
            1);
}

}  // namespace
}  // namespace sherwood
