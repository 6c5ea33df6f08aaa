// The int8 linear layer: norm, quantize, multiply, activate, add the residual.

constexpr int kGroupBytes = kGroup * kPanel;  // of weights
constexpr int kTilesPerTask = 24;             // their activations stay in the level 2 cache

// Writes one row's groups, kTileRows apart so that a tile's rows lie together.
inline void quantize_row(const LinearProblem& p, const float* x, QuantizedGroup* groups) {
  const int64_t size = p.inputs;
  Floats mean = splat(0), factor = splat(1);
  if (p.norm == Norm::kLayer) {
    for (int64_t i = 0; i < size; i += kLanes) mean = mean + load(x + i, size - i);
    mean = splat(sum(mean) / size);
  }
  if (p.norm != Norm::kNone) {
    Floats squares = splat(0);
    const float centre = largest(mean);
    for (int64_t i = 0; i < size; i += kLanes) {
      Floats centred = load(x + i, size - i, centre) - mean;
      squares = fma(centred, centred, squares);
    }
    factor = splat(1 / std::sqrt(sum(squares) / size + p.epsilon));
  }
  for (int64_t g = 0; g < p.groups; ++g) {
    Floats values[kGroup / kLanes], peaks = splat(1e-30f);
    OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
      const int64_t i = std::min(g * kGroup + v * kLanes, size), left = size - i;
      Floats value = (load(x + i, left) - mean) * factor;
      if (p.gain) value = value * load(p.gain + i, left);
      if (p.shift) value = value + load(p.shift + i, left);
      values[v] = if_less(load(kLaneIndex), splat(left), value, splat(0));
      peaks = max(abs(values[v]), peaks);
    }
    QuantizedGroup& group = groups[g * kTileRows];
    const float peak = largest(peaks);
    Floats total = splat(0);
    OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
      Floats whole = round(clamp(values[v] * splat(127 / peak), 127));
      store(group.values + v * kLanes, whole);
      total = total + whole;
    }
    group.scale = peak / 127;
    group.correction = -128 * int32_t(sum(total));
  }
}

// While a panel's tiles are multiplied, each fetches its share of the next panel from memory.
struct PanelPrefetch {
  uintptr_t address;  // not a pointer: it runs past the last panel, where fetching is harmless
  int64_t stride;

  OCTAVO_INLINE void operator()() {
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i, address += stride)
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
};

OCTAVO_INLINE void finish_row(const LinearProblem& p, const float* sums, int64_t row, int64_t panel) {
  auto channels = [&](int c) {
    Floats scaled = load(sums + c) * load(p.scales + panel * kPanel + c);
    return p.bias ? scaled + load(p.bias + panel * kPanel + c) : scaled;
  };
  const int width = p.gated ? kPanel / 2 : kPanel;
  for (int c = 0; c < width && panel * width + c < p.outputs; c += kLanes) {
    const int64_t column = panel * width + c, at = row * p.outputs + column;
    Floats value = activate(channels(c), p.activation);
    if (p.gated) value = value * channels(c + width);
    if (p.residual) value = value + load(p.residual + at, p.outputs - column);
    store(p.y + at, value, p.outputs - column);
  }
}

template <int Rows>
void multiply_tile(const LinearProblem& p, const QuantizedGroup* tile, int64_t row, int64_t panel,
                   PanelPrefetch prefetch) {
  alignas(kCacheLine) float sums[Rows][kPanel];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int c = 0; c < kPanel; c += kLanes) store(sums[r] + c, splat(0));
  const uint8_t* weight = p.weight + panel * p.groups * kGroupBytes;
  for (int64_t g = 0; g < p.groups; ++g)
    multiply_group<Rows>(tile + g * kTileRows, weight + g * kGroupBytes, sums, prefetch);
  for (int r = 0; r < Rows; ++r) finish_row(p, sums[r], row + r, panel);
}

inline void linear(const LinearProblem& p, const Call& call) {
  thread_local std::vector<char> memory;
  const int64_t tiles = divide_up(p.rows, kTileRows), tile_size = p.groups * kTileRows;
  QuantizedGroup* quantized = scratch<QuantizedGroup>(memory, tiles * tile_size);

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
    const uintptr_t next_panel = uintptr_t(p.weight) + (panel + 1) * panel_bytes;
    for (int64_t t = 0; t < count; ++t) {
      const PanelPrefetch prefetch{next_panel + panel_bytes * t / count, divide_up(kCacheLine, count)};
      const int64_t row = (first + t) * kTileRows;
      with_constant<kTileRows>(p.rows - row, [&](auto rows) {
        multiply_tile<rows()>(p, quantized + (first + t) * tile_size, row, panel, prefetch);
      });
    }
  });
}
