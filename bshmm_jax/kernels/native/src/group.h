// Pieces side by side, one in each lane: their weights as vectors, a tile of sites at a time.
#pragma once

#include "lanes.h"
#include "pieces.h"

namespace bshmm {

constexpr Index kTile = 64;
// With so few symbols, comparing all lanes with each is quicker than a look-up in each lane.
constexpr Index kFewSymbols = 4;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are moved a word at a time");

// Data of type T in vectors V. `Fixed` is the number of states, or 0 if it is not a constant.
template <class T, class V, int Fixed>
class Group {
 public:
  using Number = Lane<V>;
  using Word = Lane<Mask<V>>;
  static constexpr Index kWidth = sizeof(V) / sizeof(Number), kBytes = sizeof(Word);

  Group(const Chain<T>& chain, const Piece* pieces, Index count, Scratch<V>& scratch)
      : pieces(pieces), count(count), states_(chain.states), varies(chain.bonds > 1) {
    for (Index lane = 0; lane < count; ++lane) {
      sequences[lane] = chain[pieces[lane].row];
      steps = std::max(steps, length(lane));
    }
    const Index K = states(), normals = sequences[0].mean ? 3 * K * sequences[0].channels : 0;
    const Index M = has_few_symbols() ? chain.symbols : 0;
    const Index size = K * K + kTile * (K + 2) + normals + K * M;
    transition = scratch.reserve(size);
    std::fill_n(transition, size, V{});
    evidence = transition + K * K;
    scale = evidence + kTile * K;
    column_ = scale + kTile;
    normal_ = column_ + kTile;
    for (Index lane = 0; normals && lane < count; ++lane) load_normal(lane);
    table_ = normal_ + normals;
    for (Index lane = 0; lane < count; ++lane) {
      for (Index i = 0; i < K * M; ++i) table_[i][lane] = sequences[lane].table[i];
    }
    if (chain.bonds) load_transition(0);
  }

  Index states() const { return Fixed ? Fixed : states_; }
  bool has_few_symbols() const { return sequences[0].table && sequences[0].symbols <= kFewSymbols; }
  Index length(Index lane) const { return pieces[lane].end - pieces[lane].begin; }

  // Calls `use(lane, site, number of sites)` for what each lane has of it.
  template <class Use>
  void computed(Index tile, Use use) const {
    for (Index lane = 0; lane < count; ++lane) {
      const Index sites = std::min(kTile, length(lane) - tile);
      if (sites > 0) use(lane, pieces[lane].begin + tile, sites);
    }
  }

  // The same for the sites that each lane answers for, with the step of the first in the tile.
  template <class Use>
  void kept(Index tile, Use use) const {
    for (Index lane = 0; lane < count; ++lane) {
      const Piece& piece = pieces[lane];
      const Index origin = piece.begin + tile, site = std::max(origin, piece.first);
      const Index sites = std::min(origin + kTile, piece.stop) - site;
      if (sites > 0) use(lane, site - origin, site, sites);
    }
  }

  // A site of each lane, counted from the tile's first and clipped, so that it is exact in V.
  V steps_to(Index Piece::* site, Index tile) const {
    V result = all<V>(-1);
    for (Index lane = 0; lane < count; ++lane) {
      const Index step = pieces[lane].*site - pieces[lane].begin - tile;
      result[lane] = static_cast<Number>(std::clamp<Index>(step, -1, kTile + 1));
    }
    return result;
  }

  // 0 for a piece that starts within its sequence.
  V initial(Index state) const {
    V result{};
    for (Index lane = 0; lane < count; ++lane) {
      if (pieces[lane].begin == 0) result[lane] = sequences[lane].initial[state];
    }
    return result;
  }

  void load_transition(Index step) {
    for (Index lane = 0; lane < count; ++lane) {
      const Index last = std::max<Index>(sequences[lane].length - 2, 0);
      const T* bond = sequences[lane].bond(std::min(pieces[lane].begin + step, last));
      for (Index i = 0; i < states() * states(); ++i) transition[i][lane] = bond[i];
    }
  }

  // Each lane's codes, from `codes_of(lane)`. They are MISSING past its end.
  template <class CodesOf>
  const V* load_codes(Index tile, CodesOf codes_of) {
    if (codes_of(0).narrow) return load_bytes(tile, codes_of);
    std::fill_n(column_, kTile, all<V>(kMissing));
    computed(tile, [&](Index lane, Index site, Index sites) {
      codes_of(lane).visit([&](const auto* codes) {
        for (Index i = 0; i < sites; ++i) column_[i][lane] = static_cast<Number>(codes[site + i]);
      });
    });
    return column_;
  }

  void require_states(V codes) {
    invalid |= ~(((codes >= 0) & (codes < Number(states()))) | (codes == kMissing));
  }

  // Fills `evidence`, labels included, less each site's largest, which goes to `scale`.
  void load_evidence(Index tile) {
    const Index K = states(), size = std::min(kTile, steps - tile);
    if (sequences[0].mean) {
      weigh_normal(tile, size);
    } else if (has_few_symbols()) {
      compare_symbols(tile, size);
    } else {
      if (count < kWidth || tile + kTile > shortest()) std::fill_n(evidence, size * K, V{});
      computed(tile, [&](Index lane, Index site, Index sites) { look_up(lane, site, sites); });
    }
    const V* labels = nullptr;
    if (sequences[0].labels)
      labels = load_codes(tile, [&](Index l) { return sequences[l].labels; });
    const V never = all<V>(-kInfinity<double>);
    Mask<V> valid = ~Mask<V>{};
    for (Index i = 0; i < size; ++i) {
      V *site = evidence + i * K, top = never;
      if (labels) require_states(labels[i]);
      for (Index k = 0; k < K; ++k) {
        valid &= site[k] < kInfinity<Number>;
        if (labels) site[k] = (labels[i] < 0) | (labels[i] == Number(k)) ? site[k] : never;
        top = larger(top, site[k]);
      }
      valid &= top > -kInfinity<Number>;
      for (Index k = 0; k < K; ++k) site[k] -= top;
      scale[i] = top;
    }
    invalid |= ~valid;
  }

  const Piece* const pieces;
  const Index count;
  Sequence<T> sequences[kWidth]{};
  Index steps = 0;
  V *transition, *evidence, *scale;
  Mask<V> invalid{};

 private:
  Index shortest() const {
    Index least = steps;
    for (Index lane = 0; lane < count; ++lane) least = std::min(least, length(lane));
    return least;
  }

  template <class CodesOf>
  const V* load_bytes(Index tile, CodesOf codes_of) {
    Word rows[kWidth][kTile / kBytes];
    std::memset(rows, kMissing, sizeof rows);
    computed(tile, [&](Index lane, Index site, Index sites) {
      const std::int8_t* codes = codes_of(lane).narrow + site;
      // A copy of a constant size is two instructions.
      sites == kTile ? std::memcpy(rows[lane], codes, kTile)
                     : std::memcpy(rows[lane], codes, sites);
    });
    for (Index word = 0; word < kTile / kBytes; ++word) {
      Mask<V> bytes;
      for (Index lane = 0; lane < kWidth; ++lane) bytes[lane] = rows[lane][word];
      for (Index i = 0; i < kBytes; ++i, bytes >>= 8)
        column_[word * kBytes + i] = __builtin_convertvector((bytes & 127) - (bytes & 128), V);
    }
    return column_;
  }

  void compare_symbols(Index tile, Index size) {
    const V* obs = load_codes(tile, [&](Index l) { return sequences[l].obs; });
    const Index K = states(), M = sequences[0].symbols;
    for (Index k = 0; k < K; ++k) {
      V table[kFewSymbols];
      for (Index m = 0; m < kFewSymbols; ++m)
        table[m] = m < M ? table_[k * M + m] : all<V>(kNaN<double>);
      for (Index i = 0; i < size; ++i) {
        V log = obs[i] == kMissing ? V{} : all<V>(kNaN<double>);
        for (Index m = 0; m < kFewSymbols; ++m) log = obs[i] == Number(m) ? table[m] : log;
        evidence[i * K + k] = log;
      }
    }
  }

  void look_up(Index lane, Index site, Index sites) {
    const Sequence<T>& sequence = sequences[lane];
    const Index K = states(), M = sequence.symbols;
    Number* out = reinterpret_cast<Number*>(evidence) + lane;
    if (!sequence.table) {
      const T* values = sequence.values + site * K;
      for (Index i = 0; i < sites * K; ++i) out[i * kWidth] = values[i];
      return;
    }
    sequence.obs.visit([&, table = sequence.table](const auto* obs) {
      __builtin_prefetch(obs + std::min(site + 2 * kTile, sequence.length));
#pragma GCC unroll 4
      for (Index i = 0; i < sites; ++i, out += K * kWidth) {
        const Index symbol = obs[site + i];  // NOLINT(bugprone-signed-char-misuse): a number
        if (static_cast<std::uint64_t>(symbol) < static_cast<std::uint64_t>(M)) {
          for (Index k = 0; k < K; ++k) out[k * kWidth] = table[k * M + symbol];
        } else {
          for (Index k = 0; k < K; ++k) out[k * kWidth] = symbol == kMissing ? 0 : kNaN<Number>;
        }
      }
    });
  }

  void load_normal(Index lane) {
    const Sequence<T>& sequence = sequences[lane];
    for (Index i = 0; i < states() * sequence.channels; ++i) {
      normal_[3 * i][lane] = sequence.mean[i];
      normal_[3 * i + 1][lane] = static_cast<Number>(std::sqrt(0.5) / sequence.std[i]);
      normal_[3 * i + 2][lane] = static_cast<Number>(std::log(sequence.std[i]) + kLogRootTwoPi);
    }
  }

  void weigh_normal(Index tile, Index size) {
    const Index K = states(), D = sequences[0].channels;
    std::fill_n(evidence, size * K, V{});
    for (Index d = 0; d < D; ++d) {
      std::fill_n(column_, size, all<V>(kNaN<double>));
      computed(tile, [&](Index lane, Index site, Index sites) {
        const T* values = sequences[lane].values + site * D + d;
        for (Index i = 0; i < sites; ++i) column_[i][lane] = values[i * D];
      });
      // An infinite value makes every state impossible, which marks the sequence.
      for (Index k = 0; k < K; ++k) {
        const V* normal = normal_ + 3 * (k * D + d);
        const V mean = normal[0], precision = normal[1], constant = normal[2];
        for (Index i = 0; i < size; ++i) {
          const V value = column_[i], z = (value - mean) * precision;
          // NOLINTNEXTLINE(misc-redundant-expression): false at a gap
          evidence[i * K + k] -= value == value ? z * z + constant : V{};
        }
      }
    }
  }

  const Index states_;
  V *column_, *normal_, *table_;

 public:
  const bool varies;
};

}  // namespace bshmm
