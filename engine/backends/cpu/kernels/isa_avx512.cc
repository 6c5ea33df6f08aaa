// The vector types for AVX-512 with VNNI.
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
OCTAVO_INLINE Floats abs(Floats a) { return {_mm512_abs_ps(a.v)}; }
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
OCTAVO_INLINE float first_lane(Floats a) { return a.v[0]; }

template <int Distance>
OCTAVO_INLINE Floats exchange(Floats a) {
  constexpr int kOrder = Distance == 1 || Distance == 4 ? 0b10110001 : 0b01001110;
  if constexpr (Distance < 4) return {_mm512_permute_ps(a.v, kOrder)};
  else return {_mm512_shuffle_f32x4(a.v, a.v, kOrder)};
}

struct Words {
  __m512i v;
};

OCTAVO_INLINE Words splat_words(int32_t word) { return {_mm512_set1_epi32(word)}; }
OCTAVO_INLINE Words load_weights(const uint8_t* p) { return {_mm512_loadu_si512(p)}; }
template <bool High>
OCTAVO_INLINE Words load_nibbles(const uint8_t* p) {
  const __m512i both = _mm512_loadu_si512(p);
  return {(High ? _mm512_srli_epi16(both, 4) : both) & _mm512_set1_epi8(15)};
}

template <Format kFormat>
OCTAVO_INLINE int32_t correction(int32_t first, int32_t second) {
  return -weight_offset(kFormat) * (first + second);
}
OCTAVO_INLINE Words starting_sums(int32_t correction) { return splat_words(correction); }
OCTAVO_INLINE Floats to_floats(Words sums) { return {_mm512_cvtepi32_ps(sums.v)}; }

// Given the intrinsic, GCC copies each accumulator and spills the tile.
OCTAVO_INLINE Words add_products(Words sums, Words weights, Words activations) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.v) : "v"(weights.v), "v"(activations.v));
  return sums;
}

#include "tile.h"
#include "algorithms.h"

}  // namespace octavo::avx512
OCTAVO_END_TARGET
#endif
