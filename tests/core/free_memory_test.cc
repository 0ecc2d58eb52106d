#include "core/free_memory.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_files.h"

namespace sherwood {
namespace {

TEST(FreeMemory, IsTheLeastThatTheMachineAndEachGroupAllow) {
  const ScratchFiles root;
  const auto write = [&](const std::filesystem::path& path, const char* text) {
    std::filesystem::create_directories(root.Path(path.parent_path()));
    root.Write(path, text);
    return FreeMemoryBytes(root.folder());
  };
  EXPECT_EQ(FreeMemoryBytes(root.folder()), SIZE_MAX);
  EXPECT_EQ(write("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 9 kB\n"), 9216);
  EXPECT_EQ(write("proc/self/cgroup", "4:memory:/hidden\n0::/pod/box\n"), 9216);
  EXPECT_EQ(write("sys/fs/cgroup/pod/box/memory.max", "max\n"), 9216);
  EXPECT_EQ(write("sys/fs/cgroup/pod/memory.max", "8000\n"), 8000);
  EXPECT_EQ(write("sys/fs/cgroup/pod/memory.stat", "anon 500\nfile 7000\n"),
            7500);
  EXPECT_EQ(write("sys/fs/cgroup/memory/memory.limit_in_bytes", "600\n"), 600);
  EXPECT_EQ(write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 700\n"),
            0);
}

}  // namespace
}  // namespace sherwood
