// The limit on every size that a peer or a user controls. docs/limits.md
// explains them.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace sherwood {

inline constexpr uint32_t kMaxDim = 4096;
inline constexpr size_t kMaxNameBytes = 128;
inline constexpr size_t kMaxTables = 4096;
// How many scheduled checkpoints a server keeps by default.
inline constexpr uint32_t kDefaultKeptCheckpoints = 3;
inline constexpr uint32_t kDefaultSlots = 256;
inline constexpr uint32_t kMaxSlots = 16384;

// A row's count of occurrences stops here.
inline constexpr uint32_t kMaxCount = 65535;
// The longest TTL, half-life or age in a shrink is three years.
inline constexpr uint32_t kMaxAgeSeconds = 3 * 365 * 86400;
inline constexpr uint64_t kMaxMaxRows = uint64_t{1} << 48;

inline constexpr uint32_t kMaxGroupSize = 4096;
inline constexpr size_t kMaxGroups = 1024;

// The most followers of one slot. With more, the slowest may have to read the
// slot again.
inline constexpr size_t kMaxFollowers = 1024;

// The most keys for one table in one call of the client.
inline constexpr size_t kMaxCallKeys = size_t{1} << 30;

// A request or reply has its bulk, which is keys, counts and rows, and its
// head, which is all the rest.
inline constexpr size_t kMaxBulkBytes = 16 << 20;
inline constexpr size_t kMaxHeadBytes = 1 << 20;
inline constexpr size_t kMaxMessageBytes = kMaxBulkBytes + kMaxHeadBytes;
inline constexpr int kMaxCallsPerConnection = 16;
// The most that a client may send of a request before the server has made room.
inline constexpr size_t kUnreadBytesPerCall = 256 << 10;

// The names and values that a checkpoint carries for its user.
inline constexpr size_t kMaxMetadataBytes = 64 << 10;
// The size of a checkpoint's attachment, and of each piece that it is kept in.
inline constexpr uint64_t kMaxAttachedBytes = uint64_t{64} << 30;
inline constexpr size_t kAttachedPieceBytes = 4 << 20;

// The size of a file of certificates, of a key or of tokens, and of one token.
inline constexpr size_t kMaxCredentialBytes = 4 << 20;
inline constexpr size_t kMinTokenBytes = 16;
inline constexpr size_t kMaxTokenBytes = 4096;
inline constexpr size_t kMaxTokens = 1024;  // In one of a server's files.

// How long after it was first sent a write can be retried.
inline constexpr std::chrono::microseconds kRetryWindow = std::chrono::hours(1);
inline constexpr size_t kMaxWritersPerSlot = 65536;

}  // namespace sherwood
