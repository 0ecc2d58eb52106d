#include "storage/slot/change_notes.h"

#include "core/settings.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood {
namespace {

class ChangeNotesTest : public testing::Test {
 protected:
  struct Reader {
    uint64_t id;
    uint64_t offset = 0;
    ChangeNotes::Taken last;
  };

  ChangeNotesTest() { table_.followed().Set(); }

  void Write(const Keys& keys) {
    const TableWrite table(WriteKind::kErase, table_, {config_.optimizer});
    const std::vector<TableIndex> indices(keys.size());
    notes_.Add({&table, 1}, {0, keys, indices.data()});
  }

  Keys Read(Reader& reader, size_t most = SIZE_MAX) {
    Keys keys;
    const auto take = [&](const ChangeNotes::Note& note) {
      if (keys.size() == most) return false;
      keys.push_back(note.key);
      return true;
    };
    reader.last = notes_.Take({reader.id, reader.offset, 100, take});
    reader.offset = reader.last.next_offset;
    return keys;
  }

  const TableConfig config_ = Must(Complete({"t", 1}));
  RowMemory memory_;
  StoredTable table_{{.id = 1, .config = config_}, 1, memory_};
  ChangeNotes notes_;
  Reader one_{1}, two_{2};
};

TEST_F(ChangeNotesTest, EachFollowerGetsEachNoteEvenIfAReplyIsLost) {
  Read(one_);
  Read(two_);
  EXPECT_TRUE(one_.last.has_gap);
  Write({1, 2, 3});
  Reader unaware = one_;
  EXPECT_EQ(Read(one_), (Keys{1, 2, 3}));
  EXPECT_EQ(Read(two_, 2), (Keys{1, 2}));
  EXPECT_TRUE(two_.last.has_more);
  Write({4});
  EXPECT_EQ(Read(two_), (Keys{3, 4}));
  EXPECT_EQ(Read(unaware), (Keys{1, 2, 3, 4}));
  EXPECT_FALSE(unaware.last.has_gap || two_.last.has_gap);
}

TEST_F(ChangeNotesTest, OnlyOneThatIsTooFarBehindHasAGap) {
  Read(one_);
  Read(two_);
  for (int i = 0; i < 2; ++i) {
    Write(Range(60));
    EXPECT_EQ(Read(one_), Range(60));
    EXPECT_TRUE(one_.last.is_pressed && !one_.last.has_gap);
  }
  EXPECT_EQ(Read(two_), Keys{});
  EXPECT_TRUE(two_.last.has_gap);
  EXPECT_TRUE(notes_.has_followers());
  Write(Range(101));
  EXPECT_FALSE(notes_.has_followers());
}

}  // namespace
}  // namespace sherwood
