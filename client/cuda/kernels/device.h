// What kernels need from the machine, for a GPU and for the host.
//
// A kernel is a struct of arguments with operator()(block, thread). None uses
// a barrier, a shuffle or shared memory, so the tests can run the same source
// on the host, one thread at a time and in any order.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define SHERWOOD_DEVICE __device__ __forceinline__
#define SHERWOOD_UNROLL _Pragma("unroll")
#define SHERWOOD_NO_UNROLL _Pragma("unroll 1")
#else
#define SHERWOOD_DEVICE inline
#define SHERWOOD_UNROLL
#define SHERWOOD_NO_UNROLL
#endif

namespace sherwood::cuda {

inline constexpr uint32_t kBlockBits = 8;
inline constexpr uint32_t kBlockThreads = 1 << kBlockBits;
inline constexpr uint32_t kAccessBytes = 16;

// The built-in type that moves a T in one instruction.
template <typename T>
using WordOf = std::conditional_t<
    sizeof(T) == 16, uint4,
    std::conditional_t<sizeof(T) == 8, uint2,
                       std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>>;

// Reads memory that no thread of this launch writes.
template <typename T>
SHERWOOD_DEVICE T Read(const T* from) {
#ifdef __CUDACC__
  const WordOf<T> word = __ldg(reinterpret_cast<const WordOf<T>*>(from));
  T value;
  memcpy(&value, &word, sizeof(T));
  return value;
#else
  return *from;
#endif
}

// Writes memory that this launch will not read, sparing the cache.
template <typename T>
SHERWOOD_DEVICE void Write(T* to, const T& value) {
#ifdef __CUDACC__
  WordOf<T> word;
  memcpy(&word, &value, sizeof(T));
  __stcs(reinterpret_cast<WordOf<T>*>(to), word);
#else
  *to = value;
#endif
}

// Stores `value` if *word is `vacant`. Returns what *word held before.
SHERWOOD_DEVICE uint32_t ClaimIfVacant(uint32_t* word, uint32_t vacant,
                                       uint32_t value) {
#ifdef __CUDACC__
  // Looking first keeps a hot key's threads from queueing on one atomic.
  const uint32_t seen = __ldcg(word);
  return seen == vacant ? atomicCAS(word, vacant, value) : seen;
#else
  const uint32_t seen = *word;
  if (seen == vacant) *word = value;
  return seen;
#endif
}

SHERWOOD_DEVICE void LowerTo(uint32_t* word, uint32_t value) {
#ifdef __CUDACC__
  atomicMin(word, value);
#else
  if (value < *word) *word = value;
#endif
}

SHERWOOD_DEVICE void Decrement(uint32_t* word) {
#ifdef __CUDACC__
  atomicSub(word, 1);
#else
  --*word;
#endif
}

constexpr uint32_t Least(uint32_t a, uint32_t b) { return a < b ? a : b; }

// The key that stands for no key, if a batch has one.
struct Padding {
  constexpr bool Is(uint64_t other) const { return exists && key == other; }

  bool exists = false;
  uint64_t key = 0;
};

// Adjacent elements of a row that move in one access.
template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) [[gnu::may_alias]] Pack {
  T at[kWidth];
};

// A thread's adjacent columns, in fp32 whatever the type in memory.
template <int kWidth>
struct Columns {
  template <typename T>
  static constexpr int kPackWidth = sizeof(T) * kWidth > kAccessBytes
                                        ? kAccessBytes / sizeof(T)
                                        : kWidth;

  template <bool kReadOnly = true, typename T>
  SHERWOOD_DEVICE static Columns Load(const T* from) {
    constexpr int kStep = kPackWidth<T>;
    Columns columns;
    SHERWOOD_UNROLL
    for (int i = 0; i < kWidth; i += kStep) {
      const auto* address = reinterpret_cast<const Pack<T, kStep>*>(from + i);
      const auto pack = kReadOnly ? Read(address) : *address;
      SHERWOOD_UNROLL
      for (int j = 0; j < kStep; ++j)
        columns.at[i + j] = static_cast<float>(pack.at[j]);
    }
    return columns;
  }

  template <typename T>
  SHERWOOD_DEVICE void Store(T* to, float scale = 1) const {
    constexpr int kStep = kPackWidth<T>;
    SHERWOOD_UNROLL
    for (int i = 0; i < kWidth; i += kStep) {
      Pack<T, kStep> pack;
      SHERWOOD_UNROLL
      for (int j = 0; j < kStep; ++j)
        pack.at[j] = static_cast<T>(at[i + j] * scale);
      Write(reinterpret_cast<Pack<T, kStep>*>(to + i), pack);
    }
  }

  SHERWOOD_DEVICE void Add(const Columns& other, float scale = 1) {
    SHERWOOD_UNROLL
    for (int i = 0; i < kWidth; ++i) at[i] += other.at[i] * scale;
  }

  float at[kWidth];
};

// How a block shares out rows: 2^lane_bits adjacent threads take one row, and
// each moves `width` columns at a time.
struct RowShape {
  uint16_t dim;
  uint8_t width;
  uint8_t lane_bits;

  constexpr uint32_t lanes() const { return 1U << lane_bits; }
  constexpr uint32_t rows_per_block() const {
    return kBlockThreads >> lane_bits;
  }
  constexpr uint32_t Row(uint32_t thread) const { return thread >> lane_bits; }
  constexpr uint32_t Lane(uint32_t thread) const {
    return thread & (lanes() - 1);
  }
};

// Calls body(std::integral_constant<int, width>) for a width that suits T.
template <typename T, typename Body>
SHERWOOD_DEVICE void WithWidth(uint32_t width, Body body) {
  constexpr int kWidest = kAccessBytes / sizeof(T);
  if (width == kWidest) {
    body(std::integral_constant<int, kWidest>());
  } else if (kWidest > 4 && width == 4) {
    body(std::integral_constant<int, 4>());
  } else if (width == 2) {
    body(std::integral_constant<int, 2>());
  } else {
    body(std::integral_constant<int, 1>());
  }
}

// The work of one launch: a job for each feature or table. A job owns a run of
// blocks from its `first_block`, so a thread finds its job without a search.
template <typename Job>
struct Jobs {
  const Job* jobs;
  const uint16_t* job_of_block;

  SHERWOOD_DEVICE Job Of(uint32_t block) const {
    static_assert(alignof(Job) == kAccessBytes);
    const auto* from =
        reinterpret_cast<const Words*>(jobs + Read(job_of_block + block));
    Words words;
    SHERWOOD_UNROLL
    for (size_t i = 0; i < sizeof(Job) / kAccessBytes; ++i)
      words.at[i] = Read(from->at + i);
    Job job;
    memcpy(&job, &words, sizeof(Job));
    return job;
  }

 private:
  struct [[gnu::may_alias]] Words {
    uint4 at[sizeof(Job) / kAccessBytes];
  };
};

}  // namespace sherwood::cuda
