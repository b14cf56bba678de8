// The Viterbi algorithm, with a piece of a sequence in each lane.
#pragma once

#include "binary_viterbi.h"
#include "group.h"

namespace bshmm {

// A seam holds the forward message, the latest state seen, and on the way back the state and hint.
template <class T, class V, int Fixed>
class Viterbi {
 public:
  struct Memory {
    Scratch<V> tiles, forward;
  };

  Viterbi(const Decoding<T>& job, const Piece* pieces, Index count, Memory& memory)
      : job_(job),
        group_(job.chain, pieces, count, memory.tiles),
        forward_(memory.forward.reserve(group_.steps * width())) {}

  void run(Seams& seams, Index first, std::vector<char>& valid) {
    go_forward();
    trace_back(seams, first);
    for (Index lane = 0; lane < group_.count; ++lane) {
      valid[first + lane] = !group_.invalid[lane];
      const Piece& piece = group_.pieces[lane];
      const auto record = [&](double* seam, Index site) {
        const V* message = forward_ + (site - piece.begin) * width();
        for (Index k = 0; k < width(); ++k) seam[k] = message[k][lane];
      };
      if (piece.begin < piece.first) record(seams.entry(first + lane), piece.first);
      if (piece.stop < piece.end) record(seams.exit(first + lane), piece.stop);
    }
  }

 private:
  Index width() const { return group_.states() + (Fixed == 2); }

  void go_forward() {
    const Index K = group_.states();
    PerState<V, Fixed> before(K), here(K);
    for (Index k = 0; k < K; ++k) before[k] = group_.initial(k);
    V latest = all<V>(kMissing), seen[kTile];
    for (Index tile = 0; tile < group_.steps; tile += kTile) {
      group_.load_evidence(tile);
      const Index size = std::min(kTile, group_.steps - tile);
      if constexpr (Fixed == 2) states_seen(tile, size, seen);
      const V end = group_.steps_to(&Piece::end, tile);
      Mask<V> impossible{};
      for (Index i = 0; i < size; ++i) {
        V *out = forward_ + (tile + i) * width(), best = all<V>(-kInfinity<double>);
        for (Index k = 0; k < K; ++k) {
          here[k] = before[k] + group_.evidence[i * K + k];
          best = larger(best, here[k]);
        }
        impossible |= ~(best > -kInfinity<T>)&(end > T(i));
        for (Index k = 0; k < K; ++k) out[k] = here[k] -= best;
        if constexpr (Fixed == 2) out[2] = latest = seen[i] < 0 ? latest : seen[i];
        if (group_.varies) group_.load_transition(tile + i);
        transform(here, group_.transition, K, K, 1, before, std::plus<>(),
                  [](V a, V b) { return larger(a, b); });
      }
      group_.invalid |= impossible;
    }
  }

  void states_seen(Index tile, Index size, V* seen) {
    if (job_.whole) {
      const auto& sequences = group_.sequences;
      std::copy_n(group_.load_codes(tile, [&](Index l) { return sequences[l].obs; }), size, seen);
      const V* labels = group_.load_codes(tile, [&](Index l) { return sequences[l].labels; });
      for (Index i = 0; i < size; ++i) seen[i] = labels[i] < 0 ? seen[i] : labels[i];
      return;
    }
    for (Index i = 0; i < size; ++i) {
      V zero = group_.evidence[2 * i], one = group_.evidence[2 * i + 1];
      if (tile + i == 0) zero += group_.initial(0), one += group_.initial(1);
      seen[i] = one > zero ? all<V>(1) : one < zero ? V{} : all<V>(kMissing);
    }
  }

  // The weights of the steps into each lane's `state`. With many states, only lanes that moved.
  [[gnu::always_inline]] void load_column(V state, V& loaded, PerState<V, Fixed>& column) const {
    const Index K = group_.states();
    for (Index from = 0; from < Fixed; ++from) {
      const V* row = group_.transition + from * K;
      column[from] = row[0];
      for (Index k = 1; k < K; ++k) column[from] = state == T(k) ? row[k] : column[from];
    }
    for (Index lane = 0; !Fixed && lane < group_.count; ++lane) {
      if (!group_.varies && state[lane] == loaded[lane]) continue;
      const V* into = group_.transition + static_cast<Index>(state[lane]);
      for (Index from = 0; from < K; ++from) column[from][lane] = into[from * K][lane];
    }
    loaded = state;
  }

  void trace_back(Seams& seams, Index first) {
    const Index K = group_.states();
    const T tolerance = tie_tolerance<T>(job_.whole);
    PerState<V, Fixed> scores(K), onward(K);
    V column = all<V>(-1);
    V state{}, hint = all<V>(Fixed == 2 ? 0 : kMissing), states[kTile], hints[kTile];
    for (Index tile = (group_.steps - 1) / kTile * kTile; tile >= 0; tile -= kTile) {
      const V end = group_.steps_to(&Piece::end, tile);
      const V* prefer = nullptr;
      if (job_.prefer) {
        prefer =
            group_.load_codes(tile, [&](Index l) { return job_.prefer[group_.pieces[l].row]; });
      }
      for (Index i = std::min(kTile, group_.steps - tile); i-- > 0;) {
        if (group_.varies) group_.load_transition(tile + i);
        const V* message = forward_ + (tile + i) * width();
        const auto goes_on = end > T(i + 1);
        V best = all<V>(-kInfinity<double>);
        load_column(state, column, onward);
        for (Index from = 0; from < K; ++from) {
          scores[from] = message[from] + (goes_on ? onward[from] : V{});
          best = larger(best, scores[from]);
        }
        if constexpr (Fixed == 2) hints[i] = hint = message[2] < 0 ? hint : message[2];
        V wish = hint;
        if (prefer) {
          group_.require_states(prefer[i]);
          wish = prefer[i] < 0 ? hint : prefer[i];
        }
        const V least = least_tied(best, tolerance);
        Mask<V> granted{};
        for (Index k = K; k-- > 0;) {
          state = scores[k] >= least ? all<V>(double(k)) : state;
          granted |= (scores[k] >= least) & (wish == T(k));
        }
        states[i] = state = granted ? wish : state;
      }
      store(tile, states, hints, seams, first);
    }
  }

  void store(Index tile, const V* states, const V* hints, Seams& seams, Index first) {
    constexpr Index kBytes = Group<T, V, Fixed>::kBytes;
    Mask<V> words[kTile / kBytes]{};
    for (Index i = 0; i < std::min(kTile, group_.steps - tile); ++i)
      words[i / kBytes] |= (__builtin_convertvector(states[i], Mask<V>) & 127) << (i % kBytes * 8);
    group_.kept(tile, [&](Index lane, Index step, Index site, Index sites) {
      const Codes path = job_.path[group_.pieces[lane].row];
      for (Index i = 0; !path.narrow && i < sites; ++i)
        path.set(site + i, static_cast<int>(states[step + i][lane]));
      if (!path.narrow) return;
      Lane<Mask<V>> row[kTile / kBytes];
      for (Index i = 0; i < kTile / kBytes; ++i) row[i] = words[i][lane];
      std::memcpy(path.narrow + site, reinterpret_cast<const char*>(row) + step, sites);
    });
    group_.computed(tile, [&](Index lane, Index site, Index sites) {
      const auto record = [&](double* seam, Index step) {
        if (step < 0 || step >= sites) return;
        seam[width()] = states[step][lane];
        if constexpr (Fixed == 2) seam[width() + 1] = hints[step][lane];
      };
      record(seams.entry(first + lane), group_.pieces[lane].first - site);
      record(seams.exit(first + lane), group_.pieces[lane].stop - site);
    });
  }

  const Decoding<T>& job_;
  Group<T, V, Fixed> group_;
  V* forward_;
};

// Decodes `rows`, and returns those whose pieces disagree. Scores must agree to the last bit.
template <class Decoder, class T>
std::vector<Index> decode(Call& call, const Decoding<T>& job, const std::vector<Index>& rows,
                          Index margin, Index lanes) {
  const std::vector<Piece> pieces = cut(job.chain, rows, margin, lanes, 1 << 14);
  const Index width = job.chain.states + 3;
  Seams seams(static_cast<Index>(pieces.size()), width);
  std::vector<char> valid(pieces.size());
  in_groups<typename Decoder::Memory>(
      call, pieces, lanes, job.chain.states, [&](auto& memory, Index first, Index count) {
        Decoder(job, &pieces[first], count, memory).run(seams, first, valid);
      });
  std::vector<Index> again;
  for_each_row(pieces, [&](Index row, Index begin, Index end) {
    bool agree = true;
    for (Index piece = begin; piece < end; ++piece) {
      call.ok(row) &= valid[piece] != 0;
      const double* entry = seams.entry(piece);
      agree &= piece == begin || std::equal(entry, entry + width, seams.exit(piece - 1));
    }
    if (call.ok(row) && !agree) again.push_back(row);
  });
  return again;
}

template <class T>
void viterbi(Call& call, bool whole) {
  const Chain<T> chain(call);
  const CodeArray prefer(call.argument({chain.sites})), path(call.result({chain.sites}));
  const Decoding<T> job{chain, prefer, path.needed(), whole};
  chain.require_binary_if(whole);
  std::vector<Index> rows = good_rows(call, chain);
  const bool in_bytes =
      whole && path.is(ffi::S8) && (!prefer || prefer.is(ffi::S8)) &&
      std::all_of(rows.begin(), rows.end(), [&](Index row) { return fits_a_byte(chain[row]); });
  for (const Index margin : kMargins) {
    if (rows.empty()) break;
    if (margin == kWhole && chain.states == 2) {  // a lane to itself, to save memory
      rows = decode<Viterbi<T, Vector<T, 1>, 2>>(call, job, rows, margin, 1);
    } else if (margin == kWhole) {
      rows = decode<Viterbi<T, Vector<T, 1>, 0>>(call, job, rows, margin, 1);
    } else if (in_bytes) {
      rows = decode<BinaryViterbi<T>>(call, job, rows, margin, kByteLanes);
    } else {
      with_states(chain.states, [&](auto fixed) {
        rows = decode<Viterbi<T, Vector<T>, fixed>>(call, job, rows, margin, kLanes<T>);
      });
    }
  }
  for (Index row = 0; row < call.rows(); ++row) {
    path[row].clear(call.ok(row) ? chain.length(row) : 0, chain.sites);
  }
}

// How far the best path through each state falls short of the best. False for a bad sequence.
template <class T, int Fixed>
bool write_losses(const Sequence<T>& sequence, T* out) {
  const Index K = Fixed ? Fixed : sequence.states;
  PerState<T, Fixed> before(K), here(K);
  for (Index k = 0; k < K; ++k) before[k] = sequence.initial[k];
  const auto cross = [&](Index bond, Index from_stride, Index to_stride) {
    for (Index k = 0; k < K; ++k) {
      before[k] = -kInfinity<T>;
      for (Index i = 0; i < K; ++i)
        before[k] =
            std::max(before[k], here[i] + sequence.bond(bond)[i * from_stride + k * to_stride]);
    }
  };
  for (Index site = 0; site < sequence.length; ++site) {
    if (!sequence.weigh(site, K, here) || !advance(before, here, K)) return false;
    std::copy_n(&here[0], K, out + site * K);
    if (site + 1 < sequence.length) cross(site, K, 1);
  }
  for (Index k = 0; k < K; ++k) before[k] = 0;
  for (Index site = sequence.length; site-- > 0;) {
    T *through = out + site * K, best = -kInfinity<T>;
    for (Index k = 0; k < K; ++k) best = std::max(best, through[k] += before[k]);
    const T least = least_tied(best, tie_tolerance<T>(false));
    for (Index k = 0; k < K; ++k) through[k] = through[k] >= least ? 0 : best - through[k];
    sequence.weigh(site, K, here), advance(before, here, K);
    if (site > 0) cross(site - 1, 1, K);
  }
  return true;
}

template <class T>
void losses(Call& call) {
  const Chain<T> chain(call);
  const Index size = chain.sites * chain.states;
  const Array<T> results = Array<T>(call.result({chain.sites, chain.states})).needed();
  call.in_parallel<char>(call.rows(), 8 * call.rows() * size, [&](char, Index row) {
    bool& ok = call.ok(row);
    with_two_states(chain.states, [&](auto fixed) {
      ok = ok && write_losses<T, fixed>(chain[row], results[row]);
    });
    std::fill(results[row] + (ok ? chain.length(row) * chain.states : 0), results[row] + size,
              ok ? kInfinity<T> : kNaN<T>);
  });
}

}  // namespace bshmm
