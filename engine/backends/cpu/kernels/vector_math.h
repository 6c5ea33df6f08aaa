// Ragged ends, scratch memory and elementary functions, over `Floats`.

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kCacheLine = 64;
constexpr float kLaneIndex[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Negative in the lanes that have this bit.
template <int Bit>
constexpr auto kSigns = [] {
  std::array<float, kLanes> signs{};
  for (int i = 0; i < kLanes; ++i) signs[i] = i & Bit ? -1 : 1;
  return signs;
}();

// Loads the first `count` lanes, or all of them if there are more.
template <typename T>
OCTAVO_INLINE Floats load(const T* from, int64_t count, T rest = 0) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  T padded[kLanes];
  for (int i = 0; i < kLanes; ++i) padded[i] = i < count ? from[i] : rest;
  return load(padded);
}

template <typename T>
OCTAVO_INLINE void store(T* to, Floats a, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, a);
  T padded[kLanes];
  store(padded, a);
  for (int i = 0; i < count; ++i) to[i] = padded[i];
}

// Of `count` values from at[ahead], which need not exist.
OCTAVO_INLINE void prefetch_floats(const float* at, int64_t ahead, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes)
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at) + (ahead + i) * sizeof(float)));
}

// Returns `count` elements on a cache-line boundary, valid until `memory` is next used.
template <typename T>
T* scratch(std::vector<char>& memory, int64_t count) {
  size_t size = count * sizeof(T) + kCacheLine;
#ifdef __SANITIZE_ADDRESS__
  memory = std::vector<char>();  // room that is left from a larger call would hide an overrun
#endif
  if (memory.size() < size) memory.resize(size);
  return reinterpret_cast<T*>(memory.data() + -uintptr_t(memory.data()) % kCacheLine);
}

// Calls body(std::integral_constant<int, count>), so that a tile's loops have fixed bounds.
template <int Most, typename Body>
OCTAVO_INLINE void with_constant(int64_t count, Body body) {
  if constexpr (Most > 1)
    if (count < Most) return with_constant<Most - 1>(count, body);
  body(std::integral_constant<int, Most>());
}

OCTAVO_INLINE Floats clamp(Floats a, float limit) { return min(max(a, splat(-limit)), splat(limit)); }

// Of 16 vectors: each stage swaps the blocks that lie off the diagonal.
template <int Distance = kLanes / 2>
OCTAVO_INLINE void transpose(Floats (&rows)[kLanes]) {
  const Floats signs = load(kSigns<Distance>.data());
  OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
    if (i & Distance) continue;
    const Floats upper = rows[i], lower = rows[i + Distance];
    rows[i] = if_less(signs, splat(0), exchange<Distance>(lower), upper);
    rows[i + Distance] = if_less(signs, splat(0), lower, exchange<Distance>(upper));
  }
  if constexpr (Distance > 1) transpose<Distance / 2>(rows);
}

// e^x = 2^n * e^r with |r| <= ln(2) / 2, by Taylor's series. Exactly 0 for a masked score.
OCTAVO_INLINE Floats exp(Floats x) {
  constexpr float kLimit = 80;  // keeps products of the result clear of slow subnormal numbers
  constexpr float kLn2High = 0.693145751953125f, kLn2Low = 1.428606820309417e-6f;
  Floats bounded = clamp(x, kLimit);
  Floats n = round(bounded * splat(1.4426950408889634f));
  Floats r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), bounded));
  Floats series = splat(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f})
    series = fma(series, r, splat(term));
  return if_less(x, splat(-kLimit), splat(0), times_power_of_two(series, n));
}

OCTAVO_INLINE Floats tanh(Floats x) { return splat(1) - splat(2) / (exp(x + x) + splat(1)); }

OCTAVO_INLINE Floats times_sigmoid(Floats x, Floats of) { return x / (splat(1) + exp(splat(0) - of)); }

// x * P(N < x) for a standard normal N, by formula 26.2.19 of Abramowitz and Stegun.
OCTAVO_INLINE Floats gelu(Floats x) {
  const Floats z = min(abs(x), splat(10));
  Floats series = splat(0.0000053830f);
  for (float term : {0.0000488906f, 0.0000380036f, 0.0032776263f, 0.0211410061f, 0.0498673470f, 1.f})
    series = fma(series, z, splat(term));
  OCTAVO_UNROLL for (int squaring = 0; squaring < 4; ++squaring) series = series * series;
  return fma(splat(-0.5f), z / series, max(splat(0), x));
}

OCTAVO_INLINE Floats activate(Floats x, Activation activation) {
  switch (activation) {
    case Activation::kRelu: return max(x, splat(0));
    case Activation::kGelu: return gelu(x);
    case Activation::kGeluTanh:
      return times_sigmoid(x, splat(1.5957691216057308f) * fma(splat(0.044715f) * x, x * x, x));
    case Activation::kSilu: return times_sigmoid(x, x);
    default: return x;
  }
}
