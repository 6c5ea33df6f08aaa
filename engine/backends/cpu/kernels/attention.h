// Attention over pages. Up to six queries that read one key/value head (grouped heads,
// neighbouring tokens, a source's beams) share a pass over its pages.

constexpr int kQueryTile = 6;
constexpr int kTokensPerBlock = 4 * kQueryTile;

constexpr int vectors_per_row(int rows) { return std::clamp(kAccumulators / rows, 1, 4); }

// One key/value head of one sequence.
template <typename T>
struct HeadPages {
  const T *keys, *values;  // this head in page 0
  const int32_t* table;
  int64_t page_stride, size;

  const T* keys_in(int64_t page) const { return keys + table[page] * page_stride; }
  const T* values_in(int64_t page) const { return values + table[page] * page_stride; }

  // The next head follows in the same page, and is usually read next.
  OCTAVO_INLINE void prefetch_next_head(const T* at) const {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at) + size * kPageSize * sizeof(T)));
  }
};

struct Query {
  const float* channels;
  const float* bias;    // centred on distance 0, or null
  int64_t position;
  int64_t begin, end;   // the keys that it sees
  float* scores;        // indexed by key position
  float* output;
};

template <int Rows, int Pages, typename T>
void score_pages(const Query* queries, const HeadPages<T>& head, int64_t page) {
  Floats tile[Rows][Pages];
  const T* keys[Pages];
  OCTAVO_UNROLL for (int j = 0; j < Pages; ++j) {
    keys[j] = head.keys_in(page + j);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) tile[r][j] = splat(0);
  }
  for (int64_t d = 0; d < head.size; ++d) {
    Floats key[Pages];
    OCTAVO_UNROLL for (int j = 0; j < Pages; ++j) {
      key[j] = load(keys[j] + d * kPageSize);
      if constexpr (Rows < kQueryTile) head.prefetch_next_head(keys[j] + d * kPageSize);
    }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      Floats channel = splat(queries[r].channels[d]);
      OCTAVO_UNROLL for (int j = 0; j < Pages; ++j) tile[r][j] = fma(channel, key[j], tile[r][j]);
    }
  }
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int j = 0; j < Pages; ++j)
      store(queries[r].scores + (page + j) * kPageSize, tile[r][j]);
}

// The biases of 16 keys, the first of them `distance` after the query.
OCTAVO_INLINE Floats bias_from(const float* centre, int64_t distance, int64_t reach) {
  const int64_t last = distance + kLanes - 1;
  if (distance >= -reach && last <= reach) return load(centre + distance);
  if (last <= -reach) return splat(centre[-reach]);
  if (distance >= reach) return splat(centre[reach]);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = centre[std::clamp(distance + i, -reach, reach)];
  return load(lanes);
}

// Turns scores into weights that are not yet normalized, and returns their total. A key that only
// the tile's other queries see gets weight 0, which changes no bit of this query's result.
inline float softmax(const AttentionProblem& p, const Query& query, int64_t begin, int64_t end) {
  const Floats masked = splat(-kInfinity), lane = load(kLaneIndex);
  Floats peaks = masked;
  for (int64_t key = begin; key < end; key += kLanes) {
    Floats score = load(query.scores + key) * splat(p.scale);
    if (p.score_cap) score = tanh(score / splat(p.score_cap)) * splat(p.score_cap);
    if (query.bias) score = score + bias_from(query.bias, key - query.position, p.reach);
    if (key < query.begin) score = if_less(lane, splat(query.begin - key), masked, score);
    if (key + kLanes > query.end) score = if_less(lane, splat(query.end - key), score, masked);
    store(query.scores + key, score);
    peaks = max(score, peaks);
  }
  Floats peak = splat(largest(peaks)), total = splat(0);
  for (int64_t key = begin; key < end; key += kLanes) {
    Floats weight = exp(load(query.scores + key) - peak);
    store(query.scores + key, weight);
    total = total + weight;
  }
  return sum(total);
}

// Sums the weighted values for `Vectors` vectors of channels from `d`. `Ragged` marks a head's
// last channels where they do not fill a vector.
template <int Rows, int Vectors, bool Ragged, typename T>
void mix_values(const Query* queries, const float* totals, const HeadPages<T>& head, int64_t d,
                int64_t begin, int64_t end) {
  const int64_t lanes = Ragged ? head.size - d : kLanes;
  Floats tile[Rows][Vectors];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) tile[r][v] = splat(0);
  for (int64_t key = begin; key < end;) {
    const T* from = head.values_in(key / kPageSize) + d;
    for (const int64_t stop = std::min(end, key + kPageSize); key < stop; ++key, from += head.size) {
      Floats value[Vectors];
      OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) {
        value[v] = load(from + v * kLanes, lanes);
        if constexpr (Rows < kQueryTile) head.prefetch_next_head(from + v * kLanes);
      }
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        Floats weight = splat(queries[r].scores[key]);
        OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v) tile[r][v] = fma(weight, value[v], tile[r][v]);
      }
    }
  }
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r)
    OCTAVO_UNROLL for (int v = 0; v < Vectors; ++v)
      store(queries[r].output + d + v * kLanes, tile[r][v] * splat(1 / totals[r]), lanes);
}

template <int Rows, typename T>
void attend_tile(const AttentionProblem& p, const Query* queries, const HeadPages<T>& head) {
  constexpr int kVectors = vectors_per_row(Rows);
  const int64_t begin = queries[0].begin / kPageSize * kPageSize, end = queries[Rows - 1].end;
  const int64_t pages = divide_up(end, kPageSize);
  for (int64_t page = begin / kPageSize; page < pages; page += kVectors)
    with_constant<kVectors>(pages - page,
                            [&](auto count) { score_pages<Rows, count()>(queries, head, page); });

  float totals[Rows];
  for (int r = 0; r < Rows; ++r) totals[r] = softmax(p, queries[r], begin, end);

  const int64_t whole = head.size / kLanes;
  for (int64_t v = 0; v < whole; v += kVectors)
    with_constant<kVectors>(whole - v, [&](auto count) {
      mix_values<Rows, count(), false>(queries, totals, head, v * kLanes, begin, end);
    });
  if (head.size % kLanes) mix_values<Rows, 1, true>(queries, totals, head, whole * kLanes, begin, end);
}

// Tokens `begin` to `end` of one sequence, whose last query is at the position of its last key.
struct Block {
  int64_t sequence, begin, end, keys;
};

template <typename T>
void attend_head(const AttentionProblem& p, const Block& block, int64_t kv_head,
                 const HeadPages<T>& head) {
  thread_local std::vector<char> memory;
  const int64_t size = head.size, group = p.heads / p.cache.heads;
  const int64_t span = divide_up(block.keys, kPageSize) * kPageSize;
  float* scores = scratch<float>(memory, kQueryTile * (span + size));
  float* rotated = scores + kQueryTile * span;

  Query queries[kQueryTile];
  int count = 0;
  for (int64_t token = block.begin; token < block.end; ++token)
    for (int64_t h = kv_head * group; h < (kv_head + 1) * group; ++h) {
      Query& query = queries[count];
      query.channels = rotate(p.projected.data + token * p.projected.width + h * size,
                              rotation_of(p.projected, token, size), size, rotated + count * size);
      query.bias = p.bias ? p.bias + h * (2 * p.reach + 1) + p.reach : nullptr;
      query.position = block.keys - (p.offsets[block.sequence + 1] - token);
      query.begin = p.window ? std::max<int64_t>(0, query.position + 1 - p.window) : 0;
      query.end = p.window ? std::min(block.keys, query.position + p.window) : block.keys;
      if (p.causal) query.end = query.position + 1;
      query.scores = scores + count * span;
      query.output = p.output + (token * p.heads + h) * size;
      const bool last = token + 1 == block.end && h + 1 == (kv_head + 1) * group;
      if (++count < kQueryTile && !last) continue;
      with_constant<kQueryTile>(count, [&](auto rows) { attend_tile<rows()>(p, queries, head); });
      count = 0;
    }
}

template <typename T>
void attend_cached(const AttentionProblem& p, const Block& block, int64_t kv_head) {
  const Cache& cache = p.cache;
  const int64_t head_stride = cache.head_size * kPageSize;
  const HeadPages<T> head{static_cast<const T*>(cache.keys) + kv_head * head_stride,
                          static_cast<const T*>(cache.values) + kv_head * head_stride,
                          p.table + block.sequence * p.table_width, cache.heads * head_stride,
                          cache.head_size};
  attend_head(p, block, kv_head, head);
}

inline void paged_attention(const AttentionProblem& p, const Call& call) {
  std::vector<Block> blocks;
  for (int64_t s = 0; s < p.sequences; ++s)
    for (int64_t begin = p.offsets[s]; begin < p.offsets[s + 1]; begin += kTokensPerBlock)
      blocks.push_back({s, begin, std::min<int64_t>(begin + kTokensPerBlock, p.offsets[s + 1]),
                        p.lengths[s]});
  // With blocks enough for every thread, a task takes all heads and reads its pages in order.
  const int64_t heads_per_task = blocks.size() >= 32 ? p.cache.heads : 1;
  call.parallel(blocks.size() * p.cache.heads / heads_per_task, [&](int64_t task) {
    for (int64_t i = task * heads_per_task; i < (task + 1) * heads_per_task; ++i) {
      const Block& block = blocks[i / p.cache.heads];
      const int64_t head = i % p.cache.heads;
      p.cache.half ? attend_cached<Half>(p, block, head) : attend_cached<float>(p, block, head);
    }
  });
}

// An encoder's keys are used once, so each task lays one head of one sequence out in its own pages.
inline void packed_attention(const AttentionProblem& p, const Call& call) {
  std::vector<int32_t> table(divide_up(p.projected.tokens, kPageSize));
  for (size_t page = 0; page < table.size(); ++page) table[page] = page;
  call.parallel(p.sequences * p.cache.heads, [&](int64_t task) {
    thread_local std::vector<char> memory;
    const int64_t s = task / p.cache.heads, head = task % p.cache.heads;
    const Block block{s, p.offsets[s], p.offsets[s + 1], p.offsets[s + 1] - p.offsets[s]};
    const int64_t size = p.cache.head_size, page_stride = size * kPageSize;
    const int64_t extent = divide_up(block.keys, kPageSize) * page_stride;
    float* keys = scratch<float>(memory, 2 * extent + page_stride);
    float *values = keys + extent, *rotated = values + extent;
    for (int64_t i = 0; i < block.keys; i += kPageSize)
      write_page(p.projected, p.cache, block.begin + i, std::min<int64_t>(kPageSize, block.keys - i), head,
                 keys + i * size, values + i * size, rotated);
    // The next task reads the next head's values, keys and queries. A long text hides that wait.
    for (int64_t token = block.begin; token < std::min(block.end, block.begin + 4 * kPageSize); ++token)
      for (int64_t heads_back : {int64_t(0), p.cache.heads, p.cache.heads + p.heads})
        prefetch_floats(value_of(p.projected, p.cache, token, head), (1 - heads_back) * size, size);
    attend_head(p, block, head, HeadPages<float>{keys, values, table.data(), page_stride, size});
  });
}
