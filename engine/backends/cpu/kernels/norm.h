// Layer norm and RMS norm, alone and for the linear layer.

// A row's mean, and what its centred values are multiplied by.
struct Normalizer {
  float mean = 0, factor = 1;
};

inline Normalizer normalizer(Norm norm, float epsilon, const float* x, int64_t size) {
  // Adds term(x) over the row in four chains, which hides the latency of one.
  auto mean_of = [&](float padding, auto term) {
    Floats chains[4] = {splat(0), splat(0), splat(0), splat(0)};
    int64_t i = 0;
    for (; i + 4 * kLanes <= size; i += 4 * kLanes)
      OCTAVO_UNROLL for (int c = 0; c < 4; ++c) chains[c] = chains[c] + term(load(x + i + c * kLanes));
    for (; i < size; i += kLanes) chains[0] = chains[0] + term(load(x + i, size - i, padding));
    return sum((chains[0] + chains[1]) + (chains[2] + chains[3])) / size;
  };
  if (norm == Norm::kNone) return {};
  const float mean = norm == Norm::kLayer ? mean_of(0, [](Floats v) { return v; }) : 0;
  const float variance = mean_of(mean, [&](Floats v) { return (v - splat(mean)) * (v - splat(mean)); });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

inline void norm(const NormProblem& p, const Call& call) {
  constexpr int kRowsPerTask = 32;
  call.parallel(divide_up(p.rows, kRowsPerTask), [&](int64_t task) {
    const int64_t width = p.width, end = std::min(p.rows, (task + 1) * kRowsPerTask);
    for (int64_t r = task * kRowsPerTask; r < end; ++r) {
      const float* x = p.x + r * width;
      const Normalizer row = normalizer(p.norm, p.epsilon, x, width);
      for (int64_t i = 0; i < width; i += kLanes) {
        Floats value = (load(x + i, width - i) - splat(row.mean)) * splat(row.factor) * load(p.gain + i, width - i);
        if (p.shift) value = value + load(p.shift + i, width - i);
        store(p.y + r * width + i, value, width - i);
      }
    }
  });
}
