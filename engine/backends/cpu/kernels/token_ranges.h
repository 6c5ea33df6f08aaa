// Narrows each row's allowed tokens to two ranges, or to the second alone where that is likelier
// as a whole than the first's best token.

// Calls body(logits) for each vector of the range, with -infinity for what is not allowed.
template <typename Body>
OCTAVO_INLINE void over_range(const float* logits, const uint8_t* allowed, TokenRange range, Body body) {
  for (int64_t i = range.begin; i < range.end; i += kLanes)
    body(if_less(splat(0), load(allowed + i, range.end - i), load(logits + i, range.end - i), splat(-kInfinity)));
}

inline void token_ranges(const TokenRangesProblem& p, const Call& call) {
  call.parallel(p.rows, [&](int64_t row) {
    const float* logits = p.logits + row * p.vocabulary;
    const uint8_t* allowed = p.allowed + row * p.allowed_stride;
    const TokenRange first = p.ranges[2 * row], second = p.ranges[2 * row + 1];
    Floats peaks = splat(-1e38f), total = splat(0);
    over_range(logits, allowed, first, [&](Floats each) { peaks = max(each, peaks); });
    const Floats best = splat(largest(peaks));
    over_range(logits, allowed, second, [&](Floats each) { total = total + exp(min(each - best, splat(1))); });

    uint8_t* narrowed = p.narrowed + row * p.vocabulary;
    std::memset(narrowed, 0, p.vocabulary);
    for (const TokenRange kept : {sum(total) > 1 ? TokenRange{} : first, second})
      for (int64_t token = kept.begin; token < kept.end; ++token) narrowed[token] = allowed[token] != 0;
  });
}
