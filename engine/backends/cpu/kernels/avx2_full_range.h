// The full-range tile on AVX2, whose byte multiply adds two products in 16 bits, and saturates. With
// weights up to 255, that can happen only where two neighbouring activations add up to more than 128,
// and few do. So the second of such a pair is set aside and multiplied on its own, and every sum is exact.

template <>
struct Tile<Format::kFullRange> {
  struct Group : QuantizedGroup {
    int8_t aside[kGroup];
    uint16_t fours_aside;  // a bit for each four values, set where some of them are aside
  };

  static OCTAVO_INLINE void prepare(Group& group) {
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

  template <int Rows, typename Prefetch>
  static OCTAVO_INLINE void multiply(const Group* tile, const Weights& weights, RowSums* sums,
                                     Prefetch& prefetch) {
    for (int64_t g = 0; g < weights.groups; ++g)
      add_group<Rows>(tile + g * kTileRows, weights.values + g * group_bytes(Format::kFullRange), sums, prefetch);
  }

 private:
  static OCTAVO_INLINE __m256i splat_four(const int8_t* values) {
    return _mm256_set1_epi32(four_values(values));
  }

  static OCTAVO_INLINE __m256i add_widened(__m256i sums, __m256i weights, __m256i activations) {
    __m256i products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sums), "=&x"(products)
                 : "x"(weights), "x"(activations), "x"(_mm256_set1_epi16(1)));
    return sums;
  }

  template <int Rows, typename Prefetch>
  static OCTAVO_INLINE void add_group(const Group* rows, const uint8_t* weight, RowSums* sums,
                                      Prefetch& prefetch) {
    constexpr int kVectors = kPanel / 8;
    static_assert(Rows <= 4, "each row has 16 bits of `aside`");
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
        starts[r][v] = add_widened(starts[r][v], load_vector(weight + k * kPanel + v * 32), x);
    }

    OCTAVO_PRAGMA(GCC unroll 1) for (int v = 0; v < kVectors; v += 2) {
      __m256i tile[Rows][2];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) tile[r][0] = starts[r][v], tile[r][1] = starts[r][v + 1];
      asm volatile("" : : : "memory");  // or GCC hoists every broadcast onto the stack
      OCTAVO_UNROLL for (int k = 0; k < kGroup; k += 4) {
        prefetch();
        const Words w = load_weights(weight + k * kPanel + v * 32);
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          const __m256i x = splat_four(rows[r].values + k);
          tile[r][0] = add_widened(tile[r][0], w.low, x);
          tile[r][1] = add_widened(tile[r][1], w.high, x);
        }
      }
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats products = {_mm256_cvtepi32_ps(tile[r][0]), _mm256_cvtepi32_ps(tile[r][1])};
        sums[r][v / 2] = fma(products, splat(rows[r].scale), sums[r][v / 2]);
      }
    }
  }
};
