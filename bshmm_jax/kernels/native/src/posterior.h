// Runs each sequence through the fastest form of the forward-backward algorithm that is safe.
#pragma once

#include "forward_backward.h"

namespace bshmm {

template <class T>
bool seams_agree(const double* entry, const double* exit, Index states) {
  constexpr double kTolerance = sizeof(T) == 4 ? 1e-6 : 1e-13,
                   kNothing = sizeof(T) == 4 ? 1e-30 : 1e-300;
  bool agree = true;
  for (Index k = 0; k < states; ++k) {
    agree &= std::abs(entry[k] - exit[k]) <= 2 * kTolerance * exit[k] + kNothing;
    agree &= std::abs(entry[states + k] - exit[states + k]) <= kTolerance;
  }
  return agree;
}

// Returns the rows whose pieces disagree, and adds those that underflow to `unsafe`.
template <class V, int Fixed, class T>
std::vector<Index> infer(Call& call, const Inference<T>& job, const std::vector<Index>& rows,
                         Index margin, std::vector<Index>& unsafe) {
  using Pass = ForwardBackward<T, V, Fixed>;
  const Index lanes = sizeof(V) / sizeof(Lane<V>), K = job.chain.states, width = job.sums();
  const std::vector<Piece> pieces =
      cut(job.chain, rows, margin, lanes, std::max<Index>((1 << 15) / K, 2048));
  Reports reports(static_cast<Index>(pieces.size()), K, width);
  in_groups<typename Pass::Memory>(call, pieces, lanes, K,
                                   [&](auto& memory, Index first, Index count) {
                                     Pass(job, &pieces[first], count, memory, reports, first).run();
                                   });
  std::vector<Index> again;
  for_each_row(pieces, [&](Index row, Index begin, Index end) {
    const Verdict worst =
        *std::max_element(&reports.verdicts[begin], reports.verdicts.data() + end);
    double* sums = &reports.sums[begin * width];
    bool agree = true;
    for (Index piece = begin + 1; piece < end; ++piece) {
      agree &= seams_agree<T>(reports.seams.entry(piece), reports.seams.exit(piece - 1), K);
      for (Index i = 0; i < width; ++i) sums[i] += reports.sums[piece * width + i];
    }
    if (worst == Verdict::kInvalid) {
      call.ok(row) = false;
    } else if (worst == Verdict::kUnderflows) {
      unsafe.push_back(row);
    } else if (agree) {
      job.write_sums(row, sums);
    } else {
      again.push_back(row);
    }
  });
  return again;
}

// Returns the rows that underflow in this type of number.
template <class Number, class T>
std::vector<Index> infer_in(Call& call, const Inference<T>& job, std::vector<Index> rows) {
  std::vector<Index> unsafe;
  for (const Index margin : kMargins) {
    if (rows.empty()) break;
    // Where a chain forgets so slowly, float32's rounding errors pile up.
    if (sizeof(Number) == 4 && margin > kMargins[1]) {
      unsafe.insert(unsafe.end(), rows.begin(), rows.end());
      break;
    }
    if (margin == kWhole) {  // a lane to itself, to save memory
      rows = infer<Vector<double, 1>, 0>(call, job, rows, margin, unsafe);
    } else if constexpr (std::is_same_v<Number, T>) {
      with_states(job.chain.states, [&](auto fixed) {
        rows = infer<Vector<T>, fixed>(call, job, rows, margin, unsafe);
      });
    } else {
      rows = infer<Vector<Number>, 0>(call, job, rows, margin, unsafe);
    }
  }
  return unsafe;
}

template <class T>
void posterior(Call& call, bool causal, bool slopes) {
  const Inference<T> job(call, causal, slopes);
  std::vector<Index> rows, careful;
  for (const Index row : good_rows(call, job.chain)) {
    (slopes && has_a_zero(job.chain[row]) ? careful : rows).push_back(row);
  }
  if constexpr (std::is_same_v<T, float>) rows = infer_in<float>(call, job, rows);
  rows = infer_in<double>(call, job, rows);
  careful.insert(careful.end(), rows.begin(), rows.end());
  const auto count = static_cast<Index>(careful.size());
  call.in_parallel<Scratch<double>>(
      count, 64 * count * job.chain.sites, [&](auto& memory, Index at) {
        call.ok(careful[at]) = InLogarithms<T>(job, careful[at], memory).run();
      });
  for (Index row = 0; row < call.rows(); ++row) job.clear(row, call.ok(row));
}

}  // namespace bshmm
