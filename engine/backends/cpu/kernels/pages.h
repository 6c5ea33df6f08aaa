// Writing keys and values into pages. Keys are transposed within a page, so that one vector holds
// one channel of all 16 tokens and a page's scores need no sum across lanes.

// Rotary positions: channel i turns together with channel i + size / 2.
inline const float* rotate(const float* head, const float* rotation, int64_t size, float* to) {
  if (!rotation) return head;
  const int64_t half = size / 2;
  for (int64_t i = 0; i < half; i += kLanes) {
    const int64_t left = half - i;
    Floats a = load(head + i, left), b = load(head + half + i, left);
    Floats cos = load(rotation + i, left), sin = load(rotation + half + i, left);
    store(to + i, a * cos - b * sin, left);
    store(to + half + i, b * cos + a * sin, left);
  }
  return to;
}

inline const float* rotation_of(const Projected& projected, int64_t token, int64_t size) {
  return projected.rotation ? projected.rotation + token * size : nullptr;
}

// Its key lies as many heads earlier as the cache has.
inline const float* value_of(const Projected& projected, const Cache& cache, int64_t token, int64_t head) {
  return projected.data + (token + 1) * projected.width - (cache.heads - head) * cache.head_size;
}

template <typename T>
constexpr float kLargest = std::is_same_v<T, Half> ? 65504 : std::numeric_limits<float>::max();

// Stores one head of one token at `place` in a page. Clamping keeps pages finite, which a
// query relies on when it gives weight 0 to a value that only its tile's other queries see.
template <typename T>
void write_head(const Projected& projected, const Cache& cache, int64_t token, int64_t head,
                int64_t place, T* keys, T* values, float* rotated) {
  const int64_t size = cache.head_size;
  const float* value = value_of(projected, cache, token, head);
  const float* key =
      rotate(value - cache.heads * size, rotation_of(projected, token, size), size, rotated);
  for (int64_t d = 0; d < size; d += kLanes) {
    store(values + place * size + d, clamp(load(value + d, size - d), kLargest<T>), size - d);
    T channels[kLanes];
    store(channels, clamp(load(key + d, size - d), kLargest<T>));
    const int count = std::min<int64_t>(kLanes, size - d);
    for (int i = 0; i < count; ++i) keys[(d + i) * kPageSize + place] = channels[i];
  }
}

// The same for `count` tokens from the start of a page, whose other keys become zeros.
template <typename T>
void write_page(const Projected& projected, const Cache& cache, int64_t first, int count, int64_t head,
                T* keys, T* values, float* rotated) {
  const int64_t size = cache.head_size;
  const float* rows[kPageSize];
  for (int t = 0; t < count; ++t) {
    const float* value = value_of(projected, cache, first + t, head);
    rows[t] = rotate(value - cache.heads * size, rotation_of(projected, first + t, size), size, rotated + t * size);
    for (int64_t d = 0; d < size; d += kLanes)
      store(values + t * size + d, clamp(load(value + d, size - d), kLargest<T>), size - d);
  }
  for (int64_t d = 0; d < size; d += kLanes) {
    Floats block[kPageSize];
    OCTAVO_UNROLL for (int t = 0; t < kPageSize; ++t)
      block[t] = t < count ? clamp(load(rows[t] + d, size - d), kLargest<T>) : splat(0);
    transpose(block);
    OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i)
      if (d + i < size) store(keys + (d + i) * kPageSize, block[i]);
  }
}

// Whether the 16 slots are one page's, in order.
inline bool is_whole_page(const int32_t* slots) {
  for (int i = 0; i < kPageSize; ++i)
    if (slots[i] != slots[0] / kPageSize * kPageSize + i) return false;
  return true;
}

template <typename T>
void write_tokens(const WriteProblem& p, int64_t begin, int64_t end) {
  thread_local std::vector<char> memory;
  const Cache& cache = p.cache;
  float* rotated = scratch<float>(memory, kPageSize * cache.head_size);
  const int64_t head_stride = cache.head_size * kPageSize;
  T *keys = static_cast<T*>(cache.keys), *values = static_cast<T*>(cache.values);
  for (int64_t token = begin; token < end; ++token) {
    const int64_t page = p.slots[token] / kPageSize, place = p.slots[token] % kPageSize;
    if (token + kPageSize <= end && is_whole_page(p.slots + token)) {
      for (int64_t head = 0, at = page * cache.heads * head_stride; head < cache.heads; ++head, at += head_stride)
        write_page(p.projected, cache, token, kPageSize, head, keys + at, values + at, rotated);
      token += kPageSize - 1;
      continue;
    }
    const int64_t next_page = token + 1 < end ? p.slots[token + 1] / kPageSize : page;
    for (int64_t head = 0; head < cache.heads; ++head) {
      // One token's keys touch every cache line of their page.
      for (int64_t i = 0; next_page != page && i < head_stride; i += kCacheLine / sizeof(T))
        __builtin_prefetch(keys + (next_page * cache.heads + head) * head_stride + i, 1);
      const int64_t at = (page * cache.heads + head) * head_stride;
      write_head(p.projected, cache, token, head, place, keys + at, values + at, rotated);
    }
  }
}

inline void write_cache(const WriteProblem& p, const Call& call) {
  // A task has some 8 tokens, and more where that keeps a page's tokens together.
  std::vector<int64_t> starts{0};
  for (int64_t token = 1; token < p.projected.tokens; ++token)
    if (token - starts.back() >= 8 && p.slots[token] / kPageSize != p.slots[token - 1] / kPageSize)
      starts.push_back(token);
  starts.push_back(p.projected.tokens);
  call.parallel(starts.size() - 1, [&](int64_t task) {
    const int64_t begin = starts[task], end = starts[task + 1];
    p.cache.half ? write_tokens<Half>(p, begin, end) : write_tokens<float>(p, begin, end);
  });
}
