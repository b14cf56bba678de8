// Ranking the sites of a sequence. The methods are in scan/ranking.py.
#pragma once

#include <functional>

#include "lanes.h"

namespace bshmm {

// Neighbouring sites walk outward together, one in each lane, until none can find a closer link.
template <class T>
void discounted(Call& call) {
  using V = Vector<T>;
  constexpr Index kWidth = kLanes<T>;
  constexpr T kFaintestLink = 0.002;
  const Array<T> scores = Array<T>(call.argument({kAny})).needed();
  const Index N = scores.size(0);
  const Array<T> links = Array<T>(call.argument({N})).needed(),
                 results = Array<T>(call.result({N})).needed();
  call.in_parallel<char>(call.rows(), 8 * call.rows() * N, [&](char, Index row) {
    const auto load = [&](const T* values, Index site, Index first) {
      V result{};
      if (site >= first && site + kWidth <= N) {
        std::memcpy(&result, values + site, sizeof result);
      } else {
        for (Index i = std::max<Index>(first - site, 0); i < kWidth && site + i < N; ++i)
          result[i] = values[site + i];
      }
      return result;
    };
    const T *score = scores[row], *link = links[row];
    T* out = results[row];
    for (Index site = 0; site < N; site += kWidth) {
      const V own = load(score, site, 0);
      V closest{}, left = own > 0 ? all<V>(1) : V{}, right = left;
      for (Index distance = 1; distance <= N && any(larger(left, right) > closest); ++distance) {
        left *= load(link, site + 1 - distance, 1);
        right *= load(link, site + distance, 1);
        left = left < kFaintestLink ? V{} : left;
        right = right < kFaintestLink ? V{} : right;
        closest = larger(closest, load(score, site - distance, 0) >= own ? left : V{});
        closest = larger(closest, load(score, site + distance, 0) > own ? right : V{});
      }
      const V half = (1 - closest) * (1 - closest), kept = half * half;
      const V result = kept > 0 ? own * kept : V{};
      for (Index i = 0; i < kWidth && site + i < N; ++i) out[site + i] = result[i];
    }
  });
}

// Only the scores above a guess at the cutoff, from a sample, need to be put in order.
template <class T>
T least_taken(const T* score, Index size, Index wanted, T* room) {
  constexpr Index kStride = 61;
  Index count = 0;
  for (Index i = 0; i < size; i += kStride) room[count] = score[i], count += !std::isnan(score[i]);
  const Index rank = 16 + 3 * wanted / (2 * kStride);
  T guess = -kInfinity<T>;
  if (rank < count) {
    std::nth_element(room, room + rank, room + count, std::greater<>());
    guess = room[rank];
  }
  for (const T least : {guess, -kInfinity<T>}) {
    count = 0;
    for (Index i = 0; i < size; ++i) room[count] = score[i], count += score[i] >= least;
    if (count < wanted) continue;
    std::nth_element(room, room + wanted - 1, room + count, std::greater<>());
    return room[wanted - 1];
  }
  return -kInfinity<T>;
}

template <class T>
void best_sites(Call& call) {
  const Array<T> scores = Array<T>(call.argument({kAny})).needed();
  const Index N = scores.size(0);
  const Array<std::int32_t> budgets = Array<std::int32_t>(call.argument({})).needed();
  const Array<bool> masks = Array<bool>(call.result({N})).needed();
  call.in_parallel<Scratch<T>>(call.rows(), call.rows() * N, [&](auto& room, Index row) {
    const T* score = scores[row];
    bool* mask = masks[row];
    Index left = *budgets[row];
    const T cutoff = left > 0 ? least_taken(score, N, left, room.reserve(N)) : kInfinity<T>;
    for (Index i = 0; i < N; ++i) left -= mask[i] = score[i] > cutoff;
    for (Index i = 0; i < N && left > 0; ++i) {
      if (score[i] == cutoff) mask[i] = true, --left;
    }
  });
}

}  // namespace bshmm
