#include "cli/formats/row_writer.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "tests/cli/format_test.h"

namespace sherwood::formats {
namespace {

class RowWriterTest : public FormatTest {
 protected:
  void Write(const Location& location, uint32_t dim, const Keys& keys,
             const Floats& rows) {
    const auto writer = Must(RowWriter::Create(location, {dim}));
    const size_t half = keys.size() / 2;
    Must(writer->Append(
        {std::span(keys).first(half), std::span(rows).first(half * dim)}));
    Must(writer->Append(
        {std::span(keys).subspan(half),
         std::span(rows).subspan(half * dim, (keys.size() - half) * dim)}));
    Must(writer->Commit());
  }
};

TEST_F(RowWriterTest, WritesWhatOtherToolsExpect) {
  const auto written = [&](const char* name, std::optional<Format> format) {
    Write({files_.Path(name), format}, 2, {UINT64_MAX}, {0.1F, -2});
    return files_.Read(name);
  };
  EXPECT_EQ(written("a.csv", {}), "key,v0,v1\n18446744073709551615,0.1,-2.0\n");
  EXPECT_EQ(written("a.TSV", {}),
            "key\tv0\tv1\n18446744073709551615\t0.1\t-2.0\n");
  EXPECT_EQ(written("a.txt", Format::kGlove),
            "18446744073709551615 0.1 -2.0\n");
  EXPECT_EQ(written("a.vec", {}),
            "1 2" + std::string(22, ' ') + "\n18446744073709551615 0.1 -2.0\n");
  EXPECT_EQ(written("a.npy", {}),
            std::string("\x93NUMPY\1\0\x76\0", 10) +
                "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }" +
                std::string(58, ' ') +
                std::string("\n\xCD\xCC\xCC\x3D\0\0\0\xC0", 9));
}

TEST_F(RowWriterTest, EveryFormatReadsBackBitForBit) {
  std::mt19937_64 random(1);
  Keys keys = {1, 0, UINT64_MAX};
  Floats rows = {1, -0.0F, 0x1p-149F, -0x1.fffffep127F};
  while (keys.size() < 1000) keys.push_back(random());
  while (rows.size() < 3 * keys.size()) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (std::isfinite(value)) rows.push_back(value);
  }
  for (size_t i = 0; i < kWritableFormats; ++i) {
    const auto format = static_cast<Format>(i);
    if (NeedsPython(format)) continue;        // tests/python has those.
    if (format == Format::kFrozen) continue;  // It has an order of its own.
    for (const auto& [name, dim] : {std::pair("a", 1), std::pair("a.gz", 3)}) {
      SCOPED_TRACE(absl::StrCat(ToString(format), " ", name));
      Write({files_.Path(name), format}, dim, keys, rows);
      const Loaded loaded = LoadSource({{files_.Path(name)}});
      EXPECT_EQ(loaded.format, format);
      EXPECT_EQ(loaded.keys, keys);
      ASSERT_EQ(loaded.rows.size(), dim * keys.size());
      EXPECT_EQ(std::memcmp(loaded.rows.data(), rows.data(),
                            loaded.rows.size() * sizeof(float)),
                0);
    }
    EXPECT_TRUE(files_.Read("a.gz").starts_with("\x1F\x8B"));
  }
}

TEST_F(RowWriterTest, AnEmptyTableKeepsItsWidth) {
  for (const char* name : {"a.npy", "a.vec.gz", "a.csv", "a.tsv"}) {
    Write({files_.Path(name)}, 5, {}, {});
    const Contents contents = Must(CheckSource({{files_.Path(name)}}));
    EXPECT_EQ(contents.dim, 5) << name;
    EXPECT_EQ(contents.rows, 0) << name;
  }
}

TEST_F(RowWriterTest, NothingChangesBeforeCommit) {
  auto writer = Must(RowWriter::Create({files_.Write("a.npy", "old")}, {1}));
  Must(writer->Append({Keys{7}, Floats{1}}));
  EXPECT_EQ(files_.Read("a.npy"), "old");
  writer.reset();
  EXPECT_EQ(files_.Read("a.npy"), "old");
  EXPECT_THAT(files_.Names(), testing::ElementsAre("a.npy"));
}

TEST_F(RowWriterTest, KeepsALinkAndAPrivateFilesMode) {
  namespace fs = std::filesystem;
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(files_.Write("real", "old"), mode);
  fs::create_symlink("real", files_.Path("link.csv"));
  Write({files_.Path("link.csv")}, 1, {7}, {1});
  EXPECT_EQ(files_.Read("real"), "key,v0\n7,1.0\n");
  EXPECT_EQ(fs::status(files_.Path("real")).permissions(), mode);
}

TEST_F(RowWriterTest, RefusesWhatItCannotWrite) {
  const std::string npy = files_.Path("a.npy");
  EXPECT_FAILS(RowWriter::Create({files_.Path("a.bin")}, {1}), kInvalidArgument,
               "pass --format");
  EXPECT_FAILS(RowWriter::Create({npy, Format::kPaddle}, {1}), kInvalidArgument,
               "not exported");
  EXPECT_FAILS(RowWriter::Create({npy, {}, files_.Path("./a.npy")}, {1}),
               kInvalidArgument, "cannot both go to");
  EXPECT_FAILS(RowWriter::Create({files_.folder(), Format::kCsv}, {1}),
               kInvalidArgument, "not a regular file");
  EXPECT_FAILS(RowWriter::Create({files_.Path("no/a.csv")}, {1}),
               kFailedPrecondition, "no/a.csv: No such file");
  EXPECT_THAT(files_.Names(), testing::IsEmpty());
}

}  // namespace
}  // namespace sherwood::formats
