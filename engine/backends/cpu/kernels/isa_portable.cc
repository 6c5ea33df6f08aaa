// The vector type and the int8 tile in plain C++, for the compiler to vectorize as it can.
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

using TileGroup = QuantizedGroup;
inline void prepare(TileGroup&) {}

template <int Rows, typename Prefetch>
inline void multiply_panel(const TileGroup* rows, const uint8_t* weight, int64_t groups,
                           float (*sums)[kPanel], Prefetch& prefetch) {
  std::memset(sums, 0, Rows * sizeof *sums);
  for (int64_t g = 0; g < groups; ++g, rows += kTileRows) {
    int32_t tile[Rows][kPanel] = {};
    for (int k = 0; k < kGroup; k += 4, weight += 4 * kPanel) {
      for (int line = 0; line < 4; ++line) prefetch();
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
      for (int c = 0; c < kPanel; ++c)
        sums[r][c] = fused(float(tile[r][c] + rows[r].correction), rows[r].scale, sums[r][c]);
  }
}

#include "algorithms.h"

}  // namespace octavo::portable
