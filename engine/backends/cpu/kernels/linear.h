// The quantized linear layer: norm, quantize, multiply, activate, add the residual.

constexpr int kTilesPerTask = 24;  // their activations stay in the level 2 cache

// A panel is taken in passes, so that its weights stay there too. Few tiles wait for memory, and the
// shorter their passes, the sooner they are working on weights that were fetched ahead.
constexpr int groups_per_pass(int64_t tiles) { return tiles <= 8 ? 4 : 16; }

// While a pass's tiles are multiplied, each fetches its share of the next weights from memory.
struct Prefetch {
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

// The tile's place in y, and its residual, arrive from memory while it is multiplied.
OCTAVO_INLINE void prefetch_outputs(const LinearProblem& p, int64_t row, int rows, int64_t panel) {
  const int width = p.gated ? kPanel / 2 : kPanel;
  for (int r = 0; r < rows; ++r)
    for (int c = 0; c < width; c += kLanes) {
      const uintptr_t at = ((row + r) * p.outputs + panel * width + c) * sizeof(float);
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.y) + at), 1);
      if (p.residual) __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.residual) + at));
    }
}

template <Format kFormat, int Rows>
__attribute__((noinline)) void multiply_tile(const typename Tile<kFormat>::Group* tile, Weights weights,
                                             RowSums* sums, Prefetch prefetch) {
  Tile<kFormat>::template multiply<Rows>(tile, weights, sums, prefetch);
}

// Tiles `first` to `first + count`, times one panel. `quantized` has the first of them.
template <Format kFormat>
void multiply_block(const LinearProblem& p, const typename Tile<kFormat>::Group* quantized, int64_t first,
                    int64_t count, int64_t panel) {
  RowSums kept[kTilesPerTask][kTileRows];  // between passes
  // So few rows read their weights in order, and do best to fetch just ahead of themselves.
  const bool streams = p.rows <= 3;
  const int64_t passes = streams ? 1 : divide_up(p.groups, groups_per_pass(count));
  prefetch_floats(p.scales, panel * kPanel, kPanel);
  if (p.bias) prefetch_floats(p.bias, panel * kPanel, kPanel);
  for (int64_t pass = 0; pass < passes; ++pass) {
    const int64_t begin = p.groups * pass / passes, at = panel * p.groups + begin;
    const Weights weights{p.weight + at * group_bytes(kFormat), p.group_scales ? p.group_scales + at * kPanel : nullptr,
                          p.groups * (pass + 1) / passes - begin};
    const int64_t bytes = weights.groups * group_bytes(kFormat);
    const uintptr_t ahead = uintptr_t(weights.values) + (streams ? 4096 : bytes);
    for (int64_t t = 0; t < count; ++t) {
      const Prefetch prefetch{ahead + bytes * t / count, divide_up(kCacheLine, count)};
      const int64_t row = (first + t) * kTileRows, rows = std::min<int64_t>(kTileRows, p.rows - row);
      RowSums* sums = kept[passes > 1 ? t : 0];
      if (pass == 0)
        for (int r = 0; r < rows; ++r) OCTAVO_UNROLL for (Floats& sum : sums[r]) sum = splat(0);
      if (pass + 1 == passes) prefetch_outputs(p, row, rows, panel);
      const auto* tile = quantized + (t * p.groups + begin) * kTileRows;
      with_constant<kTileRows>(rows, [&](auto kRows) { multiply_tile<kFormat, kRows()>(tile, weights, sums, prefetch); });
      if (pass + 1 == passes) finish_tile(p, sums, row, rows, panel);
    }
  }
}

template <Format kFormat>
void linear_in(const LinearProblem& p, const Call& call) {
  thread_local std::vector<char> memory;
  const int64_t tiles = divide_up(p.rows, kTileRows), tile_size = p.groups * kTileRows;
  auto* quantized = scratch<typename Tile<kFormat>::Group>(memory, tiles * tile_size);

  for (const float* each : {p.gain, p.shift})  // the last step's weights have pushed them out
    if (each) prefetch_floats(each, 0, p.inputs);
  constexpr int kRowsPerTask = 4 * kTileRows;
  call.parallel(divide_up(p.rows, kRowsPerTask), [&](int64_t task) {
    const int64_t end = std::min(p.rows, (task + 1) * kRowsPerTask);
    for (int64_t row = task * kRowsPerTask; row < end; ++row)
      quantize_row<kFormat>(p, p.x + row * p.inputs, quantized + row / kTileRows * tile_size + row % kTileRows);
  });

  const int64_t blocks = divide_up(tiles, kTilesPerTask);
  call.parallel(blocks * p.panels, [&](int64_t task) {
    const int64_t block = task / p.panels, first = tiles * block / blocks;
    const int64_t count = tiles * (block + 1) / blocks - first;
    multiply_block<kFormat>(p, quantized + first * tile_size, first, count, task % p.panels);
  });
}

inline void linear(const LinearProblem& p, const Call& call) {
  switch (p.format) {
    case Format::kFullRange: return linear_in<Format::kFullRange>(p, call);
    case Format::kBounded: return linear_in<Format::kBounded>(p, call);
    case Format::kInt4: return linear_in<Format::kInt4>(p, call);
  }
}
