// A linear layer's input, a row at a time: its norm, and its activations as bytes.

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

// One stage of the Hadamard transform: lanes i and i + Distance become their sum and difference.
template <int Distance>
OCTAVO_INLINE Floats butterfly(Floats a) {
  return fma(a, load(kSigns<Distance>.data()), exchange<Distance>(a));
}

// Multiplies a group by the Hadamard matrix, but for the last stage, which is butterfly<1>.
OCTAVO_INLINE void begin_rotation(GroupValues& values) {
  const Floats a = values[0] + values[2], b = values[1] + values[3];
  const Floats c = values[0] - values[2], d = values[1] - values[3];
  const GroupValues mixed = {a + b, a - b, c + d, c - d};
  OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v)
    values[v] = butterfly<2>(butterfly<4>(butterfly<8>(mixed[v])));
}

constexpr float kPeak = 127, kSetLength = 157;

// Rotates a group, and returns the size that is to become kSetLength: the length of its longer set,
// or more if the sizes of two neighbours would then add up to more than kPeak.
OCTAVO_INLINE float rotate_bounded(GroupValues& values) {
  begin_rotation(values);
  Floats peaks = splat(1e-15f), squares = splat(0);
  OCTAVO_UNROLL for (Floats& value : values) {
    peaks = max(abs(value), peaks);  // |a + b| + |a - b| is twice the larger of the two
    value = butterfly<1>(value);
    squares = fma(value, value, squares);
  }
  squares = squares + exchange<8>(squares);
  squares = squares + exchange<4>(squares);
  squares = squares + exchange<1>(squares);
  peaks = peaks * splat(2 * kSetLength / kPeak);
  return std::sqrt(largest(max(peaks * peaks, squares)));  // a NaN is in every lane, and so stays
}

// The size that is to become kPeak.
OCTAVO_INLINE float rotate_full_range(GroupValues& values) {
  begin_rotation(values);
  Floats peaks = splat(1e-30f);
  OCTAVO_UNROLL for (Floats& value : values) {
    value = butterfly<1>(value);
    peaks = max(peaks, abs(value));
  }
  return largest(peaks);
}

OCTAVO_INLINE float peak_of(const GroupValues& values) {
  Floats peaks = splat(1e-30f);
  OCTAVO_UNROLL for (const Floats& value : values) peaks = max(abs(value), peaks);
  return largest(peaks);
}

// Writes one row's groups, kTileRows apart so that a tile's rows lie together. Several go through
// each stage together, since one alone is a long chain of instructions that wait for each other.
template <Format kFormat>
void quantize_row(const LinearProblem p, const float* x, typename Tile<kFormat>::Group* groups) {
  constexpr int kTogether = 16;
  constexpr float kTarget = kFormat == Format::kBounded ? kSetLength : kPeak;
  const Normalizer row = normalizer(p.norm, p.epsilon, x, p.inputs);
  for (int64_t first = 0; first < p.groups; first += kTogether) {
    const int count = std::min<int64_t>(kTogether, p.groups - first);
    GroupValues ready[kTogether];
    float sizes[kTogether];
    for (int g = 0; g < count; ++g) {
      GroupValues values;
      load_group(p, x, first + g, row, values);
      prefetch_floats(x, (first + g + kTogether) * kGroup, kGroup);  // of the next rows, if they are short
      if constexpr (kFormat == Format::kBounded) sizes[g] = rotate_bounded(values);
      else sizes[g] = p.rotates ? rotate_full_range(values) : peak_of(values);
      OCTAVO_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) ready[g][v] = values[v];
    }
    for (int g = 0; g < count; ++g)
      store_group<kFormat>(ready[g], kTarget / sizes[g], sizes[g] / kTarget, groups[(first + g) * kTileRows]);
  }
}
