// Viterbi for the binary symmetric model, in one byte a site.
//
// A flip costs a whole number and a mismatch 4. The forward message is the lead of state 1 over
// state 0. Where it reaches the cost of a flip, the site's state is settled; elsewhere it copies
// the next site's. A lead of exactly that cost is a tie.
#pragma once

#include "lanes.h"
#include "pieces.h"

namespace bshmm {

constexpr int kByteLanes = 16;
using Bytes = Vector<std::int8_t, kByteLanes>;

// A label adds twice the cost and 1 to a lead of up to the cost, and the sum must fit.
constexpr int kDearestFlip = 42;

template <class T>
bool fits_a_byte(const Sequence<T>& sequence) {
  const T flip = -sequence.transition[1];
  return flip >= 1 && flip <= kDearestFlip && sequence.table[1] == -4 && sequence.obs.narrow &&
         !sequence.labels.wide;
}

// The leads of one sequence, site after site in either direction.
struct Leads {
  template <class T>
  explicit Leads(const Sequence<T>& sequence)
      : obs(sequence.obs.narrow),
        labels(sequence.labels.narrow),
        flip(static_cast<int>(-sequence.transition[1])) {}

  int at(Index site) {
    int field = 4 * ((obs[site] == 1) - (obs[site] == 0));
    if (labels && labels[site] >= 0) field = (labels[site] ? 1 : -1) * (2 * flip + 1);
    return lead = std::min(std::max(lead, -flip), flip) + field;
  }

  const std::int8_t *obs, *labels;
  int flip, lead = 0;
};

template <class T>
class BinaryViterbi {
 public:
  using Memory = Scratch<Bytes>;

  BinaryViterbi(const Decoding<T>& job, const Piece* pieces, Index count, Memory& memory)
      : pieces_(pieces), count_(count) {
    for (Index lane = 0; lane < kByteLanes; ++lane) {  // spare lanes repeat the last piece
      const Piece& piece = pieces[std::min(lane, count - 1)];
      begin_[lane] = piece.begin;
      shortest_ = std::min(shortest_, piece.end - piece.begin);
      const Sequence<T> sequence = job.chain[piece.row];
      obs_[lane] = sequence.obs.narrow;
      labels_[lane] = sequence.labels.narrow;
      prefer_[lane] = job.prefer[piece.row].narrow;
      path_[lane] = job.path[piece.row].narrow;
      flip_[lane] = static_cast<std::int8_t>(-sequence.transition[1]);
      steps_ =
          std::max(steps_, (piece.end - piece.begin + kByteLanes - 1) / kByteLanes * kByteLanes);
    }
    leads_ = memory.reserve(steps_);
  }

  void run(Seams& seams, Index first, std::vector<char>& valid) {
    go_forward();
    trace_back();
    for (Index lane = 0; lane < count_; ++lane) {
      const Piece& piece = pieces_[lane];
      valid[first + lane] = static_cast<char>(invalid_[lane] == 0);
      const auto record = [&](double* seam, Index site) {
        seam[0] = leads_[site - piece.begin][lane];
        seam[1] = site == piece.first ? path_[lane][site] : after_[lane];
      };
      if (piece.begin < piece.first) record(seams.entry(first + lane), piece.first);
      if (piece.stop < piece.end) record(seams.exit(first + lane), piece.stop);
    }
  }

 private:
  // Sixteen sites of each lane, with a vector for each site. Past its end they are MISSING.
  void load(std::int8_t* const* rows, Index tile, Bytes* sites) {
    Bytes invalid{};
    if (tile + kByteLanes <= shortest_) {
#pragma GCC unroll 16
      for (Index lane = 0; lane < kByteLanes; ++lane) {
        std::memcpy(&sites[lane], rows[lane] + begin_[lane] + tile, kByteLanes);
        __builtin_prefetch(rows[lane] + begin_[lane] + std::min(tile + 256, shortest_));
      }
    } else {
      std::fill_n(sites, kByteLanes, all<Bytes>(kMissing));
      for (Index lane = 0; lane < count_; ++lane) {
        const Index left = std::min<Index>(pieces_[lane].end - begin_[lane] - tile, kByteLanes);
        if (left > 0) std::memcpy(&sites[lane], rows[lane] + begin_[lane] + tile, left);
      }
    }
    transpose(sites);
    for (int i = 0; i < kByteLanes; ++i)
      invalid |= (sites[i] > 1) | ((sites[i] < 0) & (sites[i] != all<Bytes>(kMissing)));
    invalid_ |= invalid;
  }

  void go_forward() {
    const Bytes flip = flip_, sure = flip + flip + 1;
    Bytes lead{}, obs[kByteLanes], labels[kByteLanes];
    for (Index tile = 0; tile < steps_; tile += kByteLanes) {
      load(obs_, tile, obs);
      if (labels_[0]) load(labels_, tile, labels);
      for (int i = 0; i < kByteLanes; ++i) {
        Bytes field = obs[i] == 1 ? all<Bytes>(4) : obs[i] == 0 ? all<Bytes>(-4) : Bytes{};
        if (labels_[0]) field = labels[i] == 1 ? sure : labels[i] == 0 ? -sure : field;
        leads_[tile + i] = lead = smaller(larger(lead, -flip), flip) + field;
      }
    }
  }

  // With no lead at the end, the preferred state wins, or else the latest that was seen.
  int last_state(Index lane) const {
    const Piece& piece = pieces_[lane];
    const Index last = piece.end - 1;
    if (leads_[last - piece.begin][lane] != 0) return leads_[last - piece.begin][lane] > 0;
    if (prefer_[lane] && prefer_[lane][last] >= 0) return prefer_[lane][last] == 1;
    for (Index site = last; site >= piece.begin; --site) {
      if (labels_[lane] && labels_[lane][site] >= 0) return labels_[lane][site] == 1;
      if (obs_[lane][site] >= 0) return obs_[lane][site] == 1;
    }
    return 0;
  }

  void trace_back() {
    const Bytes flip = flip_;
    Bytes state{}, prefer[kByteLanes], states[kByteLanes];
    for (Index lane = 0; lane < count_; ++lane)
      state[lane] = static_cast<std::int8_t>(last_state(lane));
    std::fill_n(prefer, kByteLanes, all<Bytes>(kMissing));
    for (Index tile = steps_ - kByteLanes; tile >= 0; tile -= kByteLanes) {
      if (prefer_[0]) load(prefer_, tile, prefer);
      for (int i = kByteLanes; i-- > 0;) {
        const Bytes lead = leads_[tile + i];  // a true comparison is -1
        const Bytes one = lead + (prefer[i] == 0) >= flip, zero = lead - (prefer[i] == 1) <= -flip;
        states[i] = state = (state | one) & ~zero & 1;
      }
      transpose(states);
      for (Index lane = 0; lane < count_; ++lane) store(lane, tile, states[lane]);
    }
  }

  void store(Index lane, Index tile, Bytes states) {
    const Piece& piece = pieces_[lane];
    const Index origin = piece.begin + tile, stop = piece.stop - origin;
    if (origin >= piece.first && stop > kByteLanes) {
      std::memcpy(path_[lane] + origin, &states, kByteLanes);
      __builtin_prefetch(path_[lane] + std::max(origin - 256, piece.first), 1);
      return;
    }
    const Index end = std::min<Index>(stop, kByteLanes);
    for (Index i = std::max<Index>(piece.first - origin, 0); i < end; ++i) {
      path_[lane][origin + i] = states[i];
    }
    if (stop >= 0 && stop < kByteLanes) after_[lane] = states[stop];
  }

  const Piece* pieces_;
  Index count_, steps_ = 0, shortest_ = std::numeric_limits<Index>::max(), begin_[kByteLanes]{};
  std::int8_t *obs_[kByteLanes]{}, *labels_[kByteLanes]{}, *prefer_[kByteLanes]{};
  std::int8_t* path_[kByteLanes]{};
  Bytes flip_{}, invalid_{}, after_{}, *leads_;
};

}  // namespace bshmm
