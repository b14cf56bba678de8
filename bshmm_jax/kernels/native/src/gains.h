// What a label is worth, from the pair marginals. The method is in scan/gains.py.
#pragma once

#include "binary_viterbi.h"

namespace bshmm {

template <class T, int Fixed>
struct LabelGains {
  Sequence<T> scores;
  T tolerance;
  Codes path;
  const T *marginals, *pairs;
  T* gain;

  // Adds what each label mends on one side of its site. Returns whether the scores allow a path.
  template <bool Backward>
  bool add_side() const {
    const Index K = Fixed ? Fixed : scores.states, last = scores.length - 1;
    PerState<T, Fixed> before(K), here(K);
    PerState<T, Fixed * Fixed> values(K * K), next(K * K), law(K * K);
    // An entry of a bond's matrix, for a state on the side that we come from and one ahead.
    const auto at = [K](Index behind, Index ahead) {
      return Backward ? ahead * K + behind : behind * K + ahead;
    };
    for (Index k = 0; !Backward && k < K; ++k) before[k] = scores.initial[k];
    for (Index step = 0; step < last; ++step) {
      const Index site = Backward ? last - step : step, onward = Backward ? site - 1 : site + 1;
      const Index bond = std::min(site, onward), state = path[site];
      if (state < 0 || state >= K || !scores.weigh(site, K, here) || !advance(before, here, K))
        return false;
      const T *transition = scores.bond(bond), *pair = pairs + bond * K * K,
              *p = marginals + onward * K;
      for (Index r = 0; r < K; ++r) {
        const T inverse = p[r] >= std::numeric_limits<T>::min() ? 1 / p[r] : 0;
        for (Index k = 0; k < K; ++k) law[r * K + k] = pair[at(k, r)] * inverse;
      }
      // Now (s, r): the sites that the best way out of s gets right if the truth is r, less the
      // path's.
      for (Index s = 0; s < K; ++s) {
        for (Index r = 0; r < K; ++r) values[s * K + r] += T((s == r) - (state == r));
      }
      T sum = 0;
      for (Index s = 0; s < K; ++s) {
        T best = -kInfinity<T>;
        for (Index k = 0; k < K; ++k) best = std::max(best, here[k] + transition[at(k, s)]);
        const T least = least_tied(before[s] = best, tolerance);
        Index pointer = state;
        for (Index k = K; k-- > 0;) pointer = here[k] + transition[at(k, s)] >= least ? k : pointer;
        pointer = here[state] + transition[at(state, s)] >= least ? state : pointer;
        for (Index r = 0; r < K; ++r) {
          T value = 0;
          for (Index k = 0; k < K; ++k) value += law[r * K + k] * values[pointer * K + k];
          next[s * K + r] = value;
        }
        sum += p[s] * next[s * K + s];
      }
      std::swap(values, next);
      gain[onward] += 2 * sum;
    }
    return true;
  }
};

// Whether the best path with a flip at `onward` has one at `site` too: 1 or 0, or -1 if none is.
template <bool Backward, class T>
auto crossings(const Sequence<T> scores, T tolerance) {
  PerState<T, 2> start(2);
  for (Index k = 0; !Backward && k < 2; ++k) start[k] = scores.initial[k];
  return [=, before = start](Index site, Index state, Index next) mutable {
    PerState<T, 2> here(2);
    if (!scores.weigh(site, 2, here) || !advance(before, here, 2)) return -1;
    const T* bond = scores.bond(site - Backward);
    const T ways[4] = {here[0] + bond[0], here[0] + bond[1 + Backward],
                       here[1] + bond[2 - Backward], here[1] + bond[3]};
    const T best[2] = {before[0] = std::max(ways[0], ways[2]),
                       before[1] = std::max(ways[1], ways[3])};
    return int{ways[2 * state + 1 - next] < least_tied(best[1 - next], tolerance)};
  };
}

// The same in the whole numbers of binary_viterbi.h.
template <class T>
auto binary_crossings(const Sequence<T>& scores) {
  return [leads = Leads(scores)](Index site, Index state, Index next) mutable {
    return int{(2 * state - 1) * leads.at(site) < (1 - 2 * (state ^ next)) * leads.flip};
  };
}

// The regression of one of a bond's two binary states on the other, whose marginals are `p`.
template <class T>
T slope_of(const T* pair, const T* p) {
  return (pair[0] * pair[3] - pair[1] * pair[2]) /
         std::max(p[0] * p[1], std::numeric_limits<T>::min());
}

// With two states, a label that contradicts the path s at t flips a stretch of sites j around it.
// In spins, E(x_j | x_t) = m_j + b_j (x_t - m_t), where the slope b_j is a product over the bonds
// between. So the overlap grows by 2 ((s_t + m_t) sum(s_j b_j) - sum(s_j m_j)).
template <bool Backward, class T, class Crossings>
bool add_side_of_two(const LabelGains<T, 2> job, Crossings crossing) {
  const Index last = job.scores.length - 1;
  T agreement = 0, slopes = 0;
  for (Index step = 0; step < last; ++step) {
    const Index site = Backward ? last - step : step, onward = Backward ? site - 1 : site + 1;
    const Index state = job.path[site], next = job.path[onward];
    const int crosses = (state | next) & ~1 ? -1 : crossing(site, state, next);
    if (crosses < 0) return false;
    const T *pair = job.pairs + 4 * (site - Backward), *own = job.marginals + 2 * site,
            *p = job.marginals + 2 * onward;
    agreement = T(crosses) * (agreement + (own[state] - own[1 - state]));
    slopes = T(crosses) * slope_of(pair, p) * (slopes + T(2 * state - 1));
    job.gain[onward] += 2 * p[1 - next] * (p[next] * T(4 * next - 2) * slopes - agreement);
  }
  return true;
}

template <class T>
void label_gains(Call& call, bool whole) {
  const Chain<T> chain(call);
  const Index N = chain.sites, K = chain.states;
  const CodeArray paths = CodeArray(call.argument({N})).needed();
  const Array<T> marginals = Array<T>(call.argument({N, K})).needed();
  const Array<T> pairs(call.argument({N - 1, K, K}));
  const Array<T> gains = Array<T>(call.result({N})).needed(),
                 wrongs = Array<T>(call.result({N})).needed();
  require(pairs || N == 1, "the pair marginals are missing");
  chain.require_binary_if(whole);
  call.in_parallel<char>(call.rows(), call.rows() * N * K * K * K, [&](char, Index row) {
    T *gain = gains[row], *wrong = wrongs[row];
    const T* p = marginals[row];
    const Codes path = paths[row];
    bool& ok = call.ok(row);
    std::fill_n(gain, N, 0);
    std::fill_n(wrong, N, 0);
    ok &= path[0] >= 0 && !std::isnan(p[0]);
    with_two_states(K, [&](auto fixed) {
      if (!ok) return;
      const LabelGains<T, fixed> sides{chain[row], tie_tolerance<T>(whole), path, p, pairs[row],
                                       gain};
      if constexpr (fixed == 2) {
        const auto both = [&](auto forward, auto backward) {
          return add_side_of_two<false>(sides, forward) && add_side_of_two<true>(sides, backward);
        };
        const Sequence<T>& scores = sides.scores;
        ok = whole && fits_a_byte(scores) ? both(binary_crossings(scores), binary_crossings(scores))
                                          : both(crossings<false>(scores, sides.tolerance),
                                                 crossings<true>(scores, sides.tolerance));
      } else {
        ok = sides.template add_side<false>() && sides.template add_side<true>();
      }
      const Index states = fixed ? fixed : K;
      for (Index site = 0; site < sides.scores.length; ++site) {
        for (Index k = 0; k < states; ++k) wrong[site] += T(k != path[site]) * p[site * states + k];
      }
    });
    if (!ok) std::fill_n(gain, N, kNaN<T>), std::fill_n(wrong, N, kNaN<T>);
  });
}

// What a label at `site` adds on one side, for the decoder that takes each site's likeliest state.
template <class T>
struct SitewiseWalk {
  Index sites, states;
  const T *marginals, *pairs;
  T tolerance;
  PerState<T, 0> covariance = PerState<T, 0>(states * states), next = covariance;

  T gain(Index site, Index direction) {
    const Index K = states;
    const T* own = marginals + site * K;
    T total = 0, largest = 0;
    for (Index a = 0; a < K; ++a) {
      for (Index k = 0; k < K; ++k) covariance[a * K + k] = own[a] * (T(a == k) - own[k]);
      largest = std::max(largest, covariance[a * K + a]);
    }
    for (Index to = site + direction; to >= 0 && to < sites && 4 * largest > tolerance;
         to += direction) {
      const T *from = marginals + (to - direction) * K, *p = marginals + to * K;
      const T* pair = pairs + std::min(to, to - direction) * K * K;
      for (Index i = 0; i < K * K; ++i) next[i] = 0;
      for (Index i = 0; i < K; ++i) {
        const T inverse = 1 / std::max(from[i], T(1e-18));
        for (Index k = 0; k < K; ++k) {
          const T law = pair[direction > 0 ? i * K + k : k * K + i] * inverse;
          for (Index a = 0; a < K; ++a) next[a * K + k] += covariance[a * K + i] * law;
        }
      }
      std::swap(covariance, next);
      largest = 0;
      const Index likeliest = std::max_element(p, p + K) - p;
      for (Index a = 0; a < K; ++a) {
        const T* row = &covariance[a * K];
        T best = 0;
        for (Index k = 0; k < K; ++k) {
          best = std::max(best, own[a] * (p[k] - p[likeliest]) + row[k] - row[likeliest]);
          largest = std::max(largest, std::abs(row[k]));
        }
        total += best;
      }
    }
    return total;
  }
};

// With two states the covariance is one number, which each bond multiplies by its slope. So a
// vector of neighbouring sites walks at once. Past the ends the slopes are 0, which ends each walk.
template <class T>
class WalkOfTwo {
  using V = Vector<T>;
  static constexpr Index kPad = 2 * kLanes<T>;

 public:
  WalkOfTwo(Index sites, const T* marginals, const T* pairs, Scratch<T>& memory)
      : sites_(sites), stride_(sites + 2 * kPad), columns_(memory.reserve(4 * stride_) + kPad) {
    std::fill_n(columns_ - kPad, 4 * stride_, 0);
    for (Index site = 0; site < sites; ++site) {
      const T* p = marginals + 2 * site;
      column(0)[site] = p[0], column(1)[site] = p[1];
      if (site > 0) column(2)[site - 1] = slope_of(pairs + 4 * (site - 1), p);
      if (site + 1 < sites) column(3)[site + 1] = slope_of(pairs + 4 * site, p);
    }
  }

  void write_gains(T tolerance, T* gains) const {
    for (Index site = 0; site < sites_; site += kLanes<T>) {
      const V gain = 2 * (side(site, -1, tolerance) + side(site, 1, tolerance));
      std::memcpy(gains + site, &gain, std::min<Index>(kLanes<T>, sites_ - site) * sizeof(T));
    }
  }

 private:
  // The two marginals, and the slope into each site from its right and from its left.
  T* column(Index which) const { return columns_ + which * stride_; }

  V load(Index which, Index site) const {
    V values;
    std::memcpy(&values, column(which) + site, sizeof values);
    return values;
  }

  V side(Index site, Index direction, T tolerance) const {
    const auto size = [](V x) { return larger(x, -x); };
    const V zero = load(0, site), one = load(1, site);
    V total{}, shared = zero * one;
    for (Index to = site + direction;; to += direction) {
      const auto matters = 4 * size(shared) > std::max(tolerance, T(0));
      if (!any(matters)) return total;
      shared = matters ? shared * load(direction < 0 ? 2 : 3, to) : V{};
      // Only the answer that speaks for the less likely state can overturn the decision.
      const V lead = load(1, to) - load(0, to), answer = (lead < 0) == (shared > 0) ? one : zero;
      total += larger(V{}, 2 * size(shared) - answer * size(lead));
    }
  }

  Index sites_, stride_;
  T* columns_;
};

template <class T>
void sitewise_gains(Call& call) {
  constexpr Index kBlock = 2048;
  const Array<T> marginals = Array<T>(call.argument({kAny, kAny})).needed();
  const Index N = marginals.size(0), K = marginals.size(1), blocks = (N + kBlock - 1) / kBlock;
  const Array<T> pairs(call.argument({N - 1, K, K}));
  const Array<T> tolerance = Array<T>(call.argument({})).needed(),
                 gains = Array<T>(call.result({N})).needed();
  require(pairs || N == 1, "the pair marginals are missing");
  if (K == 2) {
    return call.in_parallel<Scratch<T>>(call.rows(), 16 * call.rows() * N,
                                        [&](auto& memory, Index row) {
                                          if (std::isnan(marginals[row][0]))
                                            return void(std::fill_n(gains[row], N, kNaN<T>));
                                          WalkOfTwo<T>(N, marginals[row], pairs[row], memory)
                                              .write_gains(*tolerance[row], gains[row]);
                                        });
  }
  call.in_parallel<char>(call.rows() * blocks, 64 * call.rows() * N, [&](char, Index item) {
    const Index row = item / blocks, first = item % blocks * kBlock;
    SitewiseWalk<T> walk{N, K, marginals[row], pairs[row], *tolerance[row]};
    for (Index site = first; site < std::min(first + kBlock, N); ++site) {
      const bool bad = std::isnan(walk.marginals[0]);
      gains[row][site] = bad ? kNaN<T> : 2 * (walk.gain(site, -1) + walk.gain(site, 1));
    }
  });
}

// The RV coefficient of the indicators of a bond's two states. `sums` has room for 2 K numbers.
template <class T>
T link_of(const T* joint, Index K, T* sums) {
  T *before = sums, *after = sums + K, shared = 0, own_before = 0, own_after = 0;
  std::fill_n(sums, 2 * K, 0);
  for (Index i = 0; i < K; ++i) {
    for (Index j = 0; j < K; ++j) before[i] += joint[i * K + j], after[j] += joint[i * K + j];
  }
  const auto square = [](T x) { return x * x; };
  for (Index i = 0; i < K; ++i) {
    for (Index j = 0; j < K; ++j) {
      shared += square(joint[i * K + j] - before[i] * after[j]);
      own_before += square((i == j ? before[i] : 0) - before[i] * before[j]);
      own_after += square((i == j ? after[i] : 0) - after[i] * after[j]);
    }
  }
  const T whole = std::sqrt(own_before * own_after);
  return whole > 0 ? std::min<T>(shared / whole, 1) : 0;
}

template <class T>
void links(Call& call) {
  const Array<T> pairs(call.argument({kAny, kAny, kAny}));
  const Index bonds = pairs.size(0), K = pairs.size(1);
  const Array<T> results = Array<T>(call.result({bonds + 1})).needed();
  require(pairs.size(2) == K && K > 0, "pair marginals are square");
  call.in_parallel<Scratch<T>>(
      call.rows(), call.rows() * bonds * K * K, [&](auto& sums, Index row) {
        const T* joint = pairs[row];
        T* link = results[row];
        link[0] = 0;
        for (Index bond = 0; K != 2 && bond < bonds; ++bond) {
          link[bond + 1] = link_of(joint + bond * K * K, K, sums.reserve(2 * K));
        }
        for (Index bond = 0, count = K == 2 ? bonds : 0; bond < count;
             ++bond) {  // the squared correlation
          const T *p = joint + 4 * bond, covariance = p[0] * p[3] - p[1] * p[2];
          const T whole = (p[0] + p[1]) * (p[2] + p[3]) * (p[0] + p[2]) * (p[1] + p[3]);
          const T share = covariance * covariance / whole;
          link[bond + 1] = whole > 0 ? (share < 1 ? share : 1) : 0;
        }
      });
}

}  // namespace bshmm
