// The forward and backward messages as logarithms, and how they change with the weights.
// The method is in scan/tangents.py.
#pragma once

#include "lanes.h"
#include "logarithms.h"

namespace bshmm {

// One site and its bond onward, crossed in either direction: from the states i into the states j.
// Sums are of plain float64 numbers, and are taken again in logarithms where they are too faint.
template <class T, int Fixed>
class Crossing {
 public:
  using Numbers = PerState<double, Fixed>;
  static constexpr double kFaint = 1e-280;

  Crossing(const Sequence<T>& sequence, bool backward)
      : sequence(sequence),
        backward(backward),
        log(states()),
        message(states()),
        log_evidence_(states()),
        evidence_(states()),
        sums_(states()),
        bond_(states() * states()) {}

  Index states() const { return Fixed ? Fixed : sequence.states; }
  Index site_at(Index step) const { return backward ? sequence.length - 1 - step : step; }

  // Sets the message that arrives. Without logarithms, it is 1 for each state.
  void start(const T* logs) {
    const double top = logs ? *std::max_element(logs, logs + states()) : 0;
    for (Index k = 0; k < states(); ++k) log[k] = logs ? logs[k] - top : 0;
    exponentiate(log, message);
  }

  // Returns whether the site is valid.
  bool cross(Index site) {
    const Index K = states();
    const bool valid = sequence.weigh(site, K, log_evidence_);
    scale_ = *std::max_element(&log_evidence_[0], &log_evidence_[0] + K);
    for (Index k = 0; k < K; ++k) log_evidence_[k] -= scale_;
    exponentiate(log_evidence_, evidence_);
    site_ = site;
    if (const T* logs = site + 1 < sequence.length ? sequence.bond(site) : nullptr;
        logs != log_bond_ || !logs) {
      log_bond_ = logs;
      for (Index i = 0; i < K * K; ++i) bond_[i] = std::exp(log_bond(i / K, i % K));
    }
    for (Index j = 0; j < K; ++j) sums_[j] = 0;
    for (Index i = 0; i < K; ++i) {
      const double weight = message[i] * near(i);
      for (Index j = 0; j < K; ++j) sums_[j] += weight * bond_[i * K + j];
    }
    return valid && scale_ > -kInfinity<double>;
  }

  // Makes the message the one that leaves. Returns whether any path does.
  bool advance() {
    const Index K = states();
    double most = 0, least = 1;
    for (Index j = 0; j < K; ++j) {
      message[j] = sums_[j] * far(j);
      most = std::max(most, message[j]), least = std::min(least, message[j]);
    }
    if (least > kFaint) {
      for (Index j = 0; j < K; ++j) log[j] = logarithm(message[j] *= 1 / most);
      return true;
    }
    for (Index j = 0; j < K; ++j) {
      const double total = sums_[j] > kFaint ? logarithm(sums_[j]) : log_sum_into(j);
      sums_[j] = total + (backward ? log_evidence_[j] : 0);
    }
    const double top = *std::max_element(&sums_[0], &sums_[0] + K);
    for (Index j = 0; j < K; ++j) log[j] = sums_[j] - top;
    exponentiate(log, message);
    return top > -kInfinity<double>;
  }

  // A way from the state i into j, with the places of its evidence and its bond, and its rates.
  struct Way {
    Index i, j, state, entry;
    double with_message, with_evidence, with_bond;
  };

  // For the logarithm of the message in j, each rate is the chance of having come from i.
  template <class Use>
  [[gnu::always_inline]] void each_way(Use use) const {
    const Index K = states();
    for (Index j = 0; j < K; ++j) {
      if (backward && is_ruled_out(j)) continue;
      const auto from_each = [&](auto chance_of) {
        for (Index i = 0; i < K; ++i) {
          const double chance = chance_of(i);
          use(way_of(i, j, chance, chance, chance));
        }
      };
      if (sums_[j] > kFaint) {
        const double inverse = 1 / sums_[j];
        from_each([&](Index i) { return message[i] * near(i) * bond_[i * K + j] * inverse; });
      } else if (const double total = log_sum_into(j); total > -kInfinity<double>) {
        from_each([&](Index i) { return std::exp(way(i, j) - total); });
      }
    }
  }

  // The vanishing part changes with that of the message, and with the weights that are zero.
  template <class Use>
  [[gnu::always_inline]] void each_vanishing_way(Use use) const {
    const Index K = states(), best = likeliest();
    const double over = 1 / std::max(sums_[best] * far(best), 1e-150);
    for (Index i = 0; i < K; ++i) {
      for (Index j = 0; j < K; ++j) {
        const Index state = backward ? j : i;
        const double bond = bond_[i * K + j] * over, seen = evidence_[state];
        const bool no_bond = bond == 0 && log_bond(i, j) == -kInfinity<double>;
        use(way_of(i, j, seen * bond,
                   is_ruled_out(state) ? unit_at_zero(state) * message[i] * bond : 0,
                   no_bond ? message[i] * seen * over : 0));
      }
    }
  }

  // The state on which changes are centred.
  Index likeliest() const {
    Index best = 0;
    for (Index j = 1; j < states(); ++j)
      best = sums_[j] * far(j) > sums_[best] * far(best) ? j : best;
    return best;
  }

  const Sequence<T> sequence;
  const bool backward;
  Numbers log, message;

 private:
  Way way_of(Index i, Index j, double with_message, double with_evidence, double with_bond) const {
    const Index entry = backward ? j * states() + i : i * states() + j;
    return {i, j, backward ? j : i, entry, with_message, with_evidence, with_bond};
  }

  static double logarithm(double x) {
    return x > std::numeric_limits<T>::min() ? std::log(static_cast<T>(x)) : std::log(x);
  }

  void exponentiate(const Numbers& logs, Numbers& out) const {
    for (Index first = 0; first < states(); first += kLanes<double>) {
      const Index size = std::min<Index>(kLanes<double>, states() - first);
      Vector<double> x{};
      for (Index k = 0; k < size; ++k) x[k] = logs[first + k];
      x = exponential(x);
      for (Index k = 0; k < size; ++k) out[first + k] = x[k];
    }
  }

  // The site's evidence lies on the side that a forward message comes from.
  double near(Index i) const { return backward ? 1 : evidence_[i]; }
  double far(Index j) const { return backward ? evidence_[j] : 1; }
  bool is_ruled_out(Index state) const { return log_evidence_[state] == -kInfinity<double>; }

  // What a change in a probability of zero is worth, beside the scaled evidence.
  double unit_at_zero(Index state) const {
    return sequence.allows(site_, state) ? std::exp(std::min(-scale_, 100.0)) : 0;
  }

  // Past the last site, every state leads to every other.
  double log_bond(Index i, Index j) const {
    return log_bond_ ? log_bond_[backward ? j * states() + i : i * states() + j] : 0;
  }

  double way(Index i, Index j) const {
    return log[i] + (backward ? 0 : log_evidence_[i]) + log_bond(i, j);
  }

  double log_sum_into(Index j) const {
    return log_sum(states(), [&](Index i) { return way(i, j); });
  }

  Numbers log_evidence_, evidence_, sums_;
  PerState<double, Fixed * Fixed> bond_;
  const T* log_bond_ = nullptr;
  double scale_ = 0;
  Index site_ = 0;
};

// Calls `use(site, logarithms)` with each message. Returns false for a bad sequence.
template <class T, int Fixed, class Use>
bool pass_messages(const Sequence<T>& sequence, bool backward, Use use) {
  Crossing<T, Fixed> crossing(sequence, backward);
  crossing.start(backward ? nullptr : sequence.initial);
  for (Index step = 0; step < sequence.length; ++step) {
    const Index site = crossing.site_at(step);
    if (!backward) use(site, crossing.log);
    if (!crossing.cross(site) || !crossing.advance()) return false;
    if (backward) use(site, crossing.log);
  }
  const auto start = [&](Index k) { return sequence.initial[k] + crossing.log[k]; };
  return !backward || log_sum(crossing.states(), start) > -kInfinity<double>;
}

// Runs `work(the number of states as a constant, row)` for each row.
template <class T, class Work>
void each_row(Call& call, const Chain<T>& chain, Work work) {
  const Index cost = 8 * call.rows() * chain.sites * chain.states;
  call.in_parallel<char>(call.rows(), cost, [&](char, Index row) {
    with_states(chain.states, [&](auto fixed) { work(fixed, row); });
  });
}

// The messages of one direction or, from both, the logarithms of the marginals.
template <class T>
void messages(Call& call, bool backward, bool marginals) {
  const Chain<T> chain(call);
  const Array<T> results = Array<T>(call.result({chain.sites, chain.states})).needed();
  each_row(call, chain, [&](auto fixed, Index row) {
    const Index K = fixed ? fixed : chain.states;
    T* const out = results[row];
    bool& ok = call.ok(row);
    for (int pass = 0; ok && pass <= int{marginals}; ++pass) {
      ok = pass_messages<T, fixed>(chain[row], backward || pass, [&](Index site, const auto& log) {
        T* here = out + site * K;
        const auto both = [&](Index k) { return log[k] + (pass ? here[k] : 0); };
        const double total = pass ? log_sum(K, both) : 0;
        for (Index k = 0; k < K; ++k) here[k] = static_cast<T>(both(k) - total);
      });
    }
    const T blank = ok ? 0 : kNaN<T>;
    std::fill(out + (ok ? chain.length(row) * K : 0), out + chain.sites * K, blank);
  });
}

// The operands of the linear recursion and of its transpose, whose results are the other's inputs.
template <class T>
struct Linearised {
  template <class Take>
  void take_weights(const Chain<T>& chain, Take take) {
    weights = {Array<T>(take({chain.states})).needed(),
               Array<T>(take({chain.bonds, chain.states, chain.states})),
               Array<T>(take({chain.sites, chain.states})).needed()};
    require(weights[1] || !chain.bonds, "the changes of the transitions are missing");
  }

  template <class Take>
  void take_parts(const Chain<T>& chain, Take take) {
    parts = {Array<T>(take({chain.sites, chain.states})).needed(),
             Array<T>(take({chain.sites, chain.states}))};
  }

  std::vector<Array<T>> weights, parts;
};

// A derivative at a probability of zero can be astronomical. It stops growing where the scans'
// does.
template <class T>
double bounded_slope(double x) {
  constexpr double kSteepest = sizeof(T) == 4 ? 0x1p54 : 0x1p502;
  return std::clamp(x, -kSteepest, kSteepest);
}

template <class T, int Fixed>
class Tangents {
 public:
  Tangents(const Sequence<T>& sequence, bool backward, const T* messages, const Linearised<T>& job,
           Index row)
      : crossing_(sequence, backward),
        messages_(messages),
        initial_(job.weights[0][row]),
        transition_(job.weights[1][row]),
        evidence_(job.weights[2][row]),
        logs_(job.parts[0][row]),
        vanishing_(has_a_zero(sequence) ? job.parts[1][row] : nullptr),
        u_(sequence.states),
        v_(sequence.states),
        next_u_(sequence.states),
        next_v_(sequence.states) {}

  // From the changes of the weights to those of the messages: u in the logarithm, v vanishing.
  void push() {
    const Index K = crossing_.states();
    for (Index k = 0; !crossing_.backward && k < K; ++k) {
      (is_first_zero(k) ? v_[k] : u_[k]) = initial_[k] * initial_unit(k);
    }
    const auto store = [&](Index site) {
      for (Index k = 0; k < K; ++k) logs_[site * K + k] = static_cast<T>(u_[k]);
      for (Index k = 0; vanishing_ && k < K; ++k) vanishing_[site * K + k] = static_cast<T>(v_[k]);
    };
    for (Index step = 0; step < crossing_.sequence.length; ++step) {
      const Index site = arrive(step);
      if (!crossing_.backward) store(site);
      const T *bond = bond_at(site), *evidence = evidence_ + site * K;
      const auto into = [&](auto& next, const auto& now) {
        return [&](const auto& way) {
          next[way.j] += way.with_message * now[way.i] + way.with_evidence * evidence[way.state] +
                         (bond ? way.with_bond * bond[way.entry] : 0);
        };
      };
      crossing_.each_way(into(next_u_, u_));
      if (vanishing_) crossing_.each_vanishing_way(into(next_v_, v_));
      leave(next_u_[crossing_.likeliest()]);
      if (crossing_.backward) store(site);
    }
  }

  // The transpose: from the cotangents of the messages to those of the weights.
  void pull() {
    const Index K = crossing_.states(), length = crossing_.sequence.length;
    PerState<double, Fixed * Fixed> moved(K * K);
    PerState<double, Fixed> seen(K);
    const auto load = [&](Index site) {
      for (Index k = 0; k < K; ++k) u_[k] += logs_[site * K + k];
      for (Index k = 0; vanishing_ && k < K; ++k) v_[k] += vanishing_[site * K + k];
    };
    const auto flush = [&](T* bond) {
      for (Index i = 0; i < K * K; ++i) {
        if (bond) bond[i] = static_cast<T>(bounded_slope<T>(moved[i]));
        moved[i] = 0;
      }
    };
    for (Index step = length; step-- > 0;) {
      const Index site = arrive(step);
      if (crossing_.backward) load(site);
      double total = 0;
      for (Index k = 0; k < K; ++k) total += u_[k], seen[k] = 0;
      u_[crossing_.likeliest()] -= total;
      const auto into = [&](auto& next, const auto& now) {
        return [&](const auto& way) {
          next[way.i] += way.with_message * now[way.j];
          seen[way.state] += way.with_evidence * now[way.j];
          if (site + 1 < length) moved[way.entry] += way.with_bond * now[way.j];
        };
      };
      crossing_.each_way(into(next_u_, u_));
      if (vanishing_) crossing_.each_vanishing_way(into(next_v_, v_));
      for (Index k = 0; k < K; ++k) evidence_[site * K + k] = T(bounded_slope<T>(seen[k]));
      if (crossing_.sequence.bond_stride) flush(bond_at(site));
      leave(0);
      if (!crossing_.backward) load(site);
    }
    if (!crossing_.sequence.bond_stride) flush(transition_);
    for (Index k = 0; !crossing_.backward && k < K; ++k) {
      initial_[k] = T(bounded_slope<T>((is_first_zero(k) ? v_[k] : u_[k]) * initial_unit(k)));
    }
  }

 private:
  Index arrive(Index step) {
    const Index site = crossing_.site_at(step), from = site + crossing_.backward;
    const bool inside = from < crossing_.sequence.length;
    crossing_.start(inside ? messages_ + from * crossing_.states() : nullptr);
    crossing_.cross(site);
    return site;
  }

  void leave(double centre) {
    for (Index k = 0; k < crossing_.states(); ++k) {
      u_[k] = next_u_[k] - centre, v_[k] = bounded_slope<T>(next_v_[k]);
      next_u_[k] = next_v_[k] = 0;
    }
  }

  T* bond_at(Index site) const {
    const Sequence<T>& sequence = crossing_.sequence;
    return site + 1 < sequence.length ? transition_ + site * sequence.bond_stride : nullptr;
  }

  bool is_first_zero(Index k) const { return crossing_.sequence.initial[k] == -kInfinity<T>; }

  double initial_unit(Index k) const {
    const T* logs = crossing_.sequence.initial;
    return is_first_zero(k) ? std::exp(-*std::max_element(logs, logs + crossing_.states())) : 1;
  }

  Crossing<T, Fixed> crossing_;
  const T* messages_;
  T *initial_, *transition_, *evidence_, *logs_, *vanishing_;
  PerState<double, Fixed> u_, v_, next_u_, next_v_;
};

template <class T>
void tangents(Call& call, bool backward, bool transposed) {
  const Chain<T> chain(call);
  const Index N = chain.sites, K = chain.states;
  const Array<T> messages = Array<T>(call.argument({N, K})).needed();
  const auto argument = [&](std::initializer_list<Index> shape) { return call.argument(shape); };
  const auto result = [&](std::initializer_list<Index> shape) { return call.result(shape); };
  Linearised<T> job;
  transposed ? job.take_parts(chain, argument) : job.take_weights(chain, argument);
  transposed ? job.take_weights(chain, result) : job.take_parts(chain, result);
  each_row(call, chain, [&](auto fixed, Index row) {
    const auto clear = [&](const Array<T>& array, Index size) {
      if (array) std::fill_n(array[row], size, 0);
    };
    if (transposed) {
      clear(job.weights[0], K), clear(job.weights[1], chain.bonds * K * K);
      clear(job.weights[2], N * K);
    } else {
      clear(job.parts[0], N * K), clear(job.parts[1], N * K);
    }
    if (!call.ok(row) || std::isnan(messages[row][0])) return;  // a bad sequence
    Tangents<T, fixed> linear(chain[row], backward, messages[row], job, row);
    transposed ? linear.pull() : linear.push();
  });
}

}  // namespace bshmm
