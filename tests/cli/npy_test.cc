#include <cmath>

#include "tests/cli/format_test.h"

namespace sherwood::formats {
namespace {

template <typename T>
std::string Bytes(std::initializer_list<T> items, bool big_endian = false) {
  std::string bytes;
  for (const T& item : items) {
    bytes.append(reinterpret_cast<const char*>(&item), sizeof(T));
    if (big_endian) std::reverse(bytes.end() - sizeof(T), bytes.end());
  }
  return bytes;
}

std::string NpyWith(const std::string& dictionary, char version = 1) {
  const auto size = static_cast<uint16_t>(dictionary.size());
  return "\x93NUMPY" + Bytes<char>({version, 0}) +
         (version == 1 ? Bytes({size}) : Bytes<uint32_t>({size})) + dictionary;
}

std::string Npy(const char* type, const char* shape, const std::string& data,
                char version = 1) {
  return NpyWith(absl::StrCat("{'descr': '", type,
                              "', 'fortran_order': False, 'shape': ", shape,
                              ", }  \n"),
                 version) +
         data;
}

class NpyFormat : public FormatTest {
 protected:
  SourceOptions Arrays(const std::string& keys, const std::string& values) {
    files_.Write("a.keys.npy", keys);
    return {{files_.Write("a.npy", values)}};
  }

  const std::string keys_ = Npy("<i8", "(2,)", Bytes<int64_t>({7, -1}));
  const std::string values_ = Npy("<f4", "(2, 1)", Bytes<float>({0.5, -2}));
};

TEST_F(NpyFormat, TakesKeysOfEveryWidthAndOrder) {
  const auto keys = [&](const char* type, const std::string& data) {
    return LoadSource(Arrays(Npy(type, "(2,)", data), values_)).keys;
  };
  EXPECT_EQ(keys("|i1", "\x07\xFF"), (Keys{7, UINT64_MAX}));
  EXPECT_EQ(keys("|u1", "\x07\xFF"), (Keys{7, 255}));
  EXPECT_EQ(keys(">i2", Bytes<int16_t>({255, -2}, true)),
            (Keys{255, UINT64_MAX - 1}));
  EXPECT_EQ(keys("<u4", Bytes<uint32_t>({0, UINT32_MAX})),
            (Keys{0, UINT32_MAX}));
  EXPECT_EQ(keys("<i8", Bytes({INT64_MIN, INT64_MAX})),
            (Keys{Key{1} << 63, INT64_MAX}));
  EXPECT_EQ(keys(">u8", Bytes<Key>({1, UINT64_MAX}, true)),
            (Keys{1, UINT64_MAX}));
  EXPECT_EQ(keys("|S2", {"a\0bc", 4}), (Keys{KeyOf("a"), KeyOf("bc")}));
  EXPECT_EQ(keys(">U3", Bytes<char32_t>({'a', 0, 0, U'é', U'€', U'🌳'}, true)),
            (Keys{KeyOf("a"), KeyOf("é€🌳")}));
}

TEST_F(NpyFormat, TakesFloatsOfEveryWidthAndOrder) {
  const auto rows = [&](const char* type, const std::string& data) {
    return LoadSource(Arrays(keys_, Npy(type, "(2, 2)", data))).rows;
  };
  EXPECT_EQ(rows("<f2", Bytes<uint16_t>({0x3c00, 0xc100, 0x0001, 0x7bff})),
            (Floats{1, -2.5, 0x1p-24F, 65504}));
  EXPECT_EQ(rows(">f4", Bytes<float>({1, 2, 3, 0.1F}, true)),
            (Floats{1, 2, 3, 0.1F}));
  EXPECT_EQ(rows(">f8", Bytes<double>({1, -2, 1e-60, 0.1}, true)),
            (Floats{1, -2, 0, 0.1F}));
}

TEST_F(NpyFormat, TakesEveryVersionOfHeader) {
  const Loaded expected = {Format::kNpy, {7, UINT64_MAX}, {0.5, -2}};
  const std::string data = Bytes<float>({0.5, -2});
  for (const std::string& values :
       {Npy("<f4", "(2,)", data, 2), Npy("<f4", "(2, 1)", data, 3),
        NpyWith(R"({"shape":(2L,1L),"fortran_order":True,"descr":"<f4"})") +
            data}) {
    EXPECT_EQ(LoadSource(Arrays(keys_, values)), expected);
  }
  EXPECT_EQ(LoadSource({{.path = files_.WriteGzip("values", values_),
                         .keys_path = files_.WriteGzip("ids", keys_)}}),
            expected);
}

TEST_F(NpyFormat, StringKeysStayStringsThoughTheyLookLikeNumbers) {
  SourceOptions options = Arrays(Npy("|S3", "(2,)", {"0077\0\0", 6}), values_);
  EXPECT_EQ(LoadSource(options).keys, (Keys{KeyOf("007"), KeyOf("7")}));
  options.key_type = KeyType::kInteger;
  EXPECT_EQ(Must(CheckSource(options)).repeated_keys, 1);
}

TEST_F(NpyFormat, TakesFortranOrder) {
  const std::string values =
      NpyWith("{'descr':'>f8','fortran_order':True,'shape':(2,3)}") +
      Bytes<double>({1, 4, 2, 5, 3, 6}, true);
  const SourceOptions options = Arrays(keys_, values);
  EXPECT_EQ(LoadSource(options).rows, (Floats{1, 2, 3, 4, 5, 6}));
  files_.WriteGzip("a.npy", values);
  EXPECT_EQ(LoadSource(options).rows, (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_F(NpyFormat, TakesFortranOrderInSeveralBlocks) {
  constexpr size_t kRows = 2050, kDim = 4096;  // Over 64 MiB.
  std::string values =
      NpyWith("{'descr':'<f8','fortran_order':True,'shape':(2050,4096)}");
  std::vector<double> column(kRows);
  Floats expected(kRows * kDim);
  for (size_t j = 0; j < kDim; ++j) {
    for (size_t i = 0; i < kRows; ++i)
      column[i] = expected[i * kDim + j] = static_cast<float>(i * kDim + j);
    values.append(reinterpret_cast<char*>(column.data()),
                  kRows * sizeof(double));
  }
  const std::string keys = Npy("|u1", "(2050,)", std::string(kRows, 7));
  EXPECT_TRUE(LoadSource(Arrays(keys, values)).rows == expected);
}

TEST_F(NpyFormat, SaysWhatIsWrong) {
  const std::pair<std::string, const char*> kValues[] = {
      {Npy("<f4", "(2,)", Bytes<float>({1, NAN})),
       "a.npy, index 1: value 1 is NaN"},
      {Npy("<f2", "(2,)", Bytes<uint16_t>({0xfc00, 0})), "is infinite"},
      {Npy("<f8", "(2,)", Bytes<double>({1e39, 0})), "is infinite"},
      {Npy("<f4", "(2,)", "1234567"), "a.npy: the file is cut short"},
      {values_ + "x", "more data follows the last row"},
      {Npy("<f4", "(3,)", ""), "a.keys.npy has 2 keys, but"},
      {Npy("<f4", "(2, 99999999999)", ""), "1 to 4096 values"},
      {Npy("<f4", "(2, 1, 1)", ""), "1 or 2 dimensions"},
      {Npy("<f4", "(-2,)", ""), "the header makes no sense"},
      {Npy("<i4", "(2,)", ""), "or float64, not '<i4' of shape (2,)"},
      {Npy("<f4", "(2,)", "", 4), "version 4"},
      {NpyWith("{'descr': [('a', '<f4')]}"), "an array of records"},
      {NpyWith("{'descr': '<f4'}"), "the header makes no sense"},
      {"PK\3\4", "a zip archive"}};
  for (const auto& [values, message] : kValues)
    EXPECT_TRUE(IsRefused(Arrays(keys_, values), message));

  EXPECT_TRUE(IsRefused(Arrays(values_, values_), "integers or strings"));
  EXPECT_TRUE(IsRefused(Arrays(Npy("|O", "(2,)", ""), values_), "not '|O'"));
  EXPECT_TRUE(IsRefused(Arrays("7\n8\n9\n", values_), "not a .npy file"));
  EXPECT_TRUE(IsRefused({{files_.Write("b.npy", values_)}}, "pass --keys"));
}

TEST_F(NpyFormat, AnArrayWithNoKeysCanHaveItsRowsNumbered) {
  SourceOptions options = {{files_.Write("bare.npy", values_)}};
  EXPECT_TRUE(IsRefused(options, "or --key-column none"));
  options.key_column = "none";
  const Floats rows = LoadSource(Arrays(keys_, values_)).rows;
  EXPECT_EQ(LoadSource(options), (Loaded{Format::kNpy, {0, 1}, rows}));
  options.location.keys_path = "keys.npy";
  EXPECT_TRUE(IsRefused(options, "but not both"));
}

TEST_F(NpyFormat, ProgressCoversBothFiles) {
  std::pair<uint64_t, uint64_t> last;
  Must(
      Must(Source::Open(Arrays(keys_, values_)))
          .Check([&](uint64_t done, uint64_t total) { last = {done, total}; }));
  const uint64_t bytes = keys_.size() + values_.size();
  EXPECT_EQ(last, std::pair(bytes, bytes));
}

}  // namespace
}  // namespace sherwood::formats
