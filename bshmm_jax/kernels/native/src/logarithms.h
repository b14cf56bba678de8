// The forward-backward algorithm in float64 logarithms: slow, but nothing underflows.
#pragma once

#include "inference.h"

namespace bshmm {

template <class Term>
double log_sum(Index count, Term term) {
  constexpr double kNegligible = -40;
  double top = -kInfinity<double>, total = 0;
  for (Index k = 0; k < count; ++k) top = std::max(top, term(k));
  for (Index k = 0; k < count; ++k) {
    if (const double gap = term(k) - top; gap > kNegligible) total += gap < 0 ? std::exp(gap) : 1;
  }
  return total > 1 ? top + std::log(total) : top;
}

template <class T>
class InLogarithms {
 public:
  InLogarithms(const Inference<T>& job, Index row, Scratch<double>& memory)
      : job_(job),
        row_(row),
        sequence_(job.chain[row]),
        states_(sequence_.states),
        predicted_(memory.reserve(sequence_.length * states_)),
        evidence_(states_),
        forward_(states_),
        sums_(job.sums()) {}

  // Returns whether the sequence is valid and possible.
  bool run() {
    if (!go_forward()) return false;
    if (job_.looks_back()) go_back();
    job_.write_sums(row_, sums_.data());
    return true;
  }

 private:
  // Normalises the site's evidence and forward message, and returns what the site adds.
  double arrive(Index site) {
    if (!sequence_.weigh(site, states_, evidence_)) return kNaN<double>;
    const double* predicted = predicted_ + site * states_;
    const double top = *std::max_element(evidence_.begin(), evidence_.end());
    if (top == -kInfinity<double>) return top;
    for (Index k = 0; k < states_; ++k) forward_[k] = predicted[k] + (evidence_[k] -= top);
    const double norm = log_sum(states_, [&](Index k) { return forward_[k]; });
    for (Index k = 0; k < states_; ++k) forward_[k] -= norm, evidence_[k] -= norm;
    return top + norm;
  }

  bool go_forward() {
    const Index K = states_;
    std::copy_n(sequence_.initial, K, predicted_);
    for (Index site = 0; site < sequence_.length; ++site) {
      const double term = arrive(site);
      if (!(term > -kInfinity<double>)) return false;
      sums_[0] += term;
      for (Index k = 0; job_.causal && job_.marginals && k < K; ++k) {
        job_.marginals[row_][site * K + k] = static_cast<T>(std::exp(forward_[k]));
      }
      for (Index k = 0; site + 1 < sequence_.length && k < K; ++k) {
        const T* bond = sequence_.bond(site);
        predicted_[(site + 1) * K + k] =
            log_sum(K, [&](Index i) { return forward_[i] + bond[i * K + k]; });
      }
    }
    return true;
  }

  // With 1 for a weight of 0, what would be a count is the derivative in the weight.
  double used(T log) const { return job_.slopes && log == -kInfinity<T> ? 0 : log; }

  void go_back() {
    const Index K = states_;
    std::vector<double> backward(K), ahead(K);
    for (Index site = sequence_.length; site-- > 0;) {
      const double term = arrive(site);
      for (Index i = 0; site + 1 < sequence_.length && i < K; ++i) {
        const T* row = sequence_.bond(site) + i * K;
        backward[i] = log_sum(K, [&](Index k) { return row[k] + ahead[k]; });
        for (Index k = 0; (job_.pairs || job_.transitions) && k < K; ++k) {
          const double pair = std::exp(forward_[i] + used(row[k]) + ahead[k]);
          if (job_.pairs) job_.pairs[row_][(site * K + i) * K + k] = job_.bounded(pair);
          if (job_.transitions) sums_[1 + i * K + k] += pair;
        }
      }
      for (Index k = 0; k < K; ++k) {
        const bool slope =
            job_.slopes && evidence_[k] == -kInfinity<double> && sequence_.allows(site, k);
        count(site, k,
              std::exp(backward[k] + (slope ? predicted_[site * K + k] - term : forward_[k])));
        ahead[k] = evidence_[k] + backward[k];
      }
    }
    for (Index k = 0; job_.initial && k < K; ++k) {
      job_.initial[row_][k] = job_.bounded(std::exp(used(sequence_.initial[k]) + ahead[k]));
    }
  }

  void count(Index site, Index state, double share) {
    if (job_.marginals) job_.marginals[row_][site * states_ + state] = job_.bounded(share);
    if (job_.symbols && sequence_.obs[site] >= 0) {
      sums_[job_.symbols_at() + state * sequence_.symbols + sequence_.obs[site]] += share;
    }
  }

  const Inference<T>& job_;
  Index row_;
  Sequence<T> sequence_;
  Index states_;
  double* predicted_;
  std::vector<double> evidence_, forward_, sums_;
};

}  // namespace bshmm
