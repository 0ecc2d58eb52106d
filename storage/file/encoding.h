// Values to and from the payloads of frames.

#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "core/table_record.h"
#include "core/table_time.h"
#include "storage/file/file_system.h"

namespace sherwood {

// The version of all that this Sherwood writes: files, the state in etcd, and
// batches between servers. It reads what any earlier version stored.
inline constexpr uint32_t kFormatVersion = 2;

// Appends values to `bytes`. Numbers are little-endian.
class Encoder {
 public:
  template <typename T>
    requires std::is_arithmetic_v<T>
  void Put(T number) {
    bytes.resize(bytes.size() + sizeof(T));
    std::memcpy(&bytes[bytes.size() - sizeof(T)], &number, sizeof(T));
  }
  void Put(const std::string& text);
  void Put(const std::vector<bool>& bits);
  void Put(const Optimizer& optimizer);
  void Put(const Retention& retention);
  void Put(const TableTime& time);
  void Put(const TableConfig& config);
  void Put(const CheckpointRef& checkpoint);
  void PutCount(size_t count) { Put(static_cast<uint32_t>(count)); }

  template <typename T>
  void PutArray(std::span<const T> values) {
    const Bytes added = std::as_bytes(values);
    bytes.insert(bytes.end(), added.begin(), added.end());
  }
  // Pads to a multiple of 8 bytes.
  void Align() { bytes.resize((bytes.size() + 7) / 8 * 8); }

  std::vector<std::byte> bytes;
};

// Reads what an Encoder wrote. For any input, it allocates no more than the
// input can describe. Once something is wrong every value is empty, so callers
// need check ok() only at the end.
class Decoder {
 public:
  explicit Decoder(Bytes bytes, uint32_t version = kFormatVersion)
      : size_(bytes.size()), rest_(bytes), version_(version) {}

  // The format version that the input was written in.
  uint32_t version() const { return version_; }
  // Reads that version from an input that starts with it.
  uint32_t GetVersion() { return version_ = Get<uint32_t>(); }

  template <typename T>
    requires std::is_arithmetic_v<T> && (!std::is_same_v<T, bool>)
  T Get() {
    T number = 0;
    if (const Bytes bytes = Take(sizeof(T)); ok_)
      std::memcpy(&number, bytes.data(), sizeof(T));
    return number;
  }
  bool GetBool() { return Get<uint8_t>() != 0; }
  std::string GetString();
  std::vector<bool> GetBits();
  TableTime GetTime();
  // These four check every setting and name.
  Optimizer GetOptimizer();
  Retention GetRetention();
  TableConfig GetConfig();
  CheckpointRef GetCheckpointRef();
  // Reads a count of items that follow, each of at least `least_bytes`.
  uint32_t GetCount(size_t least_bytes);

  // Returns the array in place, so the input must be aligned for T here.
  template <typename T>
  std::span<const T> GetArray(size_t count) {
    const Bytes bytes = Take(count * sizeof(T));
    return {reinterpret_cast<const T*>(bytes.data()), ok_ ? count : 0};
  }
  void Align() { Take((rest_.size() - size_) % 8); }

  void Require(bool condition) { ok_ &= condition; }
  bool ok() const { return ok_; }
  Bytes rest() const { return rest_; }
  bool done() const { return rest_.empty(); }

 private:
  Bytes Take(size_t count);

  size_t size_;
  Bytes rest_;
  uint32_t version_;
  bool ok_ = true;
};

}  // namespace sherwood
