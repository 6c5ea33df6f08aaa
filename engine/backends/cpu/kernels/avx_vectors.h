// The vector types in registers of 256 bits, which AVX2 and AVX-VNNI share.

struct Floats {
  __m256 low, high;
};

OCTAVO_INLINE __m128i load_bytes(const void* p) { return _mm_loadu_si128((const __m128i*)p); }

OCTAVO_INLINE Floats splat(float x) { return {_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
OCTAVO_INLINE Floats load(const float* p) { return {_mm256_loadu_ps(p), _mm256_loadu_ps(p + 8)}; }
OCTAVO_INLINE Floats load(const Half* p) {
  return {_mm256_cvtph_ps(load_bytes(p)), _mm256_cvtph_ps(load_bytes(p + 8))};
}
OCTAVO_INLINE Floats load(const uint8_t* p) {
  __m128i bytes = load_bytes(p);
  return {_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)),
          _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8)))};
}
OCTAVO_INLINE void store(float* p, Floats a) {
  _mm256_storeu_ps(p, a.low);
  _mm256_storeu_ps(p + 8, a.high);
}
OCTAVO_INLINE void store(Half* p, Floats a) {
  _mm_storeu_si128((__m128i*)p, _mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT));
  _mm_storeu_si128((__m128i*)(p + 8), _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
}
OCTAVO_INLINE void store(int8_t* p, Floats whole) {
  __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(whole.low), _mm256_cvtps_epi32(whole.high));
  words = _mm256_permute4x64_epi64(words, 0b11011000);  // packing interleaves the halves
  _mm_storeu_si128((__m128i*)p, _mm_packs_epi16(_mm256_castsi256_si128(words),
                                                _mm256_extracti128_si256(words, 1)));
}

OCTAVO_INLINE Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
OCTAVO_INLINE Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
OCTAVO_INLINE Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
OCTAVO_INLINE Floats operator/(Floats a, Floats b) { return {a.low / b.low, a.high / b.high}; }
OCTAVO_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
OCTAVO_INLINE Floats max(Floats a, Floats b) {
  return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
}
OCTAVO_INLINE Floats min(Floats a, Floats b) {
  return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)};
}
OCTAVO_INLINE Floats abs(Floats a) {
  return {_mm256_andnot_ps(_mm256_set1_ps(-0.f), a.low), _mm256_andnot_ps(_mm256_set1_ps(-0.f), a.high)};
}
OCTAVO_INLINE Floats round(Floats a) { return {_mm256_round_ps(a.low, 0), _mm256_round_ps(a.high, 0)}; }

OCTAVO_INLINE __m256 power_of_two(__m256 whole) {
  __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(whole), _mm256_set1_epi32(127));
  return _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}
OCTAVO_INLINE Floats times_power_of_two(Floats a, Floats whole) {
  return a * Floats{power_of_two(whole.low), power_of_two(whole.high)};
}

OCTAVO_INLINE __m256 less(__m256 a, __m256 b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
OCTAVO_INLINE Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
  return {_mm256_blendv_ps(otherwise.low, then.low, less(a.low, b.low)),
          _mm256_blendv_ps(otherwise.high, then.high, less(a.high, b.high))};
}
OCTAVO_INLINE bool any_less(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_or_ps(less(a.low, b.low), less(a.high, b.high)));
}

OCTAVO_INLINE float sum(Floats a) {
  __m256 eight = a.low + a.high;
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return two[0] + two[1];
}
OCTAVO_INLINE float largest(Floats a) {
  __m256 eight = _mm256_max_ps(a.low, a.high);
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return two[0] > two[1] ? two[0] : two[1];
}
OCTAVO_INLINE float first_lane(Floats a) { return a.low[0]; }

template <int Distance>
OCTAVO_INLINE Floats exchange(Floats a) {
  constexpr int kOrder = Distance == 1 ? 0b10110001 : 0b01001110;
  if constexpr (Distance < 4) return {_mm256_permute_ps(a.low, kOrder), _mm256_permute_ps(a.high, kOrder)};
  if constexpr (Distance == 8) return {a.high, a.low};
  return {_mm256_permute2f128_ps(a.low, a.low, 1), _mm256_permute2f128_ps(a.high, a.high, 1)};
}

struct Words {
  __m256i low, high;
};

OCTAVO_INLINE __m256i load_vector(const void* p) { return _mm256_loadu_si256((const __m256i*)p); }

OCTAVO_INLINE Words splat_words(int32_t word) { return {_mm256_set1_epi32(word), _mm256_set1_epi32(word)}; }
OCTAVO_INLINE Words starting_sums(int32_t correction) { return splat_words(correction); }
OCTAVO_INLINE Words load_weights(const uint8_t* p) { return {load_vector(p), load_vector(p + 32)}; }
template <bool High>
OCTAVO_INLINE Words load_nibbles(const uint8_t* p) {
  Words both = load_weights(p);
  if constexpr (High) both = {_mm256_srli_epi16(both.low, 4), _mm256_srli_epi16(both.high, 4)};
  return {both.low & _mm256_set1_epi8(15), both.high & _mm256_set1_epi8(15)};
}
