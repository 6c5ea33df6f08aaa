// The byte products for AVX2 with FMA and F16C.
#ifdef __x86_64__
#include <immintrin.h>

#include "problems.h"

OCTAVO_BEGIN_TARGET("avx2,fma,f16c")
namespace octavo::avx2 {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 4;

#include "avx_vectors.h"

// A lane's two sums are 16 bits wide, one for each set of channels. They wrap around on the way, and
// end in range if they are bounded or of int4. That saves a second multiply to widen every product.
template <Format kFormat>
OCTAVO_INLINE int32_t correction(int32_t first, int32_t second) {
  constexpr int kOffset = weight_offset(kFormat);
  if constexpr (kFormat == Format::kFullRange) return -kOffset * (first + second);
  return int32_t(uint16_t(-kOffset * first) | uint32_t(uint16_t(-kOffset * second)) << 16);
}

// Given the intrinsics, GCC reorders the additions and spills the tile.
OCTAVO_INLINE __m256i add_products(__m256i sums, __m256i weights, __m256i activations) {
  __m256i products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+x"(sums), "=&x"(products)
               : "x"(weights), "x"(activations));
  return sums;
}
OCTAVO_INLINE Words add_products(Words sums, Words weights, Words x) {
  return {add_products(sums.low, weights.low, x.low), add_products(sums.high, weights.high, x.high)};
}
OCTAVO_INLINE Floats to_floats(Words sums) {
  const __m256i ones = _mm256_set1_epi16(1);
  return {_mm256_cvtepi32_ps(_mm256_madd_epi16(sums.low, ones)),
          _mm256_cvtepi32_ps(_mm256_madd_epi16(sums.high, ones))};
}

#include "tile.h"
#include "avx2_full_range.h"
#include "algorithms.h"

}  // namespace octavo::avx2
OCTAVO_END_TARGET
#endif
