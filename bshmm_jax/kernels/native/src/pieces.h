// Cuts sequences into pieces, so that even one sequence fills all lanes and threads.
//
// A chain forgets. So a piece starts `margin` sites early, knowing nothing, and runs as far past
// its end. If its messages then agree with its neighbours' at both seams, it is as good as a pass
// over the whole sequence. If not, the sequence is cut again with wider margins, or left whole.
#pragma once

#include <numeric>

#include "chain.h"

namespace bshmm {

// Computes the sites from `begin` to `end`, and answers for those from `first` to `stop`.
struct Piece {
  Index row, begin, first, stop, end;
};

// The messages that a piece had at its own first site, and at that of the next piece.
class Seams {
 public:
  Seams(Index pieces, Index width) : width_(width), values_(2 * pieces * width) {}
  double* entry(Index piece) { return values_.data() + 2 * piece * width_; }
  double* exit(Index piece) { return entry(piece) + width_; }

 private:
  Index width_;
  std::vector<double> values_;
};

constexpr Index kWhole = 0;
constexpr Index kMargins[] = {128, 1024, 8192, kWhole};

// `cached` is about the most sites whose messages stay in the cache from one pass to the next.
template <class T>
std::vector<Piece> cut(const Chain<T>& chain, const std::vector<Index>& rows, Index margin,
                       Index lanes, Index cached) {
  const auto count = static_cast<Index>(rows.size());
  const bool whole = margin == kWhole || (count >= lanes && chain.sites <= cached);
  const Index longest = std::clamp(cached, 16 * margin, 32 * margin);
  const Index wanted = std::clamp(count * chain.sites / lanes, 4 * margin, longest);
  std::vector<Piece> pieces;
  pieces.reserve(rows.size());
  for (const Index row : rows) {
    const Index length = chain.length(row), parts = whole ? 1 : std::max<Index>(length / wanted, 1);
    for (Index part = 0; part < parts; ++part) {
      const Index first = length * part / parts, stop = length * (part + 1) / parts;
      pieces.push_back(
          {row, std::max<Index>(first - margin, 0), first, stop, std::min(stop + margin, length)});
    }
  }
  return pieces;
}

// The pieces of one row are `pieces[begin]` up to `pieces[end]`.
template <class Use>
void for_each_row(const std::vector<Piece>& pieces, Use use) {
  const auto count = static_cast<Index>(pieces.size());
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && pieces[end].row == pieces[begin].row) ++end;
    use(pieces[begin].row, begin, end);
  }
}

// The rows that are not known to be bad, the longest first, so that lanes end together.
template <class T>
std::vector<Index> good_rows(const Call& call, const Chain<T>& chain) {
  std::vector<Index> rows;
  for (Index row = 0; row < call.rows(); ++row) {
    if (call.ok(row)) rows.push_back(row);
  }
  const auto longer = [&](Index a, Index b) { return chain.length(a) > chain.length(b); };
  if (!std::is_sorted(rows.begin(), rows.end(), longer)) {
    std::stable_sort(rows.begin(), rows.end(), longer);
  }
  return rows;
}

// Runs `work(state, first piece, count)` on each group of `lanes` pieces.
template <class State, class Work>
void in_groups(Call& call, const std::vector<Piece>& pieces, Index lanes, Index states, Work work) {
  const auto count = static_cast<Index>(pieces.size());
  const Index sites = count ? count * (pieces[0].end - pieces[0].begin) : 0;
  call.in_parallel<State>((count + lanes - 1) / lanes, sites * states, [&](State& state, Index at) {
    work(state, at * lanes, std::min(lanes, count - at * lanes));
  });
}

}  // namespace bshmm
