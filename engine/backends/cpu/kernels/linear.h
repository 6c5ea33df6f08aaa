// The quantized linear layer: norm, quantize, multiply, activate, add the residual.

constexpr int kTilesPerTask = 24;  // their activations stay in the level 2 cache

// While a panel's tiles are multiplied, each fetches its share of the next panel from memory.
struct PanelPrefetch {
  uintptr_t address;  // not a pointer: it runs past the last panel, where fetching is harmless
  int64_t stride;

  OCTAVO_INLINE void operator()() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += stride;
  }
};

// Turns a tile's sums into outputs. `Ragged` marks a last panel that is not full.
template <Activation kActivation, bool Gated, bool Ragged>
void finish_rows(const LinearProblem& p, const RowSums* sums, int64_t first_row, int rows,
                 int64_t panel) {
  constexpr int kWidth = Gated ? kPanel / 2 : kPanel;
  Floats scales[kPanel / kLanes], biases[kPanel / kLanes];
  OCTAVO_UNROLL for (int c = 0; c < kPanel; c += kLanes) {
    scales[c / kLanes] = load(p.scales + panel * kPanel + c);
    biases[c / kLanes] = p.bias ? load(p.bias + panel * kPanel + c) : splat(0);
  }
  const int64_t outputs = p.outputs, left = Ragged ? outputs - panel * kWidth : kWidth;
  const float* residual = p.residual;
  float* y = p.y;
  for (int r = 0; r < rows; ++r) {
    auto channels = [&](int c) { return fma(sums[r][c / kLanes], scales[c / kLanes], biases[c / kLanes]); };
    const int64_t at = (first_row + r) * outputs + panel * kWidth;
    OCTAVO_UNROLL for (int c = 0; c < kWidth; c += kLanes) {
      if (c >= left) break;
      Floats value = activate(channels(c), kActivation);
      if constexpr (Gated) value = value * channels(c + kWidth);
      if (residual) value = value + load(residual + at + c, left - c);
      store(y + at + c, value, left - c);
    }
  }
}

inline void finish_tile(const LinearProblem& p, const RowSums* sums, int64_t row, int rows,
                        int64_t panel) {
  const bool ragged = (panel + 1) * (p.gated ? kPanel / 2 : kPanel) > p.outputs;
  with_constant<int(Activation::kSilu) + 1>(int(p.activation) + 1, [&](auto number) {
    constexpr auto kKind = Activation(number() - 1);
    constexpr std::array kGated{finish_rows<kKind, true, false>, finish_rows<kKind, true, true>};
    constexpr std::array kPlain{finish_rows<kKind, false, false>, finish_rows<kKind, false, true>};
    (p.gated ? kGated : kPlain)[ragged](p, sums, row, rows, panel);
  });
}

template <Format kFormat, int Rows>
void multiply_tile(const LinearProblem& p, const typename Tile<kFormat>::Group* tile, int64_t row, int64_t panel,
                   PanelPrefetch prefetch) {
  RowSums sums[Rows];
  OCTAVO_UNROLL for (auto& row : sums) OCTAVO_UNROLL for (Floats& sum : row) sum = splat(0);
  // The tile's place in y, and its residual, arrive from memory while it is multiplied.
  const int width = p.gated ? kPanel / 2 : kPanel;
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < width; c += kLanes) {
      const uintptr_t at = ((row + r) * p.outputs + panel * width + c) * sizeof(float);
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.y) + at), 1);
      if (p.residual) __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.residual) + at));
    }
  const Weights weights{p.weight + panel * p.groups * group_bytes(kFormat), p.group_scales ? p.group_scales + panel * p.groups * kPanel : nullptr, p.groups};
  Tile<kFormat>::template multiply<Rows>(tile, weights, sums, prefetch);
  finish_tile(p, sums, row, Rows, panel);
}

template <Format kFormat>
void linear_in(const LinearProblem& p, const Call& call) {
  using Group = typename Tile<kFormat>::Group;
  thread_local std::vector<char> memory;
  const int64_t tiles = divide_up(p.rows, kTileRows), tile_size = p.groups * kTileRows;
  Group* quantized = scratch<Group>(memory, tiles * tile_size);

  constexpr int kRowsPerTask = 4 * kTileRows;
  call.parallel(divide_up(p.rows, kRowsPerTask), [&](int64_t task) {
    const int64_t end = std::min(p.rows, (task + 1) * kRowsPerTask);
    for (int64_t row = task * kRowsPerTask; row < end; ++row)
      quantize_row<kFormat>(p, p.x + row * p.inputs, quantized + row / kTileRows * tile_size + row % kTileRows);
  });

  const int64_t blocks = divide_up(tiles, kTilesPerTask), panel_bytes = p.groups * group_bytes(kFormat);
  call.parallel(blocks * p.panels, [&](int64_t task) {
    const int64_t block = task / p.panels, panel = task % p.panels;
    const int64_t first = tiles * block / blocks, count = tiles * (block + 1) / blocks - first;
    // A lone tile uses weights as fast as they arrive, so it fetches just ahead of itself.
    const uintptr_t ahead = uintptr_t(p.weight) + panel * panel_bytes + (count > 1 ? panel_bytes : 4096);
    for (int64_t t = 0; t < count; ++t) {
      const PanelPrefetch prefetch{ahead + panel_bytes * t / count, divide_up(kCacheLine, count)};
      const int64_t row = (first + t) * kTileRows;
      with_constant<kTileRows>(p.rows - row, [&](auto rows) {
        multiply_tile<kFormat, rows()>(p, quantized + (first + t) * tile_size, row, panel, prefetch);
      });
    }
  });
}

inline void linear(const LinearProblem& p, const Call& call) {
  switch (p.format) {
    case Format::kFullRange: return linear_in<Format::kFullRange>(p, call);
    case Format::kInt8: return linear_in<Format::kInt8>(p, call);
    case Format::kInt4: return linear_in<Format::kInt4>(p, call);
  }
}
