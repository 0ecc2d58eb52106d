#include "server/state/packed_state.h"

#include <zstd.h>

#include "base/invariant.h"
#include "base/owned.h"

namespace sherwood {
namespace {

// Twice this is the window, which must span both states.
constexpr int kMostStateBits = 25;

}  // namespace

std::vector<std::byte> PackState(Bytes encoded, Bytes before) {
  const Owned<ZSTD_CCtx, ZSTD_freeCCtx> context(ZSTD_createCCtx());
  for (const auto& [parameter, value] :
       {std::pair(ZSTD_c_windowLog, kMostStateBits + 1),
        {ZSTD_c_enableLongDistanceMatching, 1},
        {ZSTD_c_checksumFlag, 1}})
    ZSTD_CCtx_setParameter(context.get(), parameter, value);
  ZSTD_CCtx_refPrefix(context.get(), before.data(), before.size());
  std::vector<std::byte> frame(ZSTD_compressBound(encoded.size()));
  const size_t size = ZSTD_compress2(context.get(), frame.data(), frame.size(),
                                     encoded.data(), encoded.size());
  SHERWOOD_INVARIANT(ZSTD_isError(size) == 0);
  Encoder out;
  out.Put(kFormatVersion);
  out.PutArray(Bytes(frame).first(size));
  return std::move(out.bytes);
}

absl::StatusOr<std::vector<std::byte>> UnpackState(Bytes packed, Bytes before) {
  Decoder in(packed);
  // Version 1 was not packed, and a later one is refused when it is decoded.
  if (in.GetVersion() != kFormatVersion)
    return std::vector(packed.begin(), packed.end());
  const Bytes frame = in.rest();
  if (const uint64_t size =
          ZSTD_getFrameContentSize(frame.data(), frame.size());
      size >> kMostStateBits == 0) {
    std::vector<std::byte> encoded(size);
    const Owned<ZSTD_DCtx, ZSTD_freeDCtx> context(ZSTD_createDCtx());
    ZSTD_DCtx_refPrefix(context.get(), before.data(), before.size());
    if (ZSTD_decompressDCtx(context.get(), encoded.data(), size, frame.data(),
                            frame.size()) == size)
      return encoded;
  }
  return absl::DataLossError("the cluster's state makes no sense");
}

}  // namespace sherwood
