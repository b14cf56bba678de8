// Paths from the posterior: filter forward in logarithms, and draw backward.
#pragma once

#include "sampling.h"

namespace bshmm {

// Turns logarithms into weights of which the largest is 1, and returns the logarithm of their sum.
template <class T>
T exponentiate(T* values, Index count) {
  T* const largest = std::max_element(values, values + count);
  const T top = *largest;
  if (top == -kInfinity<T>) return top;
  T total = 0;
  for (T* x = values; x < values + count; ++x) total += * x = x == largest ? 1 : std::exp(*x - top);
  return top + std::log(total);
}

template <class T, int Fixed>
bool draw_path(const Sequence<T>& sequence, const Word* seed, Scratch<T>& memory, Codes path) {
  const Index K = Fixed ? Fixed : sequence.states, last = sequence.length - 1;
  T* const forward = memory.reserve(sequence.length * K);
  PerState<T, Fixed> before(K), here(K), ways(K);
  const auto ways_into = [&](Index site, Index state) {
    for (Index i = 0; i < K; ++i)
      ways[i] = forward[site * K + i] + (site < last ? sequence.bond(site)[i * K + state] : 0);
    return exponentiate(&ways[0], K);
  };
  for (Index site = 0; site <= last; ++site) {
    for (Index k = 0; k < K; ++k) before[k] = site ? ways_into(site - 1, k) : sequence.initial[k];
    if (!sequence.weigh(site, K, here) || !advance(before, here, K)) return false;
    std::copy_n(&here[0], K, forward + site * K);
  }
  int state = 0;
  for (Index site = last; site >= 0; --site) {
    ways_into(site, state);
    path.set(site, state = draw(&ways[0], K, random_word(seed[0], seed[1], site)));
  }
  return true;
}

template <class T>
void draw_paths(Call& call) {
  const Chain<T> chain(call);
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const CodeArray paths = CodeArray(call.result({chain.sites})).needed();
  with_two_states(chain.states, [&](auto fixed) {
    const Index cost = 16 * call.rows() * chain.sites * chain.states;
    call.in_parallel<Scratch<T>>(call.rows(), cost, [&](Scratch<T>& memory, Index row) {
      if (call.ok(row))
        call.ok(row) = draw_path<T, fixed>(chain[row], seeds[row], memory, paths[row]);
      paths[row].clear(call.ok(row) ? chain.length(row) : 0, chain.sites);
    });
  });
}

}  // namespace bshmm
