// Many reads together, from real files.

#include <gtest/gtest.h>

#include <random>

#include "storage/file/file_system.h"
#include "tests/support/scratch_files.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

TEST(ReadTogether, GivesAnyBytesWithTheCacheOrWithoutAndNamesAShortFile) {
  const ScratchFiles scratch;
  std::mt19937_64 random(1);
  std::string text(1 << 20, 0);
  for (char& byte : text) byte = static_cast<char>(random());
  FileSystem& files = FileSystem::Real();
  const std::unique_ptr<File> both[] = {
      Must(files.Open(scratch.Write("a", text), FileSystem::kRead)),
      Must(files.Open(scratch.Write("b", text), FileSystem::kRead))};
  both[1]->BypassCache();

  std::vector<std::string> outs(3000);
  std::vector<ReadOrder> orders;
  for (std::string& out : outs) {
    out.resize(random() % 100 == 0 ? ReadOrder::kMostBytes
                                   : 1 + random() % 700);
    orders.push_back({both[random() % 2].get(), random() % text.size(),
                      std::as_writable_bytes(std::span(out))});
  }
  for (size_t i : {0, 1})
    orders[i] = {both[i].get(), text.size() - outs[i].size() + 1,
                 orders[i].out};
  files.ReadTogether(orders);
  for (size_t i = 0; i < orders.size(); ++i) {
    if (orders[i].offset + outs[i].size() > text.size()) {
      EXPECT_FAILS(orders[i].status, kDataLoss, "has shrunk");
    } else {
      Must(orders[i].status);
      ASSERT_TRUE(outs[i] == text.substr(orders[i].offset, outs[i].size()))
          << i;
    }
  }
}

}  // namespace
}  // namespace sherwood
