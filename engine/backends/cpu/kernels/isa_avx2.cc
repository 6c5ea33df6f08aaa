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

// The byte multiply adds two products in 16 bits, and saturates. With weights up to 255, that can
// happen only where two neighbouring activations add up to more than 128, and few do. So the second
// of such a pair is set aside and multiplied on its own, and every sum is exact.
struct TileGroup : QuantizedGroup {
  int8_t aside[kGroup];
  uint16_t fours_aside;  // a bit for each four values, set where some of them are aside
};

OCTAVO_INLINE __m256i load_vector(const void* p) { return _mm256_loadu_si256((const __m256i*)p); }

OCTAVO_INLINE void prepare(TileGroup& group) {
  group.fours_aside = 0;
  for (int k = 0; k < kGroup; k += 32) {
    const __m256i x = load_vector(group.values + k);
    const __m256i pairs = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), x));
    const __m256i aside = x & _mm256_slli_epi16(_mm256_cmpgt_epi16(pairs, _mm256_set1_epi16(128)), 8);
    _mm256_storeu_si256((__m256i*)(group.values + k), x ^ aside);
    _mm256_storeu_si256((__m256i*)(group.aside + k), aside);
    const __m256i is_empty = _mm256_cmpeq_epi32(aside, _mm256_setzero_si256());
    group.fours_aside |= (_mm256_movemask_ps(_mm256_castsi256_ps(is_empty)) ^ 0xff) << k / 4;
  }
}

OCTAVO_INLINE __m256i splat_four(const int8_t* values) { return _mm256_set1_epi32(four_values(values)); }

// Given the intrinsics, GCC reorders the additions and spills the tile.
OCTAVO_INLINE __m256i add_products(__m256i sums, __m256i weights, __m256i activations) {
  __m256i products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
               : "+x"(sums), "=&x"(products)
               : "x"(weights), "x"(activations), "x"(_mm256_set1_epi16(1)));
  return sums;
}

template <int Rows, typename Prefetch>
OCTAVO_INLINE void multiply_group(const TileGroup* rows, const uint8_t* weight, float (*sums)[kPanel],
                                  Prefetch& prefetch) {
  constexpr int kVectors = kPanel / 8;
  __m256i starts[Rows][kVectors];
  uint64_t aside = 0;  // of all the rows, so that there is one loop whose length is hard to predict
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
    aside |= uint64_t(rows[r].fours_aside) << 16 * r;
    OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) starts[r][v] = _mm256_set1_epi32(rows[r].correction);
  }
  for (; aside; aside &= aside - 1) {
    const unsigned bit = __builtin_ctzll(aside), r = bit / 16, k = bit % 16 * 4;
    const __m256i x = splat_four(rows[r].aside + k);
    OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v)
      starts[r][v] = add_products(starts[r][v], load_vector(weight + k * kPanel + v * 32), x);
  }

  OCTAVO_PRAGMA(GCC unroll 1) for (int v = 0; v < kVectors; v += 2) {
    __m256i tile[Rows][2];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) tile[r][0] = starts[r][v], tile[r][1] = starts[r][v + 1];
    asm volatile("" : : : "memory");  // or GCC hoists every broadcast onto the stack
    OCTAVO_UNROLL for (int k = 0; k < kGroup; k += 4) {
      prefetch();
      const uint8_t* from = weight + k * kPanel + v * 32;
      const __m256i w[2] = {load_vector(from), load_vector(from + 32)};
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        const __m256i x = splat_four(rows[r].values + k);
        OCTAVO_UNROLL for (int c = 0; c < 2; ++c) tile[r][c] = add_products(tile[r][c], w[c], x);
      }
    }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      Floats products = {_mm256_cvtepi32_ps(tile[r][0]), _mm256_cvtepi32_ps(tile[r][1])};
      store(sums[r] + v * 8, fma(products, splat(rows[r].scale), load(sums[r] + v * 8)));
    }
  }
}

template <int Rows, typename Prefetch>
OCTAVO_INLINE void multiply_panel(const TileGroup* tile, const uint8_t* panel, int64_t groups,
                                  float (*sums)[kPanel], Prefetch& prefetch) {
  std::memset(sums, 0, Rows * sizeof *sums);
  for (int64_t g = 0; g < groups; ++g)
    multiply_group<Rows>(tile + g * kTileRows, panel + g * kGroupBytes, sums, prefetch);
}

#include "algorithms.h"

}  // namespace octavo::avx2
OCTAVO_END_TARGET
#endif
