// Choosing a token from a row of logits: biases, penalties and bans, the best few, and exact sampling.
// Scratch rows are padded to whole vectors with -infinity.

inline float log_sum_exp(const float* logits, int64_t size) {
  Floats peaks = splat(-kInfinity), total = splat(0);
  for (int64_t i = 0; i < size; i += kLanes) peaks = max(load(logits + i, size - i, -kInfinity), peaks);
  const float peak = largest(peaks);
  for (int64_t i = 0; i < size; i += kLanes)
    total = total + exp(load(logits + i, size - i, -kInfinity) - splat(peak));
  return peak + float(std::log(double(sum(total))));
}

inline RowTokens of_row(RowTokens list, int64_t row) {
  return {std::partition_point(list.begin, list.end, [&](RowToken at) { return at.row < row; }),
          std::partition_point(list.begin, list.end, [&](RowToken at) { return at.row <= row; })};
}

inline void score_row(const SelectProblem& p, int64_t row, float shift, float penalty, float* scores) {
  const float* logits = p.logits + row * p.vocabulary;
  const uint8_t* allowed = p.allowed + row * p.allowed_stride;
  for (int64_t i = 0; i < p.vocabulary; i += kLanes) {
    const int64_t left = p.vocabulary - i;
    Floats score = load(logits + i, left) - splat(shift);
    store(scores + i, if_less(splat(0), load(allowed + i, left), score, splat(-kInfinity)));
  }
  const RowTokens biased = of_row(p.biased, row), penalized = of_row(p.penalized, row), banned = of_row(p.banned, row);
  for (auto at = biased.begin; at < biased.end; ++at) scores[at->token] += p.biases[at - p.biased.begin].before;
  // All are read before any is written, so a token that is listed again changes nothing.
  thread_local std::vector<char> memory;
  const int64_t count = penalized.end - penalized.begin;
  float* plain = scratch<float>(memory, count);
  for (int64_t i = 0; i < count; ++i) plain[i] = scores[penalized.begin[i].token];
  for (int64_t i = 0; i < count; ++i)
    scores[penalized.begin[i].token] = plain[i] < 0 ? plain[i] * penalty : plain[i] / penalty;
  for (auto at = biased.begin; at < biased.end; ++at) scores[at->token] += p.biases[at - p.biased.begin].after;
  for (auto at = banned.begin; at < banned.end; ++at) scores[at->token] = -kInfinity;
}

// Fills `best` with the `count` highest scorers in order; the lower id wins a tie.
inline void find_best(const float* scores, int64_t size, int64_t count, int32_t* best) {
  auto insert = [&](int64_t token, int64_t place) {
    for (; place > 0 && scores[best[place - 1]] < scores[token]; --place) best[place] = best[place - 1];
    best[place] = token;
  };
  for (int64_t token = 0; token < count; ++token) insert(token, token);
  float worst = scores[best[count - 1]];
  for (int64_t i = 0; i < size; i += kLanes) {
    if (!any_less(splat(worst), load(scores + i))) continue;
    for (int64_t token = std::max(i, count); token < i + kLanes; ++token)
      if (worst < scores[token]) {
        insert(token, count - 1);
        worst = scores[best[count - 1]];
      }
  }
}

// Some of a row's vectors, in their order. Without weights, each token weighs 1.
struct Candidates {
  const float *scores, *weights;
  int64_t size;
};

// The total weight of the tokens that score at least `cutoff`.
inline float mass_from(Candidates all, float cutoff) {
  Floats total = splat(0);
  for (int64_t i = 0; i < all.size; i += kLanes)
    total = total + if_less(load(all.scores + i), splat(cutoff), splat(0),
                            all.weights ? load(all.weights + i) : splat(1));
  return sum(total);
}

// Leaves out the vectors that are wholly under `floor`. To a mass from there up, they add only zeros.
inline Candidates reaching(Candidates all, float floor, float* room) {
  float* weights = all.weights ? room + divide_up(all.size, kLanes) * kLanes : nullptr;
  const Floats below = splat(std::nextafter(floor, -kInfinity));
  int64_t size = 0;
  for (int64_t i = 0; i < all.size; i += kLanes) {
    const Floats scores = load(all.scores + i);
    store(room + size, scores);
    if (weights) store(weights + size, load(all.weights + i));
    size += any_less(below, scores) ? kLanes : 0;
  }
  return {room, weights, size};
}

// The highest cutoff that keeps `mass`. Floats are ordered as their bits are, so building the
// cutoff bit by bit finds it exactly, with no sort. That is 32 passes, so a floor is guessed first.
inline float cutoff_keeping(Candidates all, float mass, float best, float temperature, float* room) {
  auto from_rank = [](uint32_t rank) {
    const uint32_t bits = rank >> 31 ? rank ^ 1u << 31 : ~rank;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return std::isnan(value) ? std::copysign(kInfinity, value) : value;
  };
  for (float depth : {4, 7, 11}) {
    const float floor = best - depth * temperature;
    if (!std::isfinite(floor) || !(mass_from(all, floor) >= mass)) continue;
    all = reaching(all, floor, room);
    break;
  }
  uint32_t rank = 0;
  for (uint32_t bit = 1u << 31; bit; bit >>= 1)
    if (mass_from(all, from_rank(rank | bit)) >= mass) rank |= bit;
  return from_rank(rank);
}

// Inverts the distribution function, in vocabulary order, of what top-k, top-p and min-p keep.
inline int32_t sample(const RowSettings& settings, const float* scores, int64_t size, int32_t best,
                      float* weights, float* room) {
  if (!std::isfinite(scores[best])) return best;
  for (int64_t i = 0; i < size; i += kLanes)
    store(weights + i, exp((load(scores + i) - splat(scores[best])) / splat(settings.temperature)));
  float cutoff = -kInfinity;
  if (settings.top_k >= 1) cutoff = cutoff_keeping({scores, nullptr, size}, settings.top_k, scores[best], 1, room);
  if (settings.top_p < 1) {
    const Candidates all{scores, weights, size};
    const float mass = settings.top_p * mass_from(all, cutoff);
    const float of_mass = cutoff_keeping(all, mass, scores[best], settings.temperature, room);
    cutoff = std::max(cutoff, std::min(of_mass, scores[best]));
  }
  double total = 0;
  for (int64_t i = 0; i < size; i += kLanes) {
    Floats kept = if_less(load(scores + i), splat(cutoff), splat(0), load(weights + i));
    kept = if_less(kept, splat(settings.min_p), splat(0), kept);  // the best token weighs 1
    store(weights + i, kept);
    total += sum(kept);
  }
  double left = settings.uniform * total;
  int64_t i = 0;
  for (; i + kLanes < size && left >= sum(load(weights + i)); i += kLanes) left -= sum(load(weights + i));
  int32_t token = best;  // rounding may leave a little over: the last kept token then takes it
  for (const int64_t end = std::min(size, i + kLanes); i < end && left >= 0; ++i)
    if (weights[i] > 0) {
      token = i;
      left -= weights[i];
    }
  return token;
}

inline void select(const SelectProblem& p, const Call& call) {
  call.parallel(p.rows, [&](int64_t row) {
    thread_local std::vector<char> memory;
    const int64_t size = p.vocabulary, padded = divide_up(size, kLanes) * kLanes;
    const RowSettings settings = p.settings_of(row);
    float* scores = scratch<float>(memory, (settings.temperature > 0 ? 4 : 1) * padded);
    const float* logits = p.logits + row * size;
    const float normalizer = log_sum_exp(logits, size);
    score_row(p, row, settings.normalize ? normalizer : 0, settings.penalty, scores);

    const int64_t at = row * (1 + p.candidates);
    int32_t* tokens = p.tokens + at;
    find_best(scores, size, p.candidates, tokens + 1);
    tokens[0] = tokens[1];
    if (settings.given >= 0)
      tokens[0] = int32_t(settings.given);
    else if (settings.temperature > 0)
      tokens[0] = sample(settings, scores, size, tokens[1], scores + padded, scores + 2 * padded);
    const float again = settings.normalize > 1 ? log_sum_exp(scores, size) : 0;
    for (int64_t i = 0; i <= p.candidates; ++i) {
      p.scores[at + i] = scores[tokens[i]] - again;
      p.logprobs[at + i] = logits[tokens[i]] - normalizer;
    }
  });
}
