// The byte products for AVX-VNNI, which Intel's processors without AVX-512 have.
#include "problems.h"

#ifdef OCTAVO_AVX_VNNI
#include <immintrin.h>

OCTAVO_BEGIN_TARGET("avx2,fma,f16c")
namespace octavo::avx_vnni {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 6;

#include "avx_vectors.h"

template <Format kFormat>
OCTAVO_INLINE int32_t correction(int32_t first, int32_t second) {
  return -weight_offset(kFormat) * (first + second);
}

// Without {vex} the assembler gives AVX-512's encoding of the same instruction.
OCTAVO_INLINE __m256i add_products(__m256i sums, __m256i weights, __m256i activations) {
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(activations));
  return sums;
}
OCTAVO_INLINE Words add_products(Words sums, Words weights, Words x) {
  return {add_products(sums.low, weights.low, x.low), add_products(sums.high, weights.high, x.high)};
}
OCTAVO_INLINE Floats to_floats(Words sums) {
  return {_mm256_cvtepi32_ps(sums.low), _mm256_cvtepi32_ps(sums.high)};
}

#include "tile.h"
#include "algorithms.h"

}  // namespace octavo::avx_vnni
OCTAVO_END_TARGET
#endif
