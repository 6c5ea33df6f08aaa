// The int8 linear layer: norm, quantize, multiply, activate, add the residual.

constexpr int kTilesPerTask = 24;  // their activations stay in the level 2 cache

// A row's mean, and what its centred values are multiplied by.
struct Normalizer {
  float mean = 0, factor = 1;
};

inline Normalizer normalizer(const LinearProblem& p, const float* x) {
  const int64_t size = p.inputs;
  // Adds term(x) over the row in four chains, which hides the latency of one.
  auto mean_of = [&](float padding, auto term) {
    Floats chains[4] = {splat(0), splat(0), splat(0), splat(0)};
    int64_t i = 0;
    for (; i + 4 * kLanes <= size; i += 4 * kLanes)
      OCTAVO_UNROLL for (int c = 0; c < 4; ++c) chains[c] = chains[c] + term(load(x + i + c * kLanes));
    for (; i < size; i += kLanes) chains[0] = chains[0] + term(load(x + i, size - i, padding));
    return sum((chains[0] + chains[1]) + (chains[2] + chains[3])) / size;
  };
  if (p.norm == Norm::kNone) return {};
  const float mean = p.norm == Norm::kLayer ? mean_of(0, [](Floats v) { return v; }) : 0;
  const float variance = mean_of(mean, [&](Floats v) { return (v - splat(mean)) * (v - splat(mean)); });
  return {mean, 1 / std::sqrt(variance + p.epsilon)};
}

// `left` counts the row's channels from this group on. `Ragged` marks a last group that is not full.
template <bool Ragged>
OCTAVO_INLINE void quantize_group(const float* x, const float* gain, const float* shift, int64_t at,
                                  int64_t left, Normalizer normalizer, TileGroup& group) {
  Floats values[kGroup / kLanes], peaks = splat(1e-30f), total = splat(0);
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
    const int64_t skip = Ragged ? std::min<int64_t>(v * kLanes, left) : v * kLanes;
    const int64_t i = at + skip, lanes = Ragged ? left - skip : kLanes;
    Floats value = (load(x + i, lanes, normalizer.mean) - splat(normalizer.mean)) * splat(normalizer.factor);
    if (gain) value = value * load(gain + i, lanes);
    if (shift) value = value + load(shift + i, lanes);
    values[v] = value;
    peaks = max(abs(value), peaks);
  }
  const float peak = largest(peaks);
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
    Floats whole = round(values[v] * splat(127 / peak));
    store(group.values + v * kLanes, whole);
    total = total + whole;
  }
  group.scale = peak / 127;
  const float whole_sum = sum(total);
  group.correction = std::isnan(whole_sum) ? 0 : -128 * int32_t(whole_sum);
  prepare(group);
}

// Writes one row's groups, kTileRows apart so that a tile's rows lie together.
inline void quantize_row(const LinearProblem& p, const float* x, TileGroup* group) {
  const Normalizer row = normalizer(p, x);
  const float *gain = p.gain, *shift = p.shift;
  int64_t at = 0;
  const int64_t size = p.inputs;
  for (; at + kGroup <= size; at += kGroup, group += kTileRows)
    quantize_group<false>(x, gain, shift, at, kGroup, row, *group);
  if (at < size) quantize_group<true>(x, gain, shift, at, size - at, row, *group);
}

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
void finish_rows(const LinearProblem& p, const float (*sums)[kPanel], int64_t first_row, int rows,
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
    auto channels = [&](int c) { return fma(load(sums[r] + c), scales[c / kLanes], biases[c / kLanes]); };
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

inline void finish_tile(const LinearProblem& p, const float (*sums)[kPanel], int64_t row, int rows,
                        int64_t panel) {
  const bool ragged = (panel + 1) * (p.gated ? kPanel / 2 : kPanel) > p.outputs;
  with_constant<int(Activation::kSilu) + 1>(int(p.activation) + 1, [&](auto number) {
    constexpr auto kKind = Activation(number() - 1);
    constexpr std::array kGated{finish_rows<kKind, true, false>, finish_rows<kKind, true, true>};
    constexpr std::array kPlain{finish_rows<kKind, false, false>, finish_rows<kKind, false, true>};
    (p.gated ? kGated : kPlain)[ragged](p, sums, row, rows, panel);
  });
}

template <int Rows>
void multiply_tile(const LinearProblem& p, const TileGroup* tile, int64_t row, int64_t panel,
                   PanelPrefetch prefetch) {
  alignas(kCacheLine) float sums[Rows][kPanel];
  // The tile's place in y, and its residual, arrive from memory while it is multiplied.
  const int width = p.gated ? kPanel / 2 : kPanel;
  for (int r = 0; r < Rows; ++r)
    for (int c = 0; c < width; c += kLanes) {
      const uintptr_t at = ((row + r) * p.outputs + panel * width + c) * sizeof(float);
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.y) + at), 1);
      if (p.residual) __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(p.residual) + at));
    }
  multiply_panel<Rows>(tile, p.weight + panel * p.groups * kGroupBytes, p.groups, sums, prefetch);
  finish_tile(p, sums, row, Rows, panel);
}

inline void linear(const LinearProblem& p, const Call& call) {
  thread_local std::vector<char> memory;
  const int64_t tiles = divide_up(p.rows, kTileRows), tile_size = p.groups * kTileRows;
  TileGroup* quantized = scratch<TileGroup>(memory, tiles * tile_size);

  constexpr int kRowsPerTask = 4 * kTileRows;
  call.parallel(divide_up(p.rows, kRowsPerTask), [&](int64_t task) {
    const int64_t end = std::min(p.rows, (task + 1) * kRowsPerTask);
    for (int64_t row = task * kRowsPerTask; row < end; ++row)
      quantize_row(p, p.x + row * p.inputs, quantized + row / kTileRows * tile_size + row % kTileRows);
  });

  const int64_t blocks = divide_up(tiles, kTilesPerTask), panel_bytes = p.groups * kGroupBytes;
  call.parallel(blocks * p.panels, [&](int64_t task) {
    const int64_t block = task / p.panels, panel = task % p.panels;
    const int64_t first = tiles * block / blocks, count = tiles * (block + 1) / blocks - first;
    // A lone tile uses weights as fast as they arrive, so it fetches just ahead of itself.
    const uintptr_t ahead = uintptr_t(p.weight) + panel * panel_bytes + (count > 1 ? panel_bytes : kGroupBytes);
    for (int64_t t = 0; t < count; ++t) {
      const PanelPrefetch prefetch{ahead + panel_bytes * t / count, divide_up(kCacheLine, count)};
      const int64_t row = (first + t) * kTileRows;
      with_constant<kTileRows>(p.rows - row, [&](auto rows) {
        multiply_tile<rows()>(p, quantized + (first + t) * tile_size, row, panel, prefetch);
      });
    }
  });
}
