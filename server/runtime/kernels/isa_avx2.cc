// The vector type and the int8 tile for AVX2 with FMA and F16C.
#ifdef __x86_64__
#include <immintrin.h>

#include "problems.h"

OCTAVO_BEGIN_TARGET("avx2,fma,f16c")
namespace octavo::avx2 {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 6;
using QuantizedGroup = Quantized<int16_t>;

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
// Each four go in the order 0, 2, 1, 3, to meet the even and then the odd bytes of four weights.
OCTAVO_INLINE void store(int16_t* p, Floats whole) {
  constexpr int kSwapMiddle = 0b11011000;
  __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(whole.low), _mm256_cvtps_epi32(whole.high));
  words = _mm256_max_epi16(words, _mm256_set1_epi16(-128));  // what NaN becomes on the other paths
  words = _mm256_permute4x64_epi64(words, kSwapMiddle);      // packing interleaves the halves
  words = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(words, kSwapMiddle), kSwapMiddle);
  _mm256_storeu_si256((__m256i*)p, words);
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

// Given the intrinsics, GCC reorders the additions and spills the tile.
OCTAVO_INLINE __m256i add_products(__m256i sums, __m256i weights, __m256i activations) {
  __m256i products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+x"(sums), "=&x"(products)
               : "x"(weights), "x"(activations));
  return sums;
}

// The byte multiply saturates, so this one multiplies words. It takes no more multiplies than a
// byte multiply does with its widening, and a tile's rows share the widening of the weights.
template <int Rows, typename Prefetch>
OCTAVO_INLINE void multiply_group(const QuantizedGroup* rows, const uint8_t* weight,
                                  float (*sums)[kPanel], Prefetch& prefetch) {
  static const __m256i kLowBytes = {0xff00ff00ff00ff, 0xff00ff00ff00ff, 0xff00ff00ff00ff, 0xff00ff00ff00ff};
  OCTAVO_PRAGMA(GCC unroll 1) for (int column = 0; column < kPanel; column += kLanes) {
    __m256i tile[Rows][2];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
      tile[r][0] = tile[r][1] = _mm256_set1_epi32(rows[r].correction);
    OCTAVO_PRAGMA(GCC unroll 1) for (int first = 0; first < kGroup; first += 16) {
      prefetch();
      OCTAVO_UNROLL for (int pair = 0; pair < 8; ++pair) {
        const __m256i* from = (const __m256i*)(weight + (first + pair / 2 * 4) * kPanel + column * 4);
        asm volatile("" : : : "memory");  // no register is free to keep the last pair's loads
        __m256i w[2];
        OCTAVO_UNROLL for (int c = 0; c < 2; ++c) {
          const __m256i bytes = _mm256_loadu_si256(from + c);
          w[c] = pair % 2 ? _mm256_srli_epi16(bytes, 8) : bytes & kLowBytes;
        }
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          int32_t two;
          std::memcpy(&two, rows[r].values + first + 2 * pair, 4);
          const __m256i x = _mm256_set1_epi32(two);
          OCTAVO_UNROLL for (int c = 0; c < 2; ++c) tile[r][c] = add_products(tile[r][c], w[c], x);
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
