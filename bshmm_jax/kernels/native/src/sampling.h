// Random paths: of a Markov chain, and among the best paths of a chain with evidence.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "binary_viterbi.h"

namespace bshmm {

using Word = std::uint32_t;

using Long = std::uint64_t;
using Longs = Vector<Long>;

// The product of each number's low word and a constant. GCC does not find the instruction itself.
inline Long widened_product(Long x, Word factor) { return Long{static_cast<Word>(x)} * factor; }
inline Longs widened_product(Longs x, Word factor) {
#ifdef __AVX2__
  return same_bits<Longs>(_mm256_mul_epu32(same_bits<__m256i>(x), _mm256_set1_epi64x(factor)));
#else
  return Longs{widened_product(x[0], factor), widened_product(x[1], factor)};
#endif
}

// The words at these positions of a seed's stream, by Philox4x32-10 (Salmon et al., 2011). Each
// is the low half of a number whose high half means nothing.
template <class V>
V random_words(Word key0, Word key1, V position) {
  V x0{}, x1 = position, x2{}, x3{};
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const V first = widened_product(x0, 0xD2511F53), second = widened_product(x2, 0xCD9E8D57);
    x0 = (second >> 32) ^ x1 ^ Long{key0}, x1 = second;
    x2 = (first >> 32) ^ x3 ^ Long{key1}, x3 = first;
  }
  return x0 ^ x1 ^ x2 ^ x3;
}

inline Word random_word(Word key0, Word key1, Index position) {
  return static_cast<Word>(random_words(key0, key1, static_cast<Long>(position)));
}

// The likeliest state takes the top of the unit interval, so rounding never picks a weight of 0.
template <class T>
int draw(const T* weights, Index count, Word word) {
  const Index likeliest = std::max_element(weights, weights + count) - weights;
  T total = 0, below = 0;
  for (Index k = 0; k < count; ++k) total += weights[k];
  const T point = (static_cast<T>(word) + T(0.5)) * T(0x1p-32) * total;
  for (Index k = 0; k < count; ++k) {
    if (k == likeliest || !(weights[k] > 0)) continue;
    below += weights[k];
    if (point < below) return static_cast<int>(k);
  }
  return static_cast<int>(likeliest);
}

inline void draw_flips(Call& call, bool walk) {
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const Array<Word> thresholds = Array<Word>(call.argument({kAny})).needed();
  const Array<std::int8_t> flips = Array<std::int8_t>(call.result({kAny})).needed();
  const Index length = flips.size(0), varies = thresholds.size(0) > 1;
  require(!varies || thresholds.size(0) == length, "one threshold, or one for each site");
  call.in_parallel<char>(call.rows(), 4 * call.rows() * length, [&](char, Index row) {
    constexpr Index kBlock = 256;
    const Word key0 = seeds[row][0], key1 = seeds[row][1], *threshold = thresholds[row];
    std::int8_t* out = flips[row];
    Longs words[kBlock / kLanes<Long>], position{};
    for (int lane = 0; lane < kLanes<Long>; ++lane) position[lane] = lane;
    std::int8_t parity = 0;
    for (Index start = 0; start < length; start += kBlock) {
      const Index size = std::min(kBlock, length - start);
      for (Index i = 0; i * kLanes<Long> < size; ++i, position += kLanes<Long>)
        words[i] = random_words(key0, key1, position);
      const auto* word = reinterpret_cast<const Long*>(words);
      for (Index i = 0; varies && i < size; ++i)
        out[start + i] =
            static_cast<std::int8_t>(static_cast<Word>(word[i]) < threshold[start + i]);
      for (Index i = 0; !varies && i < size; ++i)
        out[start + i] = static_cast<std::int8_t>(static_cast<Word>(word[i]) < threshold[0]);
      for (Index i = 0; walk && i < size; ++i)
        out[start + i] = parity = static_cast<std::int8_t>(parity ^ out[start + i]);
    }
  });
}

template <class T>
void draw_states(Call& call) {
  const Array<T> initial = Array<T>(call.argument({kAny})).needed();
  const Index K = initial.size(0);
  const Array<T> transition(call.argument({kAny, K, K}));
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const CodeArray paths = CodeArray(call.result({kAny})).needed();
  const Index length = paths.size(0), bonds = transition ? transition.size(0) : 0;
  require(bonds == 1 || bonds == length - 1, "one transition, or one for each bond");
  call.in_parallel<char>(call.rows(), 16 * call.rows() * length, [&](char, Index row) {
    const Word* seed = seeds[row];
    const Codes path = paths[row];
    const T *weights = initial[row], *bond = transition[row];
    for (Index site = 0; site < length; ++site) {
      const int state = draw(weights, K, random_word(seed[0], seed[1], site));
      path.set(site, state);
      if (site + 1 < length) weights = bond + ((bonds > 1 ? site : 0) * K + state) * K;
    }
  });
}

// Draws uniformly among the best paths: each tie goes by the number of best paths behind it.
template <class T, int Fixed>
class TiedPaths {
 public:
  struct Memory {
    Scratch<T> scores;
    Scratch<double> counts;
  };

  TiedPaths(const Sequence<T>& sequence, bool whole, Memory& memory)
      : sequence_(sequence),
        whole_(whole),
        scores_(memory.scores.reserve(sequence.length * states())),
        counts_(memory.counts.reserve(sequence.length * states())) {}

  // Returns whether the sequence is valid and possible.
  bool count() {
    const Index K = states();
    const T tolerance = tie_tolerance<T>(whole_);
    PerState<T, Fixed> before(K), here(K);
    PerState<double, Fixed> counts(K);
    for (Index k = 0; k < K; ++k) before[k] = sequence_.initial[k], counts[k] = 1;
    for (Index site = 0; site < sequence_.length; ++site) {
      if (!sequence_.weigh(site, K, here) || !advance(before, here, K)) return false;
      double most = 0, *ways = counts_ + site * K;
      for (Index k = 0; k < K; ++k) {
        scores_[site * K + k] = here[k];
        most = std::max(most, ways[k] = counts[k]);
      }
      for (Index k = 0; (most > 1e100 || most < 1e-100) && k < K; ++k)
        ways[k] = std::max(ways[k] / most, 1e-300);
      for (Index k = 0; site + 1 < sequence_.length && k < K; ++k) {
        const T* into = sequence_.bond(site) + k;
        T best = here[0] + into[0];
        for (Index i = 1; i < K; ++i) best = std::max(best, here[i] + into[i * K]);
        const T least = least_tied(before[k] = best, tolerance);
        counts[k] = 0;
        for (Index i = 0; i < K; ++i) counts[k] += double(here[i] + into[i * K] >= least) * ways[i];
      }
    }
    return true;
  }

  void trace_back(const Word* seed, Codes path) const {
    const Index K = states();
    PerState<T, Fixed> scores(K), odds(K);
    int state = 0;
    for (Index site = sequence_.length; site-- > 0;) {
      const bool last = site + 1 == sequence_.length;
      T best = -kInfinity<T>;
      for (Index i = 0; i < K; ++i) {
        scores[i] = scores_[site * K + i] + (last ? 0 : sequence_.bond(site)[i * K + state]);
        best = std::max(best, scores[i]);
      }
      const T least = least_tied(best, tie_tolerance<T>(whole_));
      int tied = 0;
      for (int i = 0; i < K; ++i)
        tied += scores[i] >= least, state = scores[i] >= least ? i : state;
      if (tied > 1) {
        const double* ways = counts_ + site * K;
        double total = 0;
        for (Index i = 0; i < K; ++i) total += scores[i] >= least ? ways[i] : 0;
        for (Index i = 0; i < K; ++i) odds[i] = scores[i] >= least ? T(ways[i] / total) : 0;
        state = draw(&odds[0], K, random_word(seed[0], seed[1], site));
      }
      path.set(site, state);
    }
  }

 private:
  Index states() const { return Fixed ? Fixed : sequence_.states; }

  const Sequence<T> sequence_;
  bool whole_;
  T* scores_;
  double* counts_;
};

// The same in the whole numbers of binary_viterbi.h, with the rule for ties that seeds depend on.
// On the way forward, `path` holds each site's state, or 2 where it copies the next site's.
template <class T>
bool draw_binary_path(const Sequence<T>& sequence, const Word* seed, std::int8_t* path) {
  Leads leads(sequence);
  const int flip = leads.flip;
  double zero = 1, one = 1;  // the numbers of best paths into the two states
  const auto draws_one = [&](Word word) {
    return static_cast<T>(word >> 8) * T(0x1p-24) < static_cast<T>(one / (zero + one));
  };
  bool valid = true;
  int lead = 0;
  for (Index site = 0; site < sequence.length; ++site) {
    valid &= is_code(leads.obs[site], 2) && (!leads.labels || is_code(leads.labels[site], 2));
    lead = leads.at(site);
    if (site + 1 == sequence.length) break;
    path[site] = static_cast<std::int8_t>(2 - (lead > flip) - 2 * (lead < -flip));
    if (std::abs(lead) == flip) {
      if (draws_one(random_word(seed[0], seed[1], site)) == (lead > 0))
        path[site] = static_cast<std::int8_t>(lead > 0);
      const double total = zero + one;
      zero = lead > 0 ? 1 : std::max(zero / total, 1e-300),
      one = lead > 0 ? std::max(one / total, 1e-300) : 1;
    }
    const double counts[2] = {zero, one};
    zero = counts[lead > flip], one = counts[lead >= -flip];
  }
  int state = lead != 0 ? lead > 0 : draws_one(random_word(~seed[0], ~seed[1], 0));
  path[sequence.length - 1] = static_cast<std::int8_t>(state);
  for (Index site = sequence.length - 1; site-- > 0;) {
    state = (path[site] & 1) | (state & (path[site] >> 1));
    path[site] = static_cast<std::int8_t>(state);
  }
  return valid;
}

template <class T>
void draw_best_path(Call& call, bool whole) {
  const Chain<T> chain(call);
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const CodeArray paths = CodeArray(call.result({chain.sites})).needed();
  chain.require_binary_if(whole);
  with_two_states(chain.states, [&](auto fixed) {
    using Paths = TiedPaths<T, fixed>;
    const Index cost = 8 * call.rows() * chain.sites;
    call.in_parallel<typename Paths::Memory>(call.rows(), cost, [&](auto& memory, Index row) {
      if (call.ok(row) && whole && paths.is(ffi::S8) && fits_a_byte(chain[row])) {
        call.ok(row) = draw_binary_path(chain[row], seeds[row], paths[row].narrow);
      } else if (call.ok(row)) {
        Paths best(chain[row], whole, memory);
        call.ok(row) = best.count();
        if (call.ok(row)) best.trace_back(seeds[row], paths[row]);
      }
      paths[row].clear(call.ok(row) ? chain.length(row) : 0, chain.sites);
    });
  });
}

}  // namespace bshmm
