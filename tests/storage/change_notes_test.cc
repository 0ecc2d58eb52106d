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
    const auto take = [&](std::span<const ChangeNotes::Note> notes) {
      const size_t count = std::min(notes.size(), most - keys.size());
      for (const auto& note : notes.first(count)) keys.push_back(note.key);
      return count;
    };
    reader.last = notes_.Take({reader.id, reader.offset, now_, 128, take});
    reader.offset = reader.last.next_offset;
    return keys;
  }

  const TableConfig config_ = Must(Complete({"t", 1}));
  RowMemory memory_;
  StoredTable table_{{.id = 1, .config = config_}, 1, memory_};
  SteadyClock::time_point now_;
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
    Write(Range(70));
    EXPECT_EQ(Read(one_), Range(70));
    EXPECT_TRUE(one_.last.is_pressed && !one_.last.has_gap);
  }
  EXPECT_EQ(Read(two_), Keys{});
  EXPECT_TRUE(two_.last.has_gap);
  EXPECT_TRUE(notes_.has_followers());
  Write(Range(129));
  EXPECT_FALSE(notes_.has_followers());
}

TEST_F(ChangeNotesTest, NotesAreNotKeptForOneThatHasLongBeenSilent) {
  Read(one_);
  Read(two_);
  Write({1});
  Read(one_);
  now_ += std::chrono::minutes(1);
  Read(one_);
  Read(two_);
  EXPECT_TRUE(two_.last.has_gap && !one_.last.has_gap);
}

TEST_F(ChangeNotesTest, NotesComeInOrderWhileTheRingGrowsWrapsAndShrinks) {
  std::mt19937_64 random(1);
  Read(one_);
  Key written = 0, read = 0;
  for (int i = 0; i < 2000; ++i) {
    Keys keys(random() % (i / 100 % 2 == 0 ? 3 : 129 - (written - read)));
    for (Key& key : keys) key = written++;
    Write(keys);
    for (const Key key : Read(one_, 3 + random() % 100)) ASSERT_EQ(key, read++);
    ASSERT_EQ(one_.last.has_more, read < written);
    ASSERT_FALSE(one_.last.has_gap);
  }
}

}  // namespace
}  // namespace sherwood
