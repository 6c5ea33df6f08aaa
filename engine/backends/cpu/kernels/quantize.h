// A linear layer's input, a row at a time: its norm, and its activations as bytes.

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

using GroupValues = Floats[kGroup / kLanes];

// The group from channel `at` on, after the norm. `Ragged` marks a last one, which zeros fill up.
template <bool Ragged>
OCTAVO_INLINE void load_group(const LinearProblem& p, const float* x, int64_t at, Normalizer row,
                              GroupValues& values) {
  const int64_t left = p.inputs - at;
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
    const int64_t skip = Ragged ? std::min<int64_t>(v * kLanes, left) : v * kLanes;
    const int64_t i = at + skip, lanes = Ragged ? left - skip : kLanes;
    values[v] = (load(x + i, lanes, row.mean) - splat(row.mean)) * splat(row.factor);
    if (p.gain) values[v] = values[v] * load(p.gain + i, lanes);
    if (p.shift) values[v] = values[v] + load(p.shift + i, lanes);
  }
}

OCTAVO_INLINE void load_group(const LinearProblem& p, const float* x, int64_t g, Normalizer row,
                              GroupValues& values) {
  if (__builtin_expect((g + 1) * kGroup <= p.inputs, 1)) return load_group<false>(p, x, g * kGroup, row, values);
  load_group<true>(p, x, g * kGroup, row, values);
}

// Rounds values * factor into the group. Channels 0 and 1 of each four are one set, 2 and 3 the other.
template <Format kFormat>
OCTAVO_INLINE void store_group(const GroupValues& values, float factor, float scale,
                               typename Tile<kFormat>::Group& group) {
  Floats total = splat(0);
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
    const Floats whole = round(values[v] * splat(factor));
    store(group.values + v * kLanes, whole);
    total = v ? total + whole : whole;
  }
  total = total + exchange<8>(total);
  total = total + exchange<4>(total);
  total = total + exchange<1>(total);
  const float first = first_lane(total), second = first_lane(exchange<2>(total));
  group.scale = scale;
  group.correction = std::isunordered(first, second) ? 0 : correction<kFormat>(first, second);
  Tile<kFormat>::prepare(group);
}

// LinearV1: a group's largest value becomes 127.
inline void quantize_full_range(const LinearProblem p, const float* x, Tile<Format::kFullRange>::Group* groups) {
  const Normalizer row = normalizer(p, x);
  for (int64_t g = 0; g < p.groups; ++g) {
    GroupValues values;
    load_group(p, x, g, row, values);
    Floats peaks = splat(1e-30f);
    OCTAVO_UNROLL for (const Floats& value : values) peaks = max(abs(value), peaks);
    const float peak = largest(peaks);
    store_group<Format::kFullRange>(values, 127 / peak, peak / 127, groups[g * kTileRows]);
  }
}

// One stage of the Hadamard transform: lanes i and i + Distance become their sum and difference.
template <int Distance>
OCTAVO_INLINE Floats butterfly(Floats a) {
  static constexpr auto kSigns = [] {
    std::array<float, kLanes> signs{};
    for (int i = 0; i < kLanes; ++i) signs[i] = i & Distance ? -1 : 1;
    return signs;
  }();
  return fma(a, load(kSigns.data()), exchange<Distance>(a));
}

constexpr float kSetLength = 157, kPairSum = 127;

// Multiplies a group by the Hadamard matrix. Returns the square of the length that is to become
// kSetLength: that of the longer set, or more if a pair of neighbours would then pass kPairSum.
OCTAVO_INLINE float rotate_group(GroupValues& values) {
  const Floats a = values[0] + values[2], b = values[1] + values[3];
  const Floats c = values[0] - values[2], d = values[1] - values[3];
  const GroupValues mixed = {a + b, a - b, c + d, c - d};
  Floats peaks = splat(1e-15f), squares = splat(0);
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) {
    const Floats halves = butterfly<2>(butterfly<4>(butterfly<8>(mixed[v])));
    peaks = max(abs(halves), peaks);  // |a + b| + |a - b| is twice the larger of the two
    values[v] = butterfly<1>(halves);
    squares = fma(values[v], values[v], squares);
  }
  squares = squares + exchange<8>(squares);
  squares = squares + exchange<4>(squares);
  squares = squares + exchange<1>(squares);
  peaks = peaks * splat(2 * kSetLength / kPairSum);
  return largest(max(peaks * peaks, squares));  // a NaN is in every lane, and so in the result
}

// LinearV2. Several groups go through each stage together, since one alone is a long chain.
template <Format kFormat>
void quantize_rotated(const LinearProblem p, const float* x, QuantizedGroup* groups) {
  const Normalizer row = normalizer(p, x);
  for (int64_t first = 0; first < p.groups; first += kLanes) {
    const int count = std::min<int64_t>(kLanes, p.groups - first);
    GroupValues rotated[kLanes];
    float lengths[kLanes];
    for (int g = 0; g < count; ++g) {
      GroupValues values;
      load_group(p, x, first + g, row, values);
      lengths[g] = std::sqrt(rotate_group(values));
      OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) rotated[g][v] = values[v];
    }
    for (int g = 0; g < count; ++g)
      store_group<kFormat>(rotated[g], kSetLength / lengths[g], lengths[g] * (1 / kSetLength),
                           groups[(first + g) * kTileRows]);
  }
}

// Writes one row's groups, kTileRows apart so that a tile's rows lie together.
template <Format kFormat>
void quantize_row(const LinearProblem& p, const float* x, typename Tile<kFormat>::Group* groups) {
  if constexpr (kFormat == Format::kFullRange) quantize_full_range(p, x, groups);
  else quantize_rotated<kFormat>(p, x, groups);
}
