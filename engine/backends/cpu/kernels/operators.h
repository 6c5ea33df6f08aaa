// The operators: each checks its inputs and hands a problem to a kernel. What they compute is
// defined by their function bodies in export/operators/. A released operator never changes.
#pragma once

#include "problems.h"

namespace octavo {

struct Signature {
  const char* name;
  std::vector<ort::Type> required, optional, outputs;
};

constexpr ort::Type kFloat = ort::Type::kFloat, kBytes = ort::Type::kUint8;
constexpr ort::Type kHalf = ort::Type::kHalf, kIndex = ort::Type::kInt32;

class Normalize {
 public:
  static Signature signature() { return {"NormV1", {kFloat, kFloat}, {kFloat}, {kFloat}}; }

  explicit Normalize(const Attributes& attributes) {
    fixed_.norm = attributes.choice<Norm>("norm", {"none", "rms", "layer"});
    fixed_.epsilon = attributes.real("epsilon");
  }

  void run(const Call& call, const Kernels& kernels) const {
    NormProblem p = fixed_;
    const Tensor x = call.input(0, "x", {kAnySize, kAnySize});
    p.x = x.as<float>();
    p.rows = x.shape[0];
    p.width = x.shape[1];
    p.gain = call.input(1, "gain", {p.width}).as<float>();
    p.shift = call.input(2, "shift", {p.width}).as<float>();
    p.y = call.output<float>(0, {p.rows, p.width});
    kernels.norm(p, call);
  }

 private:
  NormProblem fixed_{};
};

template <int kVersion>
class Linear {
 public:
  static Signature signature() {
    if (kVersion == 1) return {"LinearV1", {kFloat, kBytes, kFloat}, {kFloat, kFloat, kFloat, kFloat}, {kFloat}};
    return {"LinearV2", {kFloat, kBytes, kFloat}, {kFloat, kFloat, kFloat, kFloat, kHalf}, {kFloat}};
  }

  explicit Linear(const Attributes& attributes) {
    fixed_.rotates = kVersion > 1;
    fixed_.format = kVersion > 1 && attributes.integer("bounded", 0) ? Format::kBounded : Format::kFullRange;
    fixed_.norm = attributes.choice<Norm>("norm", {"none", "rms", "layer"});
    fixed_.epsilon = attributes.real("epsilon");
    fixed_.activation =
        attributes.choice<Activation>("activation", {"none", "relu", "gelu", "gelu_tanh", "silu"});
    fixed_.gated = attributes.integer("gated", 0);
    fixed_.inputs = attributes.integer("inputs", 1);
    fixed_.outputs = attributes.integer("outputs", 1);
    fixed_.groups = divide_up(fixed_.inputs, kGroup);
    fixed_.panels = divide_up(fixed_.outputs, fixed_.gated ? kPanel / 2 : kPanel);
  }

  void run(const Call& call, const Kernels& kernels) const {
    LinearProblem p = fixed_;
    const Tensor x = call.input(0, "x", {kAnySize, p.inputs});
    p.x = x.as<float>();
    p.rows = x.shape[0];
    p.group_scales = call.input(7, "group_scales", {p.panels, p.groups, kPanel}).as<Half>();
    if (p.group_scales) {
      require(p.format != Format::kBounded, "weights of four bits need no bounds");
      p.format = Format::kInt4;
    }
    const int64_t words = p.groups * group_bytes(p.format) / kPanel / 4;
    p.weight = call.input(1, "weight", {p.panels, words, kPanel, 4}).as<uint8_t>();
    p.scales = call.input(2, "scales", {p.panels * kPanel}).as<float>();
    p.gain = call.input(3, "gain", {p.inputs}).as<float>();
    p.shift = call.input(4, "shift", {p.inputs}).as<float>();
    p.bias = call.input(5, "bias", {p.panels * kPanel}).as<float>();
    p.residual = call.input(6, "residual", {p.rows, p.outputs}).as<float>();
    p.y = call.output<float>(0, {p.rows, p.outputs});
    kernels.linear(p, call);
  }

 private:
  LinearProblem fixed_{};
};

// An operator on a layer's pages. The cache is inputs 0 and 1 of those that take one.
class HeadOperator {
 public:
  explicit HeadOperator(const Attributes& attributes)
      : kv_heads_(attributes.integer("kv_heads", 1)), head_size_(attributes.integer("head_size", 1)) {}

 protected:
  Cache read_cache(const Call& call) const {
    const Tensor keys = call.input(0, "keys", {kAnySize, kv_heads_, head_size_, kPageSize});
    const Tensor values = call.input(1, "values", {keys.shape[0], kv_heads_, kPageSize, head_size_});
    return {keys.data, values.data, keys.type == kHalf, keys.shape[0], kv_heads_, head_size_};
  }

  Cache cache_in_place(const Call& call) const {
    const Cache cache = read_cache(call);
    void* keys = call.output<void>(0, {cache.pages, kv_heads_, head_size_, kPageSize});
    void* values = call.output<void>(1, {cache.pages, kv_heads_, kPageSize, head_size_});
    require(keys == cache.keys && values == cache.values,
            "the cache is written in place: bind its outputs to its inputs' buffers");
    return cache;
  }

  Projected read_projected(const Call& call, size_t index, size_t rotation_index, int64_t heads) const {
    const Tensor projected = call.input(index, "projected", {kAnySize, kAnySize});
    const int64_t tokens = projected.shape[0], width = projected.shape[1];
    require(width >= heads * head_size_, "projected is too narrow for its heads");
    const Tensor rotation = call.input(rotation_index, "rotation", {tokens, head_size_});
    require(!rotation.shape || head_size_ % 2 == 0, "rotation needs an even head size");
    return {projected.as<float>(), rotation.as<float>(), tokens, width};
  }

  int64_t kv_heads_, head_size_;
};

template <ort::Type kPages>
struct WriteCache : HeadOperator {
  using HeadOperator::HeadOperator;

  static Signature signature() {
    return {"WriteCacheV1", {kPages, kPages, kFloat, kIndex}, {kFloat}, {kPages, kPages}};
  }

  void run(const Call& call, const Kernels& kernels) const {
    WriteProblem p{read_projected(call, 2, 4, 2 * kv_heads_), cache_in_place(call), nullptr};
    p.slots = call.input(3, "slots", {p.projected.tokens}).as<int32_t>();
    for (int64_t i = 0; i < p.projected.tokens; ++i)
      require(p.slots[i] >= 0 && p.slots[i] < p.cache.pages * kPageSize, "a slot is outside the cache");
    kernels.write_cache(p, call);
  }
};

template <ort::Type kPages>
struct CopyPages : HeadOperator {
  using HeadOperator::HeadOperator;

  static Signature signature() {
    return {"CopyPagesV1", {kPages, kPages, kIndex}, {}, {kPages, kPages}};
  }

  struct Copy {
    int32_t from, to, filled;
  };

  void run(const Call& call, const Kernels&) const {
    const Cache cache = cache_in_place(call);
    const Tensor list = call.input(2, "copies", {kAnySize, 3});
    const Copy* copies = list.as<Copy>();
    for (const Copy* copy = copies; copy < copies + list.shape[0]; ++copy) {
      require(std::min(copy->from, copy->to) >= 0 && std::max(copy->from, copy->to) < cache.pages,
              "a page is outside the cache");
      require(copy->from != copy->to, "a page is copied onto itself");
      require(copy->filled >= 0 && copy->filled <= kPageSize, "a copy is larger than a page");
    }
    call.parallel(list.shape[0], [&](int64_t i) {
      cache.half ? copy_page<Half>(cache, copies[i]) : copy_page<float>(cache, copies[i]);
    });
  }

  // Keys are transposed, so every cache line of theirs holds filled slots: they are copied whole.
  template <typename T>
  static void copy_page(const Cache& cache, Copy copy) {
    const int64_t head = cache.head_size * kPageSize, page = cache.heads * head;
    T *keys = static_cast<T*>(cache.keys), *values = static_cast<T*>(cache.values);
    std::copy_n(keys + copy.from * page, page, keys + copy.to * page);
    for (int64_t at = 0; at < page; at += head)
      std::copy_n(values + copy.from * page + at, copy.filled * cache.head_size,
                  values + copy.to * page + at);
  }
};

class AttentionOperator : public HeadOperator {
 public:
  explicit AttentionOperator(const Attributes& attributes) : HeadOperator(attributes) {
    fixed_.heads = attributes.integer("heads", 1);
    fixed_.scale = attributes.real("scale");
    require(fixed_.heads % kv_heads_ == 0, "heads must be a multiple of kv_heads");
  }

 protected:
  void read_reach(const Attributes& attributes) {
    fixed_.causal = attributes.integer("causal", 0);
    fixed_.window = attributes.integer("window", 0);
  }

  // Reads the offsets and the bias, and makes the output.
  AttentionProblem pose(const Call& call, Projected projected, size_t offsets_index,
                        size_t bias_index) const {
    AttentionProblem p = fixed_;
    p.projected = projected;
    const Tensor offsets = call.input(offsets_index, "offsets", {kAnySize});
    p.offsets = offsets.as<int32_t>();
    p.sequences = offsets.shape[0] - 1;
    require(p.sequences >= 0 && p.offsets[0] == 0 && p.offsets[p.sequences] == projected.tokens &&
                std::is_sorted(p.offsets, p.offsets + p.sequences + 1),
            "offsets must rise from 0 to the number of tokens");
    const Tensor bias = call.input(bias_index, "bias", {p.heads, kAnySize});
    if (bias.shape) {
      require(bias.shape[1] % 2 == 1, "bias must be centred on distance 0");
      p.bias = bias.as<float>();
      p.reach = bias.shape[1] / 2;
    }
    p.output = call.output<float>(0, {projected.tokens, p.heads * head_size_});
    return p;
  }

  AttentionProblem fixed_{};
};

template <int kVersion, ort::Type kPages>
struct PagedAttention : AttentionOperator {
  static Signature signature() {
    return {kVersion == 1 ? "PagedAttentionV1" : "PagedAttentionV2",
            {kPages, kPages, kFloat, kIndex, kIndex, kIndex}, {kFloat, kFloat}, {kFloat}};
  }

  explicit PagedAttention(const Attributes& attributes) : AttentionOperator(attributes) {
    read_reach(attributes);
    if (!fixed_.causal) fixed_.window = 0;  // its queries have no place among the keys
    if (kVersion > 1) fixed_.score_cap = attributes.real("score_cap");
  }

  void run(const Call& call, const Kernels& kernels) const {
    AttentionProblem p = pose(call, read_projected(call, 2, 6, fixed_.heads), 3, 7);
    p.cache = read_cache(call);
    p.lengths = call.input(4, "lengths", {p.sequences}).as<int32_t>();
    const Tensor table = call.input(5, "table", {p.sequences, kAnySize});
    p.table = table.as<int32_t>();
    p.table_width = table.shape[1];
    for (int64_t s = 0; s < p.sequences; ++s) {
      const int64_t queries = p.offsets[s + 1] - p.offsets[s];
      require(p.lengths[s] >= std::max<int64_t>(1, p.causal ? queries : 0), "a sequence has too few keys");
      const int64_t pages = divide_up(p.lengths[s], kPageSize);
      require(pages <= p.table_width, "a sequence is longer than its page table");
      for (const int32_t *page = p.table + s * p.table_width, *end = page + pages; page < end; ++page)
        require(*page >= 0 && *page < p.cache.pages, "a page is outside the cache");
    }
    kernels.paged_attention(p, call);
  }
};

template <int kVersion>
struct PackedAttention : AttentionOperator {
  static Signature signature() {
    return {kVersion == 1 ? "PackedAttentionV1" : "PackedAttentionV2", {kFloat, kIndex}, {kFloat, kFloat}, {kFloat}};
  }

  explicit PackedAttention(const Attributes& attributes) : AttentionOperator(attributes) {
    if (kVersion == 1) return;
    read_reach(attributes);
    fixed_.score_cap = attributes.real("score_cap");
  }

  void run(const Call& call, const Kernels& kernels) const {
    AttentionProblem p = pose(call, read_projected(call, 0, 2, fixed_.heads + 2 * kv_heads_), 1, 3);
    p.cache = {nullptr, nullptr, false, 0, kv_heads_, head_size_};
    kernels.packed_attention(p, call);
  }
};

template <typename Problem>
void read_logits(const Call& call, Problem& p) {
  const Tensor logits = call.input(0, "logits", {kAnySize, kAnySize});
  p.logits = logits.as<float>();
  p.rows = logits.shape[0];
  p.vocabulary = logits.shape[1];
  const Tensor allowed = call.input(1, "allowed", {kAnySize, p.vocabulary});
  require(allowed.shape[0] == 1 || allowed.shape[0] == p.rows, "allowed has the wrong shape");
  p.allowed = allowed.as<uint8_t>();
  p.allowed_stride = allowed.shape[0] == 1 ? 0 : p.vocabulary;
}

template <int kVersion>
struct Select {
  static Signature signature() {
    constexpr ort::Type kCount = ort::Type::kInt64;
    if (kVersion == 1)
      return {"SelectV1", {kFloat, kBytes, kFloat, kIndex, kIndex, kCount}, {}, {kIndex, kFloat, kFloat}};
    return {"SelectV2", {kFloat, kBytes, kFloat, kIndex, kIndex, kCount, kIndex, kFloat}, {}, {kIndex, kFloat, kFloat}};
  }

  explicit Select(const Attributes&) {}

  static RowTokens read_list(const Tensor& tensor, const SelectProblem& p) {
    const RowTokens list{tensor.as<RowToken>(), tensor.as<RowToken>() + tensor.shape[0]};
    for (const RowToken* at = list.begin; at < list.end; ++at) {
      require(at->row >= (at == list.begin ? 0 : at[-1].row) && at->row < p.rows,
              "listed rows must exist and be in order");
      require(at->token >= 0 && at->token < p.vocabulary, "a listed token is outside the vocabulary");
    }
    return list;
  }

  void run(const Call& call, const Kernels& kernels) const {
    SelectProblem p{};
    read_logits(call, p);
    p.settings_width = kVersion == 1 ? 6 : 8;
    p.settings = call.input(2, "settings", {p.rows, p.settings_width}).as<float>();
    p.penalized = read_list(call.input(3, "penalized", {kAnySize, 2}), p);
    p.banned = read_list(call.input(4, "banned", {kAnySize, 2}), p);
    p.candidates = *call.input(5, "candidates", {1}).as<int64_t>();
    require(p.candidates >= 1 && p.candidates <= p.vocabulary, "candidates is out of range");
    if (kVersion > 1) {
      p.biased = read_list(call.input(6, "biased", {kAnySize, 2}), p);
      p.biases = call.input(7, "biases", {p.biased.end - p.biased.begin, 2}).as<Bias>();
      for (int64_t row = 0; row < p.rows; ++row)
        require(p.settings_of(row).given < p.vocabulary, "a given token is outside the vocabulary");
    }
    p.tokens = call.output<int32_t>(0, {p.rows, 1 + p.candidates});
    p.scores = call.output<float>(1, {p.rows, 1 + p.candidates});
    p.logprobs = call.output<float>(2, {p.rows, 1 + p.candidates});
    kernels.select(p, call);
  }
};

struct TokenRanges {
  static Signature signature() { return {"TokenRangesV1", {kFloat, kBytes, kIndex}, {}, {kBytes}}; }

  explicit TokenRanges(const Attributes&) {}

  void run(const Call& call, const Kernels& kernels) const {
    TokenRangesProblem p{};
    read_logits(call, p);
    p.ranges = call.input(2, "ranges", {p.rows, 4}).as<TokenRange>();
    for (const TokenRange* range = p.ranges; range < p.ranges + 2 * p.rows; ++range)
      require(range->begin >= 0 && range->end <= p.vocabulary, "a range is outside the vocabulary");
    p.narrowed = call.output<uint8_t>(0, {p.rows, p.vocabulary});
    kernels.token_ranges(p, call);
  }
};

}  // namespace octavo
