// The forward-backward algorithm on probabilities, with a piece of a sequence in each lane.
//
// A state whose probability underflows could matter later, but not if the next step gives every
// state a fair share again. A sequence where that fails is run in float64, and then in logarithms.
#pragma once

#include "group.h"
#include "logarithms.h"

namespace bshmm {

enum class Verdict : char { kFine, kUnderflows, kInvalid };

// What the pieces of one pass report. A seam holds the forward message, and then the marginals.
struct Reports {
  Reports(Index pieces, Index states, Index width)
      : seams(pieces, 2 * states), sums(pieces * width), verdicts(pieces) {}
  Seams seams;
  std::vector<double> sums;
  std::vector<Verdict> verdicts;
};

template <class T, class V, int Fixed>
class ForwardBackward {
  using Number = Lane<V>;
  static constexpr bool kDouble = sizeof(Number) == 8;
  static constexpr Number kFairShare = kDouble ? 1e-140 : 1e-14;

 public:
  struct Memory {
    Scratch<V> tiles, messages, pairs;
  };

  ForwardBackward(const Inference<T>& job, const Piece* pieces, Index count, Memory& memory,
                  Reports& reports, Index first)
      : job_(job),
        group_(job.chain, pieces, count, memory.tiles),
        messages_(memory.messages.reserve(2 * group_.states() *
                                          (job.looks_back() ? group_.steps : kTile))),
        pairs_(job.pairs ? memory.pairs.reserve(std::min(kTile, group_.steps) * group_.states() *
                                                group_.states())
                         : nullptr),
        reports_(reports),
        first_(first) {}

  void run() {
    for (Index lane = 0; job_.marginals && lane < group_.count; ++lane) {
      const Piece& piece = group_.pieces[lane];
      map_pages(job_.marginals[piece.row] + piece.first * group_.states(),
                (piece.stop - piece.first) * group_.states() * sizeof(T));
    }
    exponentiate_transition();
    go_forward();
    bool any_fine = false;
    for (Index lane = 0; lane < group_.count; ++lane) {
      const Verdict sums = underflows_[lane] ? Verdict::kUnderflows : Verdict::kFine;
      reports_.verdicts[first_ + lane] = group_.invalid[lane] ? Verdict::kInvalid : sums;
      any_fine |= reports_.verdicts[first_ + lane] == Verdict::kFine;
    }
    if (any_fine && job_.looks_back()) go_back();
  }

 private:
  double* sums(Index lane) { return &reports_.sums[(first_ + lane) * job_.sums()]; }

  void exponentiate_transition() {
    const auto least = static_cast<Number>(std::log(kFairShare));
    faint_transition_ = Mask<V>{};
    for (Index i = 0; i < group_.states() * group_.states(); ++i) {
      V& weight = group_.transition[i];
      faint_transition_ |= (weight < least) & (weight > -kInfinity<Number>);
      weight = exponential(weight);
    }
  }

  void move_to(Index step) {
    if (!group_.varies) return;
    group_.load_transition(step);
    exponentiate_transition();
  }

  // Each site stores its forward message, and its evidence over its normaliser.
  void go_forward() {
    const Index K = group_.states();
    PerState<V, Fixed> predicted(K), here(K);
    for (Index k = 0; k < K; ++k) {
      const V log = group_.initial(k);
      predicted[k] = exponential(log);
      underflows_ |= (predicted[k] == 0) & (log > -kInfinity<Number>)&(kDouble ? -1 : 0);
    }
    Product<V> norms;
    for (Index tile = 0; tile < group_.steps; tile += kTile) {
      group_.load_evidence(tile);
      const Index size = std::min(kTile, group_.steps - tile);
      const V first = group_.steps_to(&Piece::first, tile),
              stop = group_.steps_to(&Piece::stop, tile);
      const V end = group_.steps_to(&Piece::end, tile);
      V *const stored = messages_ + (job_.looks_back() ? 2 * K * tile : 0), scales{};
      for (Index i = 0; i < size; ++i) {
        for (Index k = 0; k < K; ++k)
          stored[(2 * i + 1) * K + k] = exponential(group_.evidence[i * K + k]);
      }
      Mask<V> underflows{};
      for (Index i = 0; i < size; ++i) {
        V *forward = stored + 2 * i * K, *evidence = forward + K, norm{};
        for (Index k = 0; k < K; ++k) norm += here[k] = predicted[k] * evidence[k];
        const V inverse = 1 / norm;
        // Zeros that the model itself holds lose nothing. Only float64 has the range to allow them.
        Mask<V> lossy = ~Mask<V>{};
        move_to(tile + i);
        if constexpr (kDouble) lossy = faint_transition_;
        for (Index k = 0; k < K; ++k) {
          if constexpr (kDouble) {
            const auto possible =
                (predicted[k] > 0) & (group_.evidence[i * K + k] > -kInfinity<Number>);
            lossy |= possible & (here[k] < kFairShare);
            evidence[k] = possible ? evidence[k] : V{};
          }
          forward[k] = here[k] *= inverse;
          evidence[k] *= inverse;
        }
        transform(here, group_.transition, K, K, 1, predicted, std::multiplies<>(), std::plus<>());
        V least = predicted[0];
        for (Index k = 1; k < K; ++k) least = smaller(least, predicted[k]);
        underflows |= ~(norm >= kFairShare) & (end > Number(i));
        underflows |= lossy & (least < kFairShare) & (end > Number(i + 1));
        const auto kept = (first <= Number(i)) & (stop > Number(i));
        norms.multiply(kept ? norm : all<V>(1));
        scales += kept ? group_.scale[i] : V{};
      }
      underflows_ |= underflows;
      for (Index lane = 0; lane < group_.count; ++lane) {
        sums(lane)[0] += scales[lane] + std::log(2.0) * static_cast<double>(norms.exponent[lane]);
      }
      norms.exponent = Mask<V>{};
      record_seams(tile, stored, 2 * K, 0);
      if (!job_.causal || !job_.marginals) continue;
      for (Index i = 0; i < size; ++i) std::copy_n(stored + 2 * i * K, K, group_.evidence + i * K);
      write(job_.marginals, tile, group_.evidence, K, false);
    }
    for (Index lane = 0; lane < group_.count; ++lane)
      sums(lane)[0] += std::log(double{norms.mantissa[lane]});
  }

  void go_back() {
    const Index K = group_.states();
    PerState<V, Fixed> ahead(K), backward(K);
    PerState<V, Fixed * Fixed> pairs(job_.transitions ? K * K : 0);
    V* const marginals = group_.evidence;
    for (Index tile = (group_.steps - 1) / kTile * kTile; tile >= 0; tile -= kTile) {
      const V first = group_.steps_to(&Piece::first, tile),
              stop = group_.steps_to(&Piece::stop, tile);
      const V end = group_.steps_to(&Piece::end, tile);
      for (Index i = std::min(kTile, group_.steps - tile); i-- > 0;) {
        move_to(tile + i);
        const V *forward = messages_ + 2 * K * (tile + i), *transition = group_.transition;
        const auto goes_on = end > Number(i + 1);
        V *here = marginals + i * K, total{};
        transform(ahead, transition, K, 1, K, backward, std::multiplies<>(), std::plus<>());
        for (Index from = 0; from < K; ++from) {
          backward[from] = goes_on ? backward[from] : all<V>(1);
          total += here[from] = forward[from] * backward[from];
        }
        const V inverse = 1 / total;
        const auto bond = goes_on & (first <= Number(i)) & (stop > Number(i));
        for (Index from = 0; job_.transitions && from < K; ++from) {
          const V share = forward[from] * inverse;
          for (Index k = 0; k < K; ++k) pairs[from * K + k] += bond ? share * ahead[k] : V{};
        }
        for (Index from = 0; job_.pairs && from < K; ++from) {
          const V share = forward[from] * inverse;
          for (Index k = 0; k < K; ++k)
            pairs_[(i * K + from) * K + k] = share * transition[from * K + k] * ahead[k];
        }
        for (Index k = 0; k < K; ++k) {
          here[k] *= inverse;
          ahead[k] = forward[K + k] * backward[k];
        }
      }
      for (Index i = 0; job_.transitions && i < K * K; ++i) {
        const V count = group_.transition[i] > 0 ? pairs[i] * group_.transition[i] : V{};
        for (Index lane = 0; lane < group_.count; ++lane) sums(lane)[1 + i] += count[lane];
        pairs[i] = V{};
      }
      record_seams(tile, marginals, K, K);
      if (job_.marginals) write(job_.marginals, tile, marginals, K, false);
      if (job_.pairs) write(job_.pairs, tile, pairs_, K * K, true);
      if (job_.initial) count_sites(tile, marginals);
      if (job_.symbols && group_.has_few_symbols()) count_few_symbols(tile, marginals, first, stop);
    }
  }

  void record_seams(Index tile, const V* messages, Index stride, Index offset) {
    group_.computed(tile, [&](Index lane, Index site, Index sites) {
      const auto record = [&](double* seam, Index step) {
        for (Index k = 0; step >= 0 && step < sites && k < group_.states(); ++k) {
          seam[offset + k] = messages[step * stride + k][lane];
        }
      };
      // A forward message is handed on from the site before the seam.
      const Index origin = site + (offset == 0);
      record(reports_.seams.entry(first_ + lane), group_.pieces[lane].first - origin);
      record(reports_.seams.exit(first_ + lane), group_.pieces[lane].stop - origin);
    });
  }

  // Writes `size` numbers for each site that is kept, or for each of its bonds.
  void write(const Array<T>& results, Index tile, const V* values, Index size, bool bonds) const {
    constexpr Index kWidth = sizeof(V) / sizeof(Number);
    T* whole[kWidth]{};
    group_.kept(tile, [&](Index lane, Index step, Index site, Index sites) {
      T* out = results[group_.pieces[lane].row] + site * size;
      sites = std::min(sites, group_.sequences[lane].length - bonds - site);
      if (std::is_same_v<T, Number> && sites == kTile) {
        whole[lane] = out;
        return;
      }
      for (Index i = 0; i < sites * size; ++i) out[i] = T(values[step * size + i][lane]);
    });
    if (std::none_of(whole, whole + kWidth, [](T* out) { return out; })) return;
    for (Index first = 0; first < kTile * size; first += kWidth) {
      V square[kWidth];
      for (Index i = 0; i < kWidth; ++i) square[i] = values[first + i];
      transpose(square);
      for (Index lane = 0; lane < kWidth; ++lane) {
        if (whole[lane]) std::memcpy(whole[lane] + first, &square[lane], sizeof(V));
      }
    }
  }

  void count_sites(Index tile, const V* marginals) {
    const Index K = group_.states(), M = job_.chain.symbols;
    group_.kept(tile, [&](Index lane, Index step, Index site, Index sites) {
      for (Index k = 0; site == 0 && k < K; ++k) {
        job_.initial[group_.pieces[lane].row][k] = static_cast<T>(marginals[k][lane]);
      }
      if (!job_.symbols || group_.has_few_symbols()) return;
      double* counts = sums(lane) + job_.symbols_at();
      group_.sequences[lane].obs.visit([&](const auto* obs) {
        for (Index i = 0; i < sites; ++i) {
          const Index symbol = obs[site + i];  // NOLINT(bugprone-signed-char-misuse): a number
          if (symbol < 0 || symbol >= M) continue;
          for (Index k = 0; k < K; ++k)
            counts[k * M + symbol] += marginals[(step + i) * K + k][lane];
        }
      });
    });
  }

  void count_few_symbols(Index tile, const V* marginals, V first, V stop) {
    const Index K = group_.states(), M = job_.chain.symbols;
    const V* obs = group_.load_codes(tile, [&](Index l) { return group_.sequences[l].obs; });
    for (Index at = 0; at < K * M; ++at) {
      const Index k = at / M;
      const auto symbol = static_cast<Number>(at % M);
      V total{}, step{};
      for (Index i = 0; i < std::min(kTile, group_.steps - tile); ++i, step += 1)
        total += (obs[i] == symbol) & (first <= step) & (step < stop) ? marginals[i * K + k] : V{};
      for (Index lane = 0; lane < group_.count; ++lane)
        sums(lane)[job_.symbols_at() + at] += total[lane];
    }
  }

  const Inference<T>& job_;
  Group<T, V, Fixed> group_;
  V *messages_, *pairs_;
  Reports& reports_;
  Index first_;
  Mask<V> underflows_{}, faint_transition_{};
};

}  // namespace bshmm
