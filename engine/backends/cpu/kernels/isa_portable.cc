// The vector types in plain C++, for the compiler to vectorize as it can.
#include "problems.h"

namespace octavo::portable {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 4;

struct Floats {
  float v[kLanes];
};

#define OCTAVO_LANES(expression)                              \
  Floats result;                                              \
  for (int i = 0; i < kLanes; ++i) result.v[i] = expression; \
  return result

template <typename To, typename From>
inline To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Scaling by 2^112 moves between the exponent biases of fp16 and fp32. Pages hold finite values.
inline float widen(Half x) {
  return bit_cast<float>(uint32_t(x & 0x8000) << 16 | uint32_t(x & 0x7fff) << 13) * 0x1p112f;
}
inline Half narrow(float x) {
  uint32_t sign = bit_cast<uint32_t>(x) >> 16 & 0x8000;
  float size = std::fabs(x);
  if (size < 0x1p-14f) return Half(sign | uint32_t(std::nearbyint(size * 0x1p24f)));
  uint32_t bits = bit_cast<uint32_t>(size * 0x1p-112f);
  return Half(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);  // ties go to even
}

inline float fused(float a, float b, float c) {
#ifdef __FP_FAST_FMAF
  return std::fma(a, b, c);
#else
  return float(double(a) * b + c);  // an exact product, without a library call per lane
#endif
}

inline Floats splat(float x) { OCTAVO_LANES(x); }
inline Floats load(const float* p) { OCTAVO_LANES(p[i]); }
inline Floats load(const Half* p) { OCTAVO_LANES(widen(p[i])); }
inline Floats load(const uint8_t* p) { OCTAVO_LANES(p[i]); }
inline void store(float* p, Floats a) { std::memcpy(p, a.v, sizeof a.v); }
inline void store(Half* p, Floats a) {
  for (int i = 0; i < kLanes; ++i) p[i] = narrow(a.v[i]);
}
inline void store(int8_t* p, Floats whole) {
  for (int i = 0; i < kLanes; ++i) p[i] = std::isnan(whole.v[i]) ? -128 : int8_t(whole.v[i]);
}

inline Floats operator+(Floats a, Floats b) { OCTAVO_LANES(a.v[i] + b.v[i]); }
inline Floats operator-(Floats a, Floats b) { OCTAVO_LANES(a.v[i] - b.v[i]); }
inline Floats operator*(Floats a, Floats b) { OCTAVO_LANES(a.v[i] * b.v[i]); }
inline Floats operator/(Floats a, Floats b) { OCTAVO_LANES(a.v[i] / b.v[i]); }
inline Floats fma(Floats a, Floats b, Floats c) { OCTAVO_LANES(fused(a.v[i], b.v[i], c.v[i])); }
inline Floats max(Floats a, Floats b) { OCTAVO_LANES(a.v[i] > b.v[i] ? a.v[i] : b.v[i]); }
inline Floats min(Floats a, Floats b) { OCTAVO_LANES(a.v[i] < b.v[i] ? a.v[i] : b.v[i]); }
inline Floats abs(Floats a) { OCTAVO_LANES(std::fabs(a.v[i])); }
inline Floats round(Floats a) { OCTAVO_LANES(a.v[i] + 0x1.8p23f - 0x1.8p23f); }
inline Floats times_power_of_two(Floats a, Floats whole) {
  OCTAVO_LANES(a.v[i] * bit_cast<float>(uint32_t(int(whole.v[i]) + 127) << 23));
}
inline Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
  OCTAVO_LANES(a.v[i] < b.v[i] ? then.v[i] : otherwise.v[i]);
}
inline bool any_less(Floats a, Floats b) {
  bool any = false;
  for (int i = 0; i < kLanes; ++i) any |= a.v[i] < b.v[i];
  return any;
}

inline float sum(Floats a) {
  for (int half = kLanes / 2; half; half /= 2)
    for (int i = 0; i < half; ++i) a.v[i] += a.v[i + half];
  return a.v[0];
}
inline float largest(Floats a) { return *std::max_element(a.v, a.v + kLanes); }
inline float first_lane(Floats a) { return a.v[0]; }

template <int Distance>
inline Floats exchange(Floats a) { OCTAVO_LANES(a.v[i ^ Distance]); }

template <Format kFormat>
inline int32_t correction(int32_t first, int32_t second) {
  return -weight_offset(kFormat) * (first + second);
}

using RowSums = Floats[kPanel / kLanes];

// In place of tile.h, whose unrolled loops a compiler does not vectorize.
template <Format kFormat>
struct Tile {
  using Group = QuantizedGroup;

  static void prepare(Group&) {}

  template <int Rows, typename Prefetch>
  static void multiply(const Group* rows, const Weights& weights, RowSums* sums, Prefetch& prefetch) {
    constexpr bool kHasNibbles = kFormat == Format::kInt4;
    for (int64_t g = 0; g < weights.groups; ++g, rows += kTileRows) {
      int32_t tile[Rows][kPanel] = {};
      for (int k = 0; k < kGroup; k += 4) {
        const uint8_t* weight = weights.values + g * group_bytes(kFormat) + (kHasNibbles ? k / 8 * 4 : k) * kPanel;
        for (int line = 0; line < (kHasNibbles ? 2 : 4); ++line) prefetch();
        uint8_t nibbles[4 * kPanel];
        if constexpr (kHasNibbles) {
          for (int i = 0; i < 4 * kPanel; ++i) nibbles[i] = weight[i] >> k % 8 & 15;
          weight = nibbles;
        }
        for (int r = 0; r < Rows; ++r) {
          const int8_t* x = rows[r].values + k;
          for (int c = 0; c < kPanel; ++c) {
            const uint8_t* w = weight + 4 * c;
            tile[r][c] += int16_t(w[0] * x[0]) + int16_t(w[1] * x[1]) + int16_t(w[2] * x[2]) +
                          int16_t(w[3] * x[3]);
          }
        }
      }
      for (int r = 0; r < Rows; ++r)
        for (int c = 0; c < kPanel; ++c) {
          float& sum = sums[r][c / kLanes].v[c % kLanes];
          const float scale = rows[r].scale * (kHasNibbles ? widen(weights.group_scales[g * kPanel + c]) : 1);
          sum = fused(float(tile[r][c] + rows[r].correction), scale, sum);
        }
    }
  }
};

#include "algorithms.h"

}  // namespace octavo::portable
