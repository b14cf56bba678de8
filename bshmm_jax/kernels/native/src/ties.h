// The best paths of a chain: how many there are, and one drawn uniformly.
#pragma once

#include "binary_viterbi.h"
#include "logarithms.h"
#include "sampling.h"

namespace bshmm {

// For each site and state, the best score and the logarithm of the number of ways that have it.
template <class T, int Fixed>
class TiedPaths {
 public:
  struct Memory {
    Scratch<T> scores;
    Scratch<double> counts;
  };

  TiedPaths(const Sequence<T>& sequence, bool whole, Memory& memory)
      : sequence_(sequence),
        tolerance_(tie_tolerance<T>(whole)),
        scores_(memory.scores.reserve(sequence.length * states())),
        counts_(memory.counts.reserve(sequence.length * states())) {}

  // Returns whether the sequence is valid and possible.
  bool count() {
    return walk(false, [&](Index site, const auto&, const auto& here, const auto& counts) {
      std::copy_n(&here[0], states(), scores_ + site * states());
      std::copy_n(&counts[0], states(), counts_ + site * states());
    });
  }

  // Each tie goes by the number of best paths behind it.
  void draw_path(const Word* seed, Codes path) const {
    PerState<T, Fixed> odds(states());
    trace_back([&](Index site, const auto& logs, int state, bool tie) {
      if (tie) {
        const double top = *std::max_element(&logs[0], &logs[0] + states());
        for (Index i = 0; i < states(); ++i) odds[i] = static_cast<T>(std::exp(logs[i] - top));
        state = draw(&odds[0], states(), random_word(seed[0], seed[1], site));
      }
      path.set(site, state);
      return state;
    });
  }

  // Minus the log-probability of drawing one path. Untied sites add exactly 0.
  double log_count() const {
    double total = 0;
    trace_back([&](Index, const auto& logs, int state, bool tie) {
      if (tie) total += log_sum(states(), [&](Index i) { return logs[i] - logs[state]; });
      return state;
    });
    return total;
  }

  // The best paths through each state, over those of the whole sequence.
  void write_left(T* out) const {
    const Index K = states();
    PerState<double, Fixed> logs(K);
    walk(true, [&](Index site, const auto& behind, const auto&, const auto& counts) {
      const auto score = [&](Index k) { return scores_[site * K + k] + behind[k]; };
      const auto count = [&](Index k) { return counts_[site * K + k] + counts[k]; };
      best_only(score, count, logs);
      const double now = log_sum(K, [&](Index k) { return logs[k]; });
      for (Index k = 0; k < K; ++k)
        out[site * K + k] = score(k) > -kInfinity<T> ? std::exp(T(count(k) - now)) : 0;
    });
  }

 private:
  Index states() const { return Fixed ? Fixed : sequence_.states; }

  // Writes the counts of the states with the best score, and -inf for the others.
  template <class Score, class Count, class Logs>
  [[gnu::always_inline]] T best_only(Score score, Count count, Logs& logs) const {
    T best = score(0);
    for (Index i = 1; i < states(); ++i) best = std::max(best, score(i));
    const T least = least_tied(best, tolerance_);
    for (Index i = 0; i < states(); ++i) logs[i] = score(i) < least ? -kInfinity<double> : count(i);
    return best;
  }

  // Calls `use(site, scores before its evidence, scores with it, counts)` from one end on.
  template <class Use>
  bool walk(bool backward, Use use) const {
    const Index K = states(), last = sequence_.length - 1;
    const Index down = backward ? 1 : K, across = backward ? K : 1;
    PerState<T, Fixed> before(K), here(K);
    PerState<double, Fixed> counts(K), next(K), logs(K);
    for (Index k = 0; !backward && k < K; ++k) before[k] = sequence_.initial[k];
    for (Index step = 0; step <= last; ++step) {
      const Index site = backward ? last - step : step;
      if (!sequence_.weigh(site, K, here) || !advance(before, here, K)) return false;
      use(site, before, here, counts);
      for (Index k = 0; step < last && k < K; ++k) {
        const T* into = sequence_.bond(site - backward) + k * across;
        before[k] = best_only([&](Index i) { return here[i] + into[i * down]; },
                              [&](Index i) { return counts[i]; }, logs);
        int tied = 0;
        double only = 0;
        for (Index i = 0; i < K; ++i) tied += logs[i] >= 0, only = std::max(only, logs[i]);
        const bool adds = tied > 1 && before[k] > -kInfinity<T>;
        next[k] = adds ? log_sum(K, [&](Index i) { return logs[i]; }) : only;
      }
      std::swap(counts, next);
    }
    return true;
  }

  // From the last site back, `choose(site, counts of the best states, one of them, is it a tie)`.
  template <class Choose>
  void trace_back(Choose choose) const {
    const Index K = states();
    PerState<double, Fixed> logs(K);
    int state = 0;
    for (Index site = sequence_.length; site-- > 0;) {
      const T* into = site + 1 < sequence_.length ? sequence_.bond(site) + state : nullptr;
      best_only([&](Index i) { return scores_[site * K + i] + (into ? into[i * K] : 0); },
                [&](Index i) { return counts_[site * K + i]; }, logs);
      int tied = 0;
      for (int i = 0; i < K; ++i) tied += logs[i] >= 0, state = logs[i] >= 0 ? i : state;
      state = choose(site, logs, state, tied > 1);
    }
  }

  const Sequence<T> sequence_;
  T tolerance_;
  T* scores_;
  double* counts_;
};

// `draw_path` in the whole numbers of binary_viterbi.h, which draws the same path.
// On the way forward, `path` holds each site's state, or 2 where it copies the next site's.
template <class T>
bool draw_binary_path(const Sequence<T>& sequence, const Word* seed, std::int8_t* path) {
  Leads leads(sequence);
  const int flip = leads.flip;
  double zero = 1, one = 1;  // the numbers of best paths into the two states
  const auto draws_one = [&](Index site) {
    const T odds[2] = {T(zero / std::max(zero, one)), T(one / std::max(zero, one))};
    return draw(odds, 2, random_word(seed[0], seed[1], site)) == 1;
  };
  bool valid = true;
  int lead = 0;
  for (Index site = 0; site < sequence.length; ++site) {
    valid &= is_code(leads.obs[site], 2) && (!leads.labels || is_code(leads.labels[site], 2));
    lead = leads.at(site);
    if (site + 1 == sequence.length) break;
    path[site] = static_cast<std::int8_t>(2 - (lead > flip) - 2 * (lead < -flip));
    if (std::abs(lead) == flip) {
      if (draws_one(site) == (lead > 0)) path[site] = static_cast<std::int8_t>(lead > 0);
      const double total = zero + one;
      zero = lead > 0 ? 1 : std::max(zero / total, 1e-300),
      one = lead > 0 ? std::max(one / total, 1e-300) : 1;
    }
    const double counts[2] = {zero, one};
    zero = counts[lead > flip], one = counts[lead >= -flip];
  }
  int state = lead != 0 ? lead > 0 : draws_one(sequence.length - 1);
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
        if (call.ok(row)) best.draw_path(seeds[row], paths[row]);
      }
      paths[row].clear(call.ok(row) ? chain.length(row) : 0, chain.sites);
    });
  });
}

// Calls `use(row, its counted paths)` for each sequence that is not bad.
template <class T, class Use>
void count_ties(Call& call, const Chain<T>& chain, bool whole, Use use) {
  with_two_states(chain.states, [&](auto fixed) {
    using Paths = TiedPaths<T, fixed>;
    const Index cost = 8 * call.rows() * chain.sites;
    call.in_parallel<typename Paths::Memory>(call.rows(), cost, [&](auto& memory, Index row) {
      if (!call.ok(row)) return;
      Paths best(chain[row], whole, memory);
      call.ok(row) = best.count();
      if (call.ok(row)) use(row, best);
    });
  });
}

template <class T>
void log_best_paths(Call& call, bool whole) {
  const Chain<T> chain(call);
  const Array<T> results = Array<T>(call.result({})).needed();
  count_ties(call, chain, whole, [&](Index row, const auto& best) {
    *results[row] = static_cast<T>(best.log_count());
  });
  for (Index row = 0; row < call.rows(); ++row) {
    if (!call.ok(row)) *results[row] = kNaN<T>;
  }
}

template <class T>
void best_paths_left(Call& call, bool whole) {
  const Chain<T> chain(call);
  const Index K = chain.states, size = chain.sites * K;
  const Array<T> results = Array<T>(call.result({chain.sites, K})).needed();
  count_ties(call, chain, whole,
             [&](Index row, const auto& best) { best.write_left(results[row]); });
  for (Index row = 0; row < call.rows(); ++row) {
    const bool ok = call.ok(row);
    std::fill(results[row] + (ok ? chain.length(row) * K : 0), results[row] + size,
              ok ? 0 : kNaN<T>);
  }
}

}  // namespace bshmm
