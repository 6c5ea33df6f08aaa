// The vector types for Arm's NEON with its dot product, which Graviton has from its second generation.
#include "problems.h"

#ifdef OCTAVO_NEON
#include <arm_neon.h>

OCTAVO_BEGIN_TARGET("arch=armv8.2-a+dotprod")
namespace octavo::neon {

constexpr int kAccumulators = 6;
constexpr int kTileRows = 5;

struct Floats {
  float32x4_t v[4];
};

struct Words {
  int32x4_t v[4];
};

#define OCTAVO_QUARTERS(Type, expression)                             \
  Type result;                                                        \
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) result.v[i] = expression; \
  return result
#define OCTAVO_FLOATS(expression) OCTAVO_QUARTERS(Floats, expression)
#define OCTAVO_WORDS(expression) OCTAVO_QUARTERS(Words, expression)

OCTAVO_INLINE Floats splat(float x) { OCTAVO_FLOATS(vdupq_n_f32(x)); }
OCTAVO_INLINE Floats load(const float* p) { OCTAVO_FLOATS(vld1q_f32(p + 4 * i)); }
OCTAVO_INLINE Floats load(const Half* p) {
  OCTAVO_FLOATS(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p + 4 * i))));
}
OCTAVO_INLINE Floats load(const uint8_t* p) {
  const uint16x8_t halves[2] = {vmovl_u8(vld1_u8(p)), vmovl_u8(vld1_u8(p + 8))};
  OCTAVO_FLOATS(vcvtq_f32_u32(i % 2 ? vmovl_high_u16(halves[i / 2]) : vmovl_u16(vget_low_u16(halves[i / 2]))));
}
OCTAVO_INLINE void store(float* p, Floats a) {
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) vst1q_f32(p + 4 * i, a.v[i]);
}
OCTAVO_INLINE void store(Half* p, Floats a) {
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) vst1_u16(p + 4 * i, vreinterpret_u16_f16(vcvt_f16_f32(a.v[i])));
}
OCTAVO_INLINE void store(int8_t* p, Floats whole) {
  auto narrow = [&](int i) { return vqmovn_s32(vcvtq_s32_f32(whole.v[i])); };
  vst1_s8(p, vqmovn_s16(vcombine_s16(narrow(0), narrow(1))));
  vst1_s8(p + 8, vqmovn_s16(vcombine_s16(narrow(2), narrow(3))));
}

OCTAVO_INLINE Floats operator+(Floats a, Floats b) { OCTAVO_FLOATS(a.v[i] + b.v[i]); }
OCTAVO_INLINE Floats operator-(Floats a, Floats b) { OCTAVO_FLOATS(a.v[i] - b.v[i]); }
OCTAVO_INLINE Floats operator*(Floats a, Floats b) { OCTAVO_FLOATS(a.v[i] * b.v[i]); }
OCTAVO_INLINE Floats operator/(Floats a, Floats b) { OCTAVO_FLOATS(a.v[i] / b.v[i]); }
OCTAVO_INLINE Floats fma(Floats a, Floats b, Floats c) { OCTAVO_FLOATS(vfmaq_f32(c.v[i], a.v[i], b.v[i])); }
OCTAVO_INLINE Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
  OCTAVO_FLOATS(vbslq_f32(vcltq_f32(a.v[i], b.v[i]), then.v[i], otherwise.v[i]));
}
// NEON's own maximum and minimum treat NaN and the sign of zero differently.
OCTAVO_INLINE Floats max(Floats a, Floats b) { return if_less(b, a, a, b); }
OCTAVO_INLINE Floats min(Floats a, Floats b) { return if_less(a, b, a, b); }
OCTAVO_INLINE Floats abs(Floats a) { OCTAVO_FLOATS(vabsq_f32(a.v[i])); }
OCTAVO_INLINE Floats round(Floats a) { OCTAVO_FLOATS(vrndnq_f32(a.v[i])); }
OCTAVO_INLINE Floats times_power_of_two(Floats a, Floats whole) {
  OCTAVO_FLOATS(a.v[i] * vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(whole.v[i]) + 127, 23)));
}
OCTAVO_INLINE bool any_less(Floats a, Floats b) {
  auto less = [&](int i) { return vcltq_f32(a.v[i], b.v[i]); };
  return vmaxvq_u32(less(0) | less(1) | less(2) | less(3));
}

template <int Distance>
OCTAVO_INLINE Floats exchange(Floats a) {
  OCTAVO_FLOATS(Distance == 1 ? vrev64q_f32(a.v[i])
                : Distance == 2 ? vextq_f32(a.v[i], a.v[i], 2)
                                : a.v[i ^ Distance / 4]);
}

OCTAVO_INLINE float first_lane(Floats a) { return a.v[0][0]; }
OCTAVO_INLINE float sum(Floats a) {
  const float32x4_t four = (a.v[0] + a.v[2]) + (a.v[1] + a.v[3]);
  return (four[0] + four[2]) + (four[1] + four[3]);
}
OCTAVO_INLINE float largest(Floats a) {
  return vmaxvq_f32(vmaxq_f32(vmaxq_f32(a.v[0], a.v[2]), vmaxq_f32(a.v[1], a.v[3])));
}

// Both of the dot product's operands are signed, so a weight loses its offset as it is loaded.
OCTAVO_INLINE Words load_weights(const uint8_t* p) {
  OCTAVO_WORDS(vreinterpretq_s32_u8(vld1q_u8(p + 16 * i) ^ 128));
}
template <bool High>
OCTAVO_INLINE Words load_nibbles(const uint8_t* p) {
  OCTAVO_WORDS(vreinterpretq_s32_u8((High ? vld1q_u8(p + 16 * i) >> 4 : vld1q_u8(p + 16 * i) & 15) - 8));
}
template <Format>
OCTAVO_INLINE int32_t correction(int32_t, int32_t) { return 0; }

OCTAVO_INLINE Words splat_words(int32_t word) { OCTAVO_WORDS(vdupq_n_s32(word)); }
OCTAVO_INLINE Words starting_sums(int32_t) { return splat_words(0); }
OCTAVO_INLINE Words add_products(Words sums, Words weights, Words x) {
  OCTAVO_WORDS(vdotq_s32(sums.v[i], vreinterpretq_s8_s32(weights.v[i]), vreinterpretq_s8_s32(x.v[i])));
}
OCTAVO_INLINE Floats to_floats(Words sums) { OCTAVO_FLOATS(vcvtq_f32_s32(sums.v[i])); }

#include "tile.h"
#include "algorithms.h"

}  // namespace octavo::neon
OCTAVO_END_TARGET
#endif
