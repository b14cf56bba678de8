// The posterior over whole paths: a path drawn from it, and its entropy.
#pragma once

#include "messages.h"
#include "sampling.h"

namespace bshmm {

// Draws from the last site back, with the weights that `weigh(site, the next state, weights)`
// writes. It gives up, and returns false, if `weigh` does.
template <class T, int Fixed, class Weigh>
bool draw_back(const Sequence<T>& sequence, const Word* seed, Codes path, Weigh weigh) {
  const Index K = Fixed ? Fixed : sequence.states;
  PerState<T, Fixed> weights(K);
  Longs words{}, lanes{};
  for (int lane = 0; lane < kLanes<Long>; ++lane) lanes[lane] = lane;
  int state = 0;
  for (Index site = sequence.length; site-- > 0;) {
    const Index lane = site % kLanes<Long>;
    if (lane + 1 == kLanes<Long> || site + 1 == sequence.length)
      words = random_words(seed[0], seed[1], lanes + static_cast<Long>(site - lane));
    if (!weigh(site, state, weights)) return false;
    path.set(site, state = draw(&weights[0], K, static_cast<Word>(words[lane])));
  }
  return true;
}

// From the filtered probabilities or, if the path needs one that underflows, their logarithms.
template <class T, int Fixed>
void draw_path(const Sequence<T>& sequence, const T* filtered, const Word* seed, Codes path) {
  const Index K = Fixed ? Fixed : sequence.states, last = sequence.length - 1;
  PerState<T, Fixed * Fixed> shared(K * K);
  for (Index i = 0; last > 0 && i < K * K; ++i) shared[i] = std::exp(sequence.transition[i]);
  const auto plainly = [&](Index site, Index next, auto& weights) {
    T total = 0;
    for (Index i = 0; i < K; ++i) {
      T bond = site < last ? shared[i * K + next] : 1;
      if (sequence.bond_stride && site < last) bond = std::exp(sequence.bond(site)[i * K + next]);
      total += weights[i] = filtered[site * K + i] * bond;
    }
    return total > T(1e-20);
  };
  if (draw_back<T, Fixed>(sequence, seed, path, plainly)) return;
  std::vector<double> predicted(sequence.length * K), logs(K);
  pass_messages<T, 0>(sequence, false, [&](Index site, const auto& log) {
    std::copy_n(&log[0], K, &predicted[site * K]);
  });
  draw_back<T, 0>(sequence, seed, path, [&](Index site, Index next, auto& weights) {
    sequence.weigh(site, K, logs);
    for (Index i = 0; i < K; ++i)
      logs[i] += predicted[site * K + i] + (site < last ? sequence.bond(site)[i * K + next] : 0);
    const double top = *std::max_element(logs.begin(), logs.end());
    for (Index i = 0; i < K; ++i) weights[i] = static_cast<T>(std::exp(logs[i] - top));
    return true;
  });
}

template <class T>
void draw_paths(Call& call) {
  const Chain<T> chain(call);
  const Array<T> filtered = Array<T>(call.argument({chain.sites, chain.states})).needed();
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const CodeArray paths = CodeArray(call.result({chain.sites})).needed();
  each_row(call, chain, [&](auto fixed, Index row) {
    call.ok(row) &= !std::isnan(filtered[row][0]);
    if (call.ok(row)) draw_path<T, fixed>(chain[row], filtered[row], seeds[row], paths[row]);
    paths[row].clear(call.ok(row) ? chain.length(row) : 0, chain.sites);
  });
}

// H(x_0) + the sum of H(x_t | x_(t-1)), from the first site's marginals and the pair marginals.
template <class T>
void path_entropy(Call& call) {
  const Array<T> first = Array<T>(call.argument({kAny})).needed();
  const Index K = first.size(0);
  const Array<T> pairs(call.argument({kAny, K, K}));
  const Array<T> results = Array<T>(call.result({})).needed();
  const auto entropy = [K](const T* p) {
    const T total = std::accumulate(p, p + K, T(0));
    T sum = 0;
    for (Index k = 0; k < K; ++k) sum -= p[k] > 0 ? p[k] * std::log(p[k] / total) : 0;
    return sum;
  };
  const Index rows = pairs.size(0) * K;
  call.in_parallel<char>(call.rows(), 8 * call.rows() * rows * K, [&](char, Index row) {
    const T* joint = pairs[row];
    double total = entropy(first[row]);
    for (Index i = 0; i < rows; ++i) total += entropy(joint + i * K);
    *results[row] = static_cast<T>(total);
  });
}

}  // namespace bshmm
