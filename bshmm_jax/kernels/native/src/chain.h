// The `Chain` of the Python seam: a batch of sequences, each with its weights as logarithms.
#pragma once

#include <cmath>
#include <limits>

#include "call.h"

namespace bshmm {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
constexpr double kLogRootTwoPi = 0.91893853320467274178;

template <class T>
struct Sequence {
  Index states, length;
  Index symbols, channels;  // of a table, or of normal evidence
  const T *initial, *transition, *table, *mean, *std, *values;
  Index bond_stride;
  Codes obs, labels;

  // (K, K), from `site` to the next.
  const T* bond(Index site) const { return transition + site * bond_stride; }

  // Without the label. NaN for an observation that is invalid.
  T log_evidence(Index site, Index state) const {
    if (table) {
      const int symbol = obs[site];
      if (symbol >= 0 && symbol < symbols) return table[state * symbols + symbol];
      return symbol == kMissing ? 0 : kNaN<T>;
    }
    if (!mean) return values[site * states + state];
    T total = 0;
    for (Index d = 0; d < channels; ++d) {
      const T value = values[site * channels + d], spread = std[state * channels + d];
      const T z = (value - mean[state * channels + d]) / spread;
      if (std::isinf(value)) return kNaN<T>;
      if (!std::isnan(value)) total -= z * z / 2 + std::log(spread) + T(kLogRootTwoPi);
    }
    return total;
  }

  bool allows(Index site, Index state) const {
    return !labels || labels[site] < 0 || labels[site] == state;
  }

  // Writes the site's evidence with its label, and returns whether both are valid.
  template <class Out>
  [[gnu::always_inline]] bool weigh(Index site, Index count, Out& out) const {
    if (const int symbol = table && !labels ? obs[site] : -1; symbol >= 0 && symbol < symbols) {
      bool valid = true;
      for (Index k = 0; k < count; ++k)
        valid &= (out[k] = table[k * symbols + symbol]) < kInfinity<T>;
      return valid;
    }
    bool valid = !labels || is_code(labels[site], count);
    for (Index k = 0; k < count; ++k) {
      const T log = log_evidence(site, k);
      valid &= log < kInfinity<T>;
      out[k] = allows(site, k) ? log : -kInfinity<T>;
    }
    return valid;
  }
};

template <class T>
bool has_a_zero(const Sequence<T>& sequence) {
  const auto among = [](const T* logs, Index size) {
    return logs && std::find(logs, logs + size, -kInfinity<T>) != logs + size;
  };
  const Index K = sequence.states;
  const Index bonds = sequence.bond_stride ? sequence.length - 1 : 1;
  return among(sequence.initial, K) || among(sequence.transition, bonds * K * K) ||
         among(sequence.table, K * sequence.symbols) ||
         (!sequence.mean && among(sequence.values, sequence.length * K));
}

template <class T>
class Chain {
 public:
  explicit Chain(Call& call)
      : initial_(Array<T>(call.argument({kAny})).needed()),
        states(initial_.size(0)),
        transition_(call.argument({kAny, states, states})),
        table_(call.argument({states, kAny})),
        mean_(call.argument({states, kAny})),
        std_(call.argument({states, mean_.size(1)})),
        obs_(call.argument({kAny})),
        values_(call.argument({kAny, mean_ ? mean_.size(1) : states})),
        sites(table_ ? obs_.needed().size(0) : values_.needed().size(0)),
        symbols(table_ ? table_.size(1) : 0),
        bonds(transition_ ? transition_.size(0) : 0),
        labels_(call.argument({sites})),
        lengths_(call.argument({1})) {
    require(bonds == 1 || bonds == sites - 1, "a chain has one transition, or one for each bond");
    require(!mean_ || std_, "normal evidence needs a std");
    const Parameter parameters[] = {{&initial_, states},
                                    {&transition_, bonds * states * states},
                                    {&table_, states * symbols},
                                    {&mean_, states * mean_.size(1)},
                                    {&std_, states * mean_.size(1)}};
    for (const Parameter& parameter : parameters) mark_nans(call, parameter);
    for (Index row = 0; lengths_ && row < call.rows(); ++row) {
      call.ok(row) &= length(row) >= 1 && length(row) <= sites;
    }
  }

  Index length(Index row) const { return lengths_ ? *lengths_[row] : sites; }

  void require_binary_if(bool whole) const {
    require(!whole || (states == 2 && symbols == 2 && bonds == 1), "whole scores are binary");
  }

  // Only for a row whose flag is still true.
  Sequence<T> operator[](Index row) const {
    return {states,
            length(row),
            symbols,
            mean_.size(1),
            initial_[row],
            transition_[row],
            table_[row],
            mean_[row],
            std_[row],
            values_[row],
            bonds > 1 ? states * states : 0,
            obs_[row],
            labels_[row]};
  }

 private:
  struct Parameter {
    const Array<T>* array;
    Index size;
  };

  static void mark_nans(Call& call, Parameter parameter) {
    const T* checked = nullptr;
    bool fine = true;
    for (Index row = 0; *parameter.array && row < call.rows(); ++row) {
      if (const T* values = (*parameter.array)[row]; values != checked) {
        fine = std::none_of(values, values + parameter.size, [](T x) { return std::isnan(x); });
        checked = values;
      }
      call.ok(row) &= fine;
    }
  }

  Array<T> initial_;

 public:
  const Index states;

 private:
  Array<T> transition_, table_, mean_, std_;
  CodeArray obs_;
  Array<T> values_;

 public:
  const Index sites, symbols, bonds;

 private:
  CodeArray labels_;
  Array<std::int32_t> lengths_;
};

template <class T>
struct Decoding {
  Chain<T> chain;
  CodeArray prefer, path;
  bool whole;
};

// Turns a site's evidence into its best-path scores, relative to the best. False if there is none.
template <class Scores>
[[gnu::always_inline]] inline bool advance(const Scores& before, Scores& here, Index states) {
  auto top = here[0], best = before[0] - kInfinity<float>;
  for (Index k = 1; k < states; ++k) top = std::max(top, here[k]);
  for (Index k = 0; k < states; ++k) best = std::max(best, here[k] = before[k] + (here[k] - top));
  for (Index k = 0; k < states; ++k) here[k] -= best;
  return best > -kInfinity<float>;
}

// The lowest score that ties with `best`, for a number or a vector of them.
template <class V, class T>
V least_tied(V best, T tolerance) {
  return best - tolerance * (1 + (best < -best ? -best : best));
}

template <class T>
T tie_tolerance(bool whole) {
  return whole ? 0 : 64 * std::numeric_limits<T>::epsilon();
}

}  // namespace bshmm
