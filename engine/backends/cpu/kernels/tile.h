// The linear layer's inner loops: a few rows of activations times a panel of weights. Of `Words`:
//
//   load_weights, load_nibbles<High>   16 channels' weights for four inputs
//   splat_words                        four activations, in every lane
//   correction, starting_sums          cancel the weights' offset, given the sums of a group's two sets
//   add_products, to_floats            accumulate, and give each channel's sum exactly

// Adds group `g`'s share to sum(r, v), for `Vectors` vectors of channels from vector `first`.
template <Format kFormat, int Rows, int Vectors, typename Sum, typename Prefetch>
OCTAVO_INLINE void add_group(const QuantizedGroup* tile, const Weights& weights, int64_t g, int first,
                             Sum sum, Prefetch& prefetch) {
  const QuantizedGroup* rows = tile + g * kTileRows;
  const uint8_t* weight = weights.values + g * group_bytes(kFormat) + first * 4 * kLanes;
  Words products[Rows][Vectors], w[Vectors];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) products[r][v] = starting_sums(rows[r].correction);
  OCTAVO_UNROLL for (int k = 0; k < kGroup; k += 4) {
    OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v)
      if constexpr (kFormat == Format::kInt4) {
        const uint8_t* from = weight + (k / 8 * 4 + v) * kPanel;
        if (k % 8 == 0) prefetch();
        w[v] = k % 8 ? load_nibbles<true>(from) : load_nibbles<false>(from);
      } else {
        prefetch();
        w[v] = load_weights(weight + (k + v) * kPanel);
      }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      const Words x = splat_words(four_values(rows[r].values + k));
      OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) products[r][v] = add_products(products[r][v], w[v], x);
    }
  }
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) {
      Floats scale = splat(rows[r].scale);
      if constexpr (kFormat == Format::kInt4)
        scale = scale * load(weights.group_scales + g * kPanel + (first + v) * kLanes);
      sum(r, v) = fma(to_floats(products[r][v]), scale, sum(r, v));
    }
}

using RowSums = Floats[kPanel / kLanes];

template <Format kFormat>
struct Tile {
  using Group = QuantizedGroup;

  static void prepare(Group&) {}

  // Adds to sums[r][c], in order of groups, scale[r] * (row r's group . channel c's weights). It
  // calls `prefetch` once for each cache line of weights.
  template <int Rows, typename Prefetch>
  static OCTAVO_INLINE void multiply(const Group* tile, const Weights& weights, RowSums* sums,
                                     Prefetch& prefetch) {
    // Storing the sums for each group costs a fifth of the time, so they stay in registers if there
    // are enough. A tall tile then takes the panel's channels in two passes.
    if constexpr (kAccumulators >= 4 * kTileRows) {
      constexpr int kVectors = 8 * Rows > kAccumulators ? 2 : 4;
      OCTAVO_PRAGMA(GCC unroll 1) for (int first = 0; first < kPanel / kLanes; first += kVectors) {
        Floats totals[Rows][kVectors];
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
          OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) totals[r][v] = sums[r][first + v];
        for (int64_t g = 0; g < weights.groups; ++g)
          add_group<kFormat, Rows, kVectors>(
              tile, weights, g, first, [&](int r, int v) -> Floats& { return totals[r][v]; }, prefetch);
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
          OCTAVO_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][first + v] = totals[r][v];
      }
    } else {
      constexpr int kVectors = Rows == 1 ? 4 : Rows == 2 ? 2 : 1;
      for (int64_t g = 0; g < weights.groups; ++g)
        OCTAVO_PRAGMA(GCC unroll 1) for (int first = 0; first < kPanel / kLanes; first += kVectors) {
          asm volatile("" : : : "memory");  // or GCC hoists every broadcast onto the stack
          add_group<kFormat, Rows, kVectors>(
              tile, weights, g, first, [&](int r, int v) -> Floats& { return sums[r][first + v]; }, prefetch);
        }
    }
  }
};
