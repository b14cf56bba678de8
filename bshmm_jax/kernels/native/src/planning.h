// What labels remove between them, and the best batch at a price. See scan/planning.py.
#pragma once

#include "gains.h"
#include "lanes.h"

namespace bshmm {

constexpr double kForgotten = 1e-6;

// The operands that describe a decoder and the posterior by which it is judged.
template <class T>
struct Judged {
  explicit Judged(Call& call)
      : chain(call),
        paths(call.argument({chain.sites})),
        marginals(Array<T>(call.argument({chain.sites, chain.states})).needed()),
        pairs(call.argument({chain.sites - 1, chain.states, chain.states})) {
    require(pairs || chain.sites == 1, "the pair marginals are missing");
    for (Index row = 0; row < call.rows(); ++row) {
      call.ok(row) &= !std::isnan(marginals[row][0]);
      const Codes path = paths[row];
      for (Index site = 0; paths && call.ok(row) && site < chain.length(row); ++site) {
        call.ok(row) = path[site] >= 0 && path[site] < chain.states;
      }
    }
  }
  Chain<T> chain;
  CodeArray paths;  // absent for the sitewise decoder
  Array<T> marginals, pairs;
};

// Follows a label at one site along its sequence, for each answer `a` that it may get.
template <class T, int Fixed>
class Stretch {
  using Vectors = PerState<T, Fixed>;
  using Matrix = PerState<T, Fixed * Fixed>;

 public:
  Stretch(const Judged<T>& job, Index row, bool whole)
      : sequence_(job.chain[row]),
        path_(job.paths[row]),
        marginals_(job.marginals[row]),
        pairs_(job.pairs[row]),
        tolerance_(tie_tolerance<T>(whole)),
        here_(K()),
        scores_(K() * K()),
        joint_(K() * K()),
        law_(K() * K()),
        next_(K() * K()),
        right_(K() * K() * K()) {}

  Index K() const { return Fixed ? Fixed : sequence_.states; }

  // With no label before it, there is one answer: the start of the sequence.
  void start_at(Index site, bool labelled) {
    site_ = site, first_ = labelled ? site : -1, answers_ = labelled ? K() : 1;
    for (Index a = 0; a < K(); ++a) {
      for (Index k = 0; k < K(); ++k) {
        scores_[a * K() + k] = labelled ? (a == k ? 0 : -kInfinity<T>) : sequence_.initial[k];
        joint_[a * K() + k] = !labelled || a == k ? marginals_[site * K() + k] : 0;
      }
    }
    if (!labelled) weigh_site();
    for (Index i = 0; i < K() * K() * K(); ++i) right_[i] = 0;
    history_.clear();
  }

  // Moves on one site. `pointers`, if given, gets the back-pointers of the first answer.
  void step(int* pointers = nullptr) {
    load_law(site_, law_);
    if (path_) {
      count_site();
      for (Index a = 0; a < answers_; ++a) cross_bond(a, pointers);
    } else if (site_ > first_) {
      history_.insert(history_.end(), &joint_[0], &joint_[0] + K() * K());
    }
    multiply(joint_, law_);
    ++site_;
    if (path_) weigh_site();
  }

  // The errors removed since the first label, if there is another here.
  double removed() {
    if (!path_) return removed_sitewise(false);
    double total = 0;
    for (Index a = 0; a < answers_; ++a) {
      for (Index b = 0; b < K(); ++b) total += right_[(a * K() + b) * K() + b];
    }
    return total;
  }

  // The same if the sequence ends here, with no label.
  double removed_to_the_end() {
    if (!path_) return site_ > first_ ? removed_sitewise(true) : 0;
    count_site();
    double total = 0;
    for (Index a = 0; a < answers_; ++a) {
      const Index last = choose([&](Index k) { return scores_[a * K() + k]; }).second;
      for (Index r = 0; r < K(); ++r) total += right_[(a * K() + last) * K() + r];
    }
    return total;
  }

  const T* scores() const { return &scores_[0]; }

  // The first site at which the best paths' scores no longer depend on the label at `site`.
  Index scores_forget(Index site, Index stop, const T* unlabelled) {
    const T* own = unlabelled + site * K();
    for (start_at(site, true); site_ + 1 < stop;) {
      for (Index a = 0; a < K(); ++a) {
        for (Index k = 0; k < K(); ++k) here_[k] = arrival(a, k).first;
        std::copy_n(&here_[0], K(), &scores_[a * K()]);
      }
      ++site_;
      weigh_site();
      bool same = true;
      for (Index i = 0; i < K() * K(); ++i) {
        const T score = scores_[i], usual = unlabelled[site_ * K() + i % K()];
        const bool unreached =
            own[i / K()] == -kInfinity<T> || !(marginals_[site * K() + i / K()] > 0);
        same &= unreached || score == usual ||
                (usual > -kInfinity<T> && std::abs(score - usual) <= tolerance_ * (1 - usual) / 4);
      }
      if (same) return site_;
    }
    return -1;
  }

  // The first site toward `stop` at which the posterior no longer depends on a label at `site`.
  Index posterior_forgets(Index site, Index stop) {
    const Index direction = stop > site ? 1 : -1;
    for (Index i = 0; i < K() * K(); ++i) joint_[i] = T(i / K() == i % K());
    for (Index to = site + direction; to != stop; to += direction) {
      load_law(std::min(to, to - direction), law_, direction < 0);
      multiply(joint_, law_);
      T apart = 0;
      for (Index k = 0; k < K(); ++k) {
        T least = 1, most = 0;
        for (Index a = 0; a < K(); ++a)
          least = std::min(least, joint_[a * K() + k]), most = std::max(most, joint_[a * K() + k]);
        apart += most - least;
      }
      if (apart <= 2 * kForgotten) return to;
    }
    return -1;
  }

 private:
  // P(the state across a bond | this one). A state that is ruled out tells nothing.
  void load_law(Index bond, Matrix& law, bool backward = false) const {
    const T *pair = pairs_ + bond * K() * K(), *across = marginals_ + (bond + !backward) * K();
    for (Index i = 0; i < K(); ++i) {
      T total = 0;
      for (Index k = 0; k < K(); ++k)
        total += law[i * K() + k] = pair[backward ? k * K() + i : i * K() + k];
      const T inverse = 1 / total;
      for (Index k = 0; k < K(); ++k)
        law[i * K() + k] = total > T(1e-30) ? law[i * K() + k] * inverse : across[k];
    }
  }

  void multiply(Matrix& left, const Matrix& right) { product(left, right), std::swap(left, next_); }

  void product(const Matrix& left, const Matrix& right) {
    for (Index i = 0; i < K(); ++i) {
      for (Index k = 0; k < K(); ++k) {
        T total = 0;
        for (Index m = 0; m < K(); ++m) total += left[i * K() + m] * right[m * K() + k];
        next_[i * K() + k] = total;
      }
    }
  }

  void weigh_site() {
    sequence_.weigh(site_, K(), here_);
    const T top = *std::max_element(&here_[0], &here_[0] + K());
    for (Index a = 0; a < answers_; ++a) {
      T *scores = &scores_[a * K()], best = -std::numeric_limits<T>::max();
      for (Index k = 0; k < K(); ++k) best = std::max(best, scores[k] += here_[k] - top);
      for (Index k = 0; k < K(); ++k) scores[k] -= best;
    }
  }

  // The best score and its state. A tie goes to the path, or else to the lowest.
  template <class Score>
  std::pair<T, Index> choose(Score score) const {
    T best = -kInfinity<T>;
    for (Index k = 0; k < K(); ++k) best = std::max(best, score(k));
    const T least = least_tied(best, tolerance_);
    Index state = path_[site_];
    if (score(state) >= least) return {best, state};
    for (Index k = K(); k-- > 0;) state = score(k) >= least ? k : state;
    return {best, state};
  }

  std::pair<T, Index> arrival(Index answer, Index state) const {
    const T* bond = sequence_.bond(site_);
    return choose([&](Index k) { return scores_[answer * K() + k] + bond[k * K() + state]; });
  }

  void count_site() {
    const Index state = path_[site_];
    for (Index a = 0; site_ > first_ && a < answers_; ++a) {
      for (Index s = 0; s < K(); ++s) {
        for (Index r = 0; r < K(); ++r)
          right_[(a * K() + s) * K() + r] += joint_[a * K() + r] * T((s == r) - (state == r));
      }
    }
  }

  void cross_bond(Index a, int* pointers) {
    T* right = &right_[a * K() * K()];
    for (Index s = 0; s < K(); ++s) {
      const auto [best, from] = arrival(a, s);
      here_[s] = best;
      if (pointers) pointers[s] = static_cast<int>(from);
      for (Index r = 0; r < K(); ++r) {
        T total = 0;
        for (Index k = 0; k < K(); ++k) total += right[from * K() + k] * law_[k * K() + r];
        next_[s * K() + r] = total;
      }
    }
    std::copy_n(&here_[0], K(), &scores_[a * K()]);
    std::copy_n(&next_[0], K() * K(), right);
  }

  double removed_sitewise(bool ends) {
    Matrix& later = scores_;  // P(the second answer | a site's state)
    for (Index i = 0; i < K() * K(); ++i) later[i] = T(ends ? i % K() == 0 : i / K() == i % K());
    double total = 0;
    for (Index site = ends ? site_ : site_ - 1; site > first_; --site) {
      if (site < site_) load_law(site, law_), product(law_, later), std::swap(later, next_);
      const T* joint = site < site_ ? &history_[(site - first_ - 1) * K() * K()] : &joint_[0];
      const T* p = marginals_ + site * K();
      const Index likeliest = std::max_element(p, p + K()) - p;
      for (Index a = 0; a < K(); ++a) {
        for (Index b = 0; b < K(); ++b) {
          T best = 0;
          for (Index k = 0; k < K(); ++k)
            best = std::max(best, joint[a * K() + k] * later[k * K() + b]);
          total += best - joint[a * K() + likeliest] * later[likeliest * K() + b];
        }
      }
    }
    return total;
  }

  const Sequence<T> sequence_;
  const Codes path_;
  const T *marginals_, *pairs_;
  const T tolerance_;
  Index site_ = 0, first_ = 0, answers_ = 0;
  Vectors here_;
  Matrix scores_, joint_, law_, next_;
  PerState<T, Fixed * Fixed * Fixed> right_;
  std::vector<T> history_;
};

// Runs `work(stretch, row, site)` on every site of the rows that are not bad.
template <class T, class Work>
void at_each_site(Call& call, const Judged<T>& job, bool whole, Work work) {
  constexpr Index kBlock = 256;
  const Index blocks = (job.chain.sites + kBlock - 1) / kBlock;
  call.in_parallel<char>(
      call.rows() * blocks, 256 * call.rows() * job.chain.sites, [&](char, Index item) {
        const Index row = item / blocks, first = item % blocks * kBlock;
        if (!call.ok(row)) return;
        with_two_states(job.chain.states, [&](auto fixed) {
          Stretch<T, fixed> stretch(job, row, whole);
          for (Index site = first; site < std::min(first + kBlock, job.chain.length(row)); ++site)
            work(stretch, row, site);
        });
      });
}

// The latest site at which the best paths into all states of `site` run along `path`.
template <class T>
Index paths_merge(Index site, Index stop, Index K, Codes path, const T* scores,
                  const int* pointers) {
  Index merged = site;
  for (Index k = 0; k < K; ++k) {
    Index at = site, state = scores[site * K + k] > -kInfinity<T> ? k : path[site];
    for (; state != path[at]; state = pointers[at * K + state]) {
      if (--at == stop) return -1;
    }
    merged = std::min(merged, at);
  }
  return merged;
}

template <class T>
void horizons(Call& call, bool whole) {
  const Judged<T> job(call);
  const Index N = job.chain.sites, K = job.chain.states;
  const Array<std::int32_t> windows = Array<std::int32_t>(call.argument({})).needed();
  const Array<std::int32_t> horizon = Array<std::int32_t>(call.result({N})).needed();
  const Array<T> leftward = Array<T>(call.result({N})).needed();
  const Index stored = job.paths ? call.rows() * N * K : 0;
  std::vector<T> scores(stored);
  std::vector<int> pointers(stored), left(call.rows() * N);
  call.in_parallel<char>(call.rows(), 64 * call.rows() * N, [&](char, Index row) {
    std::fill_n(horizon[row], N, 0), std::fill_n(leftward[row], N, 0);
    if (!call.ok(row) || !job.paths) return;
    with_two_states(K, [&](auto fixed) {
      Stretch<T, fixed> stretch(job, row, whole);
      stretch.start_at(0, false);
      for (Index site = 0; site < job.chain.length(row); ++site) {
        if (site > 0) stretch.step(&pointers[(row * N + site - 1) * K]);
        leftward[row][site] = static_cast<T>(stretch.removed());
        std::copy_n(stretch.scores(), K, &scores[(row * N + site) * K]);
      }
    });
  });
  at_each_site(call, job, whole, [&](auto& stretch, Index row, Index site) {
    const Index window = std::max(*windows[row], 1),
                before = std::max<Index>(site - window - 1, -1);
    const Index stop = std::min(site + window + 1, job.chain.length(row)), origin = row * N * K;
    if (job.paths) {
      horizon[row][site] = static_cast<int>(stretch.scores_forget(site, stop, &scores[origin]));
      left[row * N + site] = static_cast<int>(
          paths_merge(site, before, K, job.paths[row], &scores[origin], &pointers[origin]));
    } else {
      horizon[row][site] = static_cast<int>(stretch.posterior_forgets(site, stop));
      left[row * N + site] = static_cast<int>(stretch.posterior_forgets(site, before));
      leftward[row][site] =
          SitewiseWalk<T>{N, K, job.marginals[row], job.pairs[row], kForgotten}.gain(site, -1);
    }
  });
  for (Index row = 0; row < call.rows(); ++row) {
    const Index length = call.ok(row) ? job.chain.length(row) : 0;
    int *merged = &left[row * N], *out = horizon[row];
    for (Index site = 1; site < length; ++site)
      merged[site] = std::max(merged[site], merged[site - 1]);
    for (Index site = length, far = length, forgets = length; site-- > 0;) {
      if (out[site] >= 0) forgets = std::min<Index>(forgets, out[site]);
      while (far > site + 1 && merged[far - 1] >= forgets) --far;
      out[site] = static_cast<int>(far);
    }
  }
}

template <class T>
void onward_gains(Call& call, bool whole) {
  const Judged<T> job(call);
  const Index N = job.chain.sites;
  const Array<T> leftward = Array<T>(call.argument({N})).needed();
  const Array<std::int32_t> spans = Array<std::int32_t>(call.argument({N})).needed(),
                            offsets(call.argument({N}));
  const Array<T> table = Array<T>(call.result({kAny})).needed();
  const Index size = table.size(0);
  for (Index row = 0; row < call.rows(); ++row) std::fill_n(table[row], size, 0);
  at_each_site(call, job, whole, [&](auto& stretch, Index row, Index site) {
    const Index length = job.chain.length(row),
                span = std::min<Index>(spans[row][site], length - site);
    const Index offset = offsets ? offsets[row][site] : site, entries = offsets ? span : 1;
    if (span < 1 || offset < 0 || offset + entries > size) return;
    const T* alone = leftward[row];
    T* out = table[row] + offset;
    stretch.start_at(site, true);
    for (Index next = site + 1; next <= site + span; ++next) {
      if (next < length) stretch.step();
      if (!offsets && next < site + span) continue;
      *out++ = static_cast<T>(next < length ? stretch.removed() - alone[next]
                                            : stretch.removed_to_the_end());
    }
  });
}

template <class T>
void priced_batch(Call& call) {
  const Array<T> worths = Array<T>(call.argument({kAny})).needed();
  const Index N = worths.size(0);
  const Array<T> table = Array<T>(call.argument({kAny})).needed(), slacks(call.argument({N}));
  const Array<std::int32_t> spans = Array<std::int32_t>(call.argument({N})).needed();
  const Array<std::int32_t> offsets = Array<std::int32_t>(call.argument({N})).needed();
  const Array<bool> masks = Array<bool>(call.result({N})).needed();
  const Array<T> totals = Array<T>(call.result({})).needed();
  call.in_parallel<Scratch<double>>(
      call.rows(), 16 * call.rows() * N, [&](auto& memory, Index row) {
        // The worth of the best batch that starts at each site, and of the best from there on.
        double *value = memory.reserve(2 * N + 3), *onward = value + N + 1;
        value[N] = -kInfinity<double>, onward[N] = onward[N + 1] = 0;
        const T *worth = worths[row], *entries = table[row], *slack = slacks[row];
        const std::int32_t *span = spans[row], *offset = offsets[row];
        const auto beyond = [&](Index i) {
          return entries[offset[i] + span[i] - 1] + (slack ? slack[i] : 0.0) +
                 onward[i + span[i] + 1];
        };
        for (Index i = N; i-- > 0;) {
          value[i] = -kInfinity<double>;
          if (span[i] > 0 && span[i] <= N - i && offset[i] >= 0 &&
              Index{offset[i]} + span[i] <= table.size(0) && worth[i] > -kInfinity<T>) {
            double best[4] = {beyond(i), value[i], value[i], value[i]};
            for (Index d = 0; d < span[i]; ++d)
              best[d % 4] = larger(value[i + 1 + d] + entries[offset[i] + d], best[d % 4]);
            value[i] = worth[i] + std::max({best[0], best[1], best[2], best[3]});
          }
          onward[i] = larger(value[i], onward[i + 1]);
        }
        *totals[row] = static_cast<T>(onward[0]);
        bool* mask = masks[row];
        std::fill_n(mask, N, false);
        for (Index i = 0, free = 1; i < N;) {
          if (free && !(onward[i] > 0)) break;
          while (free && i < N && value[i] != onward[i]) ++i;
          if (i == N) break;
          mask[i] = true;
          Index next = i + span[i] + 1;
          double best = beyond(i);
          for (Index d = 0; d < span[i]; ++d) {
            if (const double near = value[i + 1 + d] + entries[offset[i] + d]; near > best)
              best = near, next = i + 1 + d;
          }
          free = next > i + span[i], i = next;
        }
      });
}

}  // namespace bshmm
