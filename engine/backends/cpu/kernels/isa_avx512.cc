// The vector type and the int8 tile for AVX-512 with VNNI.
#ifdef __x86_64__
#include <immintrin.h>

#include "problems.h"

OCTAVO_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")
namespace octavo::avx512 {

constexpr int kAccumulators = 24;  // vectors that a tile may keep in registers
constexpr int kTileRows = 6;

struct Floats {
  __m512 v;
};

OCTAVO_INLINE Floats splat(float x) { return {_mm512_set1_ps(x)}; }
OCTAVO_INLINE Floats load(const float* p) { return {_mm512_loadu_ps(p)}; }
OCTAVO_INLINE Floats load(const Half* p) {
  return {_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)p))};
}
OCTAVO_INLINE Floats load(const uint8_t* p) {
  return {_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)p)))};
}
OCTAVO_INLINE void store(float* p, Floats a) { _mm512_storeu_ps(p, a.v); }
OCTAVO_INLINE void store(Half* p, Floats a) {
  _mm256_storeu_si256((__m256i*)p, _mm512_cvtps_ph(a.v, _MM_FROUND_TO_NEAREST_INT));
}
OCTAVO_INLINE void store(int8_t* p, Floats whole) {
  _mm_storeu_si128((__m128i*)p, _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(whole.v)));
}

OCTAVO_INLINE Floats operator+(Floats a, Floats b) { return {_mm512_add_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats operator-(Floats a, Floats b) { return {_mm512_sub_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats operator*(Floats a, Floats b) { return {_mm512_mul_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats operator/(Floats a, Floats b) { return {_mm512_div_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats fma(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
OCTAVO_INLINE Floats max(Floats a, Floats b) { return {_mm512_max_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats min(Floats a, Floats b) { return {_mm512_min_ps(a.v, b.v)}; }
OCTAVO_INLINE Floats round(Floats a) { return {_mm512_roundscale_ps(a.v, 0)}; }
OCTAVO_INLINE Floats times_power_of_two(Floats a, Floats whole) {
  return {_mm512_scalef_ps(a.v, whole.v)};
}
OCTAVO_INLINE Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
  return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ), otherwise.v, then.v)};
}
OCTAVO_INLINE bool any_less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ); }

OCTAVO_INLINE float sum(Floats a) {
  __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(a.v), _mm512_extractf32x8_ps(a.v, 1));
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return two[0] + two[1];
}
OCTAVO_INLINE float largest(Floats a) { return _mm512_reduce_max_ps(a.v); }

using TileGroup = QuantizedGroup;
inline void prepare(TileGroup&) {}

// Given the intrinsic, GCC copies each accumulator and spills the tile.
OCTAVO_INLINE __m512i add_products(__m512i sums, __m512i weights, __m512i activations) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(activations));
  return sums;
}

// The sums stay in registers too, since storing them for each group would cost a fifth of the time.
// So a tall tile takes the panel's channels in two passes.
template <int Rows, typename Prefetch>
OCTAVO_INLINE void multiply_panel(const TileGroup* tile, const uint8_t* panel, int64_t groups,
                                  float (*sums)[kPanel], Prefetch& prefetch) {
  constexpr int kVectors = Rows > 3 ? 2 : 4, kWidth = kVectors * kLanes;
  OCTAVO_PRAGMA(GCC unroll 1) for (int channel = 0; channel < kPanel; channel += kWidth) {
    Floats totals[Rows][kVectors];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
      OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) totals[r][v] = splat(0);
    for (int64_t g = 0; g < groups; ++g) {
      const TileGroup* rows = tile + g * kTileRows;
      const uint8_t* weight = panel + g * kGroupBytes + 4 * channel;
      __m512i products[Rows][kVectors], w[kVectors];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
        OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) products[r][v] = _mm512_set1_epi32(rows[r].correction);
      OCTAVO_UNROLL for (int k = 0; k < kGroup; k += 4) {
        OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) {
          prefetch();
          w[v] = _mm512_loadu_si512(weight + (k + v) * kPanel);
        }
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          const __m512i x = _mm512_set1_epi32(four_values(rows[r].values + k));
          OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) products[r][v] = add_products(products[r][v], w[v], x);
        }
      }
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
        OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v)
          totals[r][v] = fma({_mm512_cvtepi32_ps(products[r][v])}, splat(rows[r].scale), totals[r][v]);
    }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
      OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r] + channel + v * kLanes, totals[r][v]);
  }
}

#include "algorithms.h"

}  // namespace octavo::avx512
OCTAVO_END_TARGET
#endif
