// What an operator hands to a kernel. Every size and index in here has been checked.
#pragma once

// The algorithms' standard headers come in here, ahead of any target pragma: a library function
// compiled for AVX-512 could otherwise be the copy that the linker keeps for every path.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

#include "call.h"

// An older compiler, or the assembler that comes with it, lacks these instructions or their pragma.
#if defined(__x86_64__) && (defined(__clang__) ? __clang_major__ >= 12 : __GNUC__ >= 11)
#define OCTAVO_AVX_VNNI
#elif defined(__aarch64__) && (defined(__clang__) ? __clang_major__ >= 16 : __GNUC__ >= 9)
#define OCTAVO_NEON
#endif

namespace octavo {

using Half = uint16_t;

constexpr int kLanes = 16;     // floats in a vector, on every instruction set
constexpr int kPageSize = 16;  // tokens in a page, so a page's scores are one vector
constexpr int kPanel = 64;     // output channels stored together
constexpr int kGroup = 64;     // input channels that share an activation scale

constexpr int64_t divide_up(int64_t value, int64_t by) { return (value + by - 1) / by; }

enum class Norm { kNone, kRms, kLayer };
enum class Activation { kNone, kRelu, kGelu, kGeluTanh, kSilu };

struct NormProblem {
  Norm norm;
  float epsilon;
  int64_t rows, width;
  const float* x;      // [rows, width]
  const float* gain;   // [width]
  const float* shift;  // [width] or null
  float* y;            // [rows, width]
};

// How a linear layer's numbers are held. export/operators/quantization.py gives the reasons.
enum class Format {
  kFullRange,  // weights and activations use the whole of a byte
  kBounded,    // both are held to lengths at which the sums of their products fit 16 bits
  kInt4,       // full-range activations, and weights of four bits with a scale for each group
};

constexpr int weight_offset(Format format) { return format == Format::kInt4 ? 8 : 128; }
constexpr int group_bytes(Format format) { return kGroup * kPanel / (format == Format::kInt4 ? 2 : 1); }

// Some consecutive groups of one panel.
struct Weights {
  const uint8_t* values;     // [groups * 16, 64, 4], or [groups * 8, 64, 4] with two in a byte
  const Half* group_scales;  // [groups, 64], for int4
  int64_t groups;
};

struct LinearProblem {
  Format format;
  bool rotates;  // LinearV2 does
  Norm norm;
  float epsilon;
  Activation activation;
  bool gated;  // a panel is then 32 gate channels followed by the 32 that they gate
  int64_t rows, inputs, outputs, panels, groups;
  const float* x;            // [rows, inputs]
  const uint8_t* weight;     // each panel's Weights::values
  const Half* group_scales;  // [panels, groups, 64] or null
  const float* scales;       // [panels * 64]
  const float* gain;         // [inputs] or null
  const float* shift;        // [inputs] or null
  const float* bias;         // [panels * 64] or null
  const float* residual;     // [rows, outputs] or null
  float* y;                  // [rows, outputs]
};

// One row of a group of activations, quantized.
struct QuantizedGroup {
  int8_t values[kGroup];
  float scale;
  int32_t correction;  // what a tile's sums start from, which cancels the weights' offset
};

inline int32_t four_values(const int8_t* values) {
  int32_t four;
  std::memcpy(&four, values, sizeof four);
  return four;
}

struct Cache {
  void* keys;    // [pages, heads, head_size, 16]
  void* values;  // [pages, heads, 16, head_size]
  bool half;
  int64_t pages, heads, head_size;
};

// A row holds queries, keys and values side by side. Queries come first and values last, so
// either end may be left out.
struct Projected {
  const float* data;      // [tokens, width]
  const float* rotation;  // [tokens, head_size]: cosines then sines, or null
  int64_t tokens, width;
};

struct WriteProblem {
  Projected projected;
  Cache cache;
  const int32_t* slots;  // [tokens]: page * 16 + place in the page
};

struct AttentionProblem {
  Projected projected;
  Cache cache;  // for packed attention, only its heads and head_size
  int64_t heads, sequences, table_width;
  float scale;
  bool causal;
  float score_cap;         // a score becomes cap * tanh(score / cap), unless this is 0
  int64_t window;          // a query sees the keys that are fewer places away, or with 0, all
  const int32_t* offsets;  // [sequences + 1], into the tokens
  const int32_t* lengths;  // [sequences]: keys in the cache
  const int32_t* table;    // [sequences, table_width]
  const float* bias;       // [heads, 2 * reach + 1], by key minus query position, or null
  int64_t reach;
  float* output;  // [tokens, heads * head_size]
};

struct RowSettings {
  float normalize, penalty, temperature, top_k, top_p, uniform;
  float min_p = 0, given = -1;  // SelectV1 lacks these
};

struct Bias {
  float before, after;  // the repetition penalty
};

struct RowToken {
  int32_t row, token;
};

struct RowTokens {
  const RowToken *begin, *end;  // ordered by row
};

struct SelectProblem {
  int64_t rows, vocabulary, candidates;
  const float* logits;     // [rows, vocabulary]
  const uint8_t* allowed;  // [rows or 1, vocabulary]
  int64_t allowed_stride;
  const float* settings;  // [rows, settings_width]: the first fields of RowSettings
  int64_t settings_width;
  RowTokens penalized, banned, biased;
  const Bias* biases;  // for each of the biased
  int32_t* tokens;  // [rows, 1 + candidates]: the choice, then the best in order
  float* scores;
  float* logprobs;

  RowSettings settings_of(int64_t row) const {
    RowSettings own{};
    std::memcpy(static_cast<void*>(&own), settings + row * settings_width, settings_width * sizeof(float));
    return own;
  }
};

struct TokenRange {
  int32_t begin, end;
};

struct TokenRangesProblem {
  int64_t rows, vocabulary;
  const float* logits;     // [rows, vocabulary]
  const uint8_t* allowed;  // [rows or 1, vocabulary]
  int64_t allowed_stride;
  const TokenRange* ranges;  // [rows, 2]. One that does not end after its beginning is empty.
  uint8_t* narrowed;         // [rows, vocabulary]
};

struct Kernels {
  void (*linear)(const LinearProblem&, const Call&);
  void (*norm)(const NormProblem&, const Call&);
  void (*write_cache)(const WriteProblem&, const Call&);
  void (*paged_attention)(const AttentionProblem&, const Call&);
  void (*packed_attention)(const AttentionProblem&, const Call&);
  void (*select)(const SelectProblem&, const Call&);
  void (*token_ranges)(const TokenRangesProblem&, const Call&);
  int tile_rows;  // that `linear` multiplies together
};

namespace avx512 { extern const Kernels kKernels; }
namespace avx_vnni { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
namespace portable { extern const Kernels kKernels; }

}  // namespace octavo

#define OCTAVO_INLINE inline __attribute__((always_inline))
#define OCTAVO_PRAGMA(text) _Pragma(#text)
#define OCTAVO_UNROLL OCTAVO_PRAGMA(GCC unroll 16)
#ifdef __clang__
#define OCTAVO_BEGIN_TARGET(features) \
  OCTAVO_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define OCTAVO_END_TARGET OCTAVO_PRAGMA(clang attribute pop)
#else
#define OCTAVO_BEGIN_TARGET(features) \
  OCTAVO_PRAGMA(GCC push_options) OCTAVO_PRAGMA(GCC target(features))
#define OCTAVO_END_TARGET OCTAVO_PRAGMA(GCC pop_options)
#endif
