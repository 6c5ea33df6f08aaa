// The vector type and the int8 tile for AVX2 with FMA and F16C.
#ifdef __x86_64__
#include <immintrin.h>

#include "problems.h"

OCTAVO_BEGIN_TARGET("avx2,fma,f16c")
namespace octavo::avx2 {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 4;

struct Floats {
  __m256 low, high;
};

OCTAVO_INLINE __m128i load_bytes(const void* p) { return _mm_loadu_si128((const __m128i*)p); }

OCTAVO_INLINE Floats splat(float x) { return {_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
OCTAVO_INLINE Floats load(const float* p) { return {_mm256_loadu_ps(p), _mm256_loadu_ps(p + 8)}; }
OCTAVO_INLINE Floats load(const Half* p) {
  return {_mm256_cvtph_ps(load_bytes(p)), _mm256_cvtph_ps(load_bytes(p + 8))};
}
OCTAVO_INLINE Floats load(const uint8_t* p) {
  __m128i bytes = load_bytes(p);
  return {_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)),
          _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)))};
}
OCTAVO_INLINE void store(float* p, Floats a) {
  _mm256_storeu_ps(p, a.low);
  _mm256_storeu_ps(p + 8, a.high);
}
OCTAVO_INLINE void store(Half* p, Floats a) {
  _mm_storeu_si128((__m128i*)p, _mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT));
  _mm_storeu_si128((__m128i*)(p + 8), _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
}
OCTAVO_INLINE void store(int8_t* p, Floats whole) {
  __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(whole.low), _mm256_cvtps_epi32(whole.high));
  words = _mm256_permute4x64_epi64(words, 0b11011000);  // packing interleaves the halves
  _mm_storeu_si128((__m128i*)p, _mm_packs_epi16(_mm256_castsi256_si128(words),
                                                _mm256_extracti128_si256(words, 1)));
}

OCTAVO_INLINE Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
OCTAVO_INLINE Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
OCTAVO_INLINE Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
OCTAVO_INLINE Floats operator/(Floats a, Floats b) { return {a.low / b.low, a.high / b.high}; }
OCTAVO_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
OCTAVO_INLINE Floats max(Floats a, Floats b) {
  return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
}
OCTAVO_INLINE Floats min(Floats a, Floats b) {
  return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)};
}
OCTAVO_INLINE Floats round(Floats a) { return {_mm256_round_ps(a.low, 0), _mm256_round_ps(a.high, 0)}; }

OCTAVO_INLINE __m256 power_of_two(__m256 whole) {
  __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(whole), _mm256_set1_epi32(127));
  return _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}
OCTAVO_INLINE Floats times_power_of_two(Floats a, Floats whole) {
  return a * Floats{power_of_two(whole.low), power_of_two(whole.high)};
}

OCTAVO_INLINE __m256 less(__m256 a, __m256 b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
OCTAVO_INLINE Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
  return {_mm256_blendv_ps(otherwise.low, then.low, less(a.low, b.low)),
          _mm256_blendv_ps(otherwise.high, then.high, less(a.high, b.high))};
}
OCTAVO_INLINE bool any_less(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_or_ps(less(a.low, b.low), less(a.high, b.high)));
}

OCTAVO_INLINE float sum(Floats a) {
  __m256 eight = a.low + a.high;
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return two[0] + two[1];
}
OCTAVO_INLINE float largest(Floats a) {
  __m256 eight = _mm256_max_ps(a.low, a.high);
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return two[0] > two[1] ? two[0] : two[1];
}

// The byte multiply saturates at 32,767 for a pair of products. Moving the activation's sign onto
// the weight keeps both factors within 127, so a pair stays below that and the result is exact.
template <int Rows, typename Prefetch>
OCTAVO_INLINE void multiply_group(const QuantizedGroup* rows, const uint8_t* weight,
                                  float (*sums)[kPanel], Prefetch& prefetch) {
  const __m256i offset = _mm256_set1_epi8(-128), ones = _mm256_set1_epi16(1);
  for (int column = 0; column < kPanel; column += kLanes) {
    __m256i tile[Rows][2] = {};
    for (int k = 0; k < kGroup; k += 4) {
      if (k % 16 == 0) prefetch();
      const __m256i* from = (const __m256i*)(weight + k * kPanel + column * 4);
      __m256i w[2] = {_mm256_loadu_si256(from) ^ offset, _mm256_loadu_si256(from + 1) ^ offset};
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        int32_t four;
        std::memcpy(&four, rows[r].values + k, 4);
        __m256i x = _mm256_set1_epi32(four), size = _mm256_abs_epi8(x);
        OCTAVO_UNROLL for (int c = 0; c < 2; ++c) {
          __m256i pairs = _mm256_maddubs_epi16(size, _mm256_sign_epi8(w[c], x));
          tile[r][c] = _mm256_add_epi32(tile[r][c], _mm256_madd_epi16(pairs, ones));
        }
      }
    }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      Floats products = {_mm256_cvtepi32_ps(tile[r][0]), _mm256_cvtepi32_ps(tile[r][1])};
      store(sums[r] + column, fma(products, splat(rows[r].scale), load(sums[r] + column)));
    }
  }
}

#include "algorithms.h"

}  // namespace octavo::avx2
OCTAVO_END_TARGET
#endif
