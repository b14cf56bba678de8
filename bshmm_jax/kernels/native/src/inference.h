// What a call of the forward-backward algorithm is to write. Any of its results may be absent.
#pragma once

#include "chain.h"

namespace bshmm {

template <class T>
struct Inference {
  Inference(Call& call, bool causal, bool slopes)
      : chain(call),
        log_likelihood(Array<T>(call.result({})).needed()),
        marginals(call.result({chain.sites, chain.states})),
        pairs(call.result({chain.sites - 1, chain.states, chain.states})),
        initial(call.result({chain.states})),
        transitions(call.result({chain.states, chain.states})),
        symbols(call.result({chain.states, chain.symbols})),
        causal(causal),
        slopes(slopes) {
    require(!transitions || chain.bonds <= 1, "bonds that differ are counted one by one");
  }

  bool looks_back() const { return !causal && (marginals || pairs || initial); }

  // Sums over sites are laid out as the log-likelihood, the transitions and then the symbols.
  Index symbols_at() const { return 1 + (transitions ? chain.states * chain.states : 0); }
  Index sums() const { return symbols_at() + (symbols ? chain.states * chain.symbols : 0); }

  static T bounded(double x) { return T(std::min<double>(x, std::numeric_limits<T>::max())); }

  void write_sums(Index row, const double* values) const {
    *log_likelihood[row] = static_cast<T>(values[0]);
    std::transform(values + 1, values + symbols_at(), transitions[row], bounded);
    std::transform(values + symbols_at(), values + sums(), symbols[row], bounded);
  }

  // Past its length a sequence has zeros. A bad one has NaN throughout, or counts of 0.
  void clear(Index row, bool ok) const {
    const Index K = chain.states, length = ok ? chain.length(row) : 0;
    const T blank = ok || initial ? 0 : kNaN<T>;
    const auto fill = [&](const Array<T>& array, Index begin, Index end) {
      if (array) std::fill(array[row] + begin, array[row] + end, blank);
    };
    fill(marginals, length * K, chain.sites * K);
    fill(pairs, std::max<Index>(length - 1, 0) * K * K, (chain.sites - 1) * K * K);
    if (ok) return;
    *log_likelihood[row] = -kInfinity<T>;
    fill(initial, 0, K);
    fill(transitions, 0, K * K);
    fill(symbols, 0, K * chain.symbols);
  }

  Chain<T> chain;
  Array<T> log_likelihood, marginals, pairs, initial, transitions, symbols;
  bool causal, slopes;
};

}  // namespace bshmm
