// Random numbers, and random paths of a Markov chain.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "lanes.h"

namespace bshmm {

using Word = std::uint32_t;

using Long = std::uint64_t;
using Longs = Vector<Long>;

// The product of each number's low word and a constant. GCC does not find the instruction itself.
inline Long widened_product(Long x, Word factor) { return Long{static_cast<Word>(x)} * factor; }
inline Longs widened_product(Longs x, Word factor) {
#ifdef __AVX2__
  return same_bits<Longs>(_mm256_mul_epu32(same_bits<__m256i>(x), _mm256_set1_epi64x(factor)));
#else
  return Longs{widened_product(x[0], factor), widened_product(x[1], factor)};
#endif
}

// The words at these positions of a seed's stream, by Philox4x32-10 (Salmon et al., 2011). Each
// is the low half of a number whose high half means nothing.
template <class V>
V random_words(Word key0, Word key1, V position) {
  V x0{}, x1 = position, x2{}, x3{};
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const V first = widened_product(x0, 0xD2511F53), second = widened_product(x2, 0xCD9E8D57);
    x0 = (second >> 32) ^ x1 ^ Long{key0}, x1 = second;
    x2 = (first >> 32) ^ x3 ^ Long{key1}, x3 = first;
  }
  return x0 ^ x1 ^ x2 ^ x3;
}

inline Word random_word(Word key0, Word key1, Index position) {
  return static_cast<Word>(random_words(key0, key1, static_cast<Long>(position)));
}

// The likeliest state takes the top of the unit interval, so rounding never picks a weight of 0.
template <class T>
int draw(const T* weights, Index count, Word word) {
  const Index likeliest = std::max_element(weights, weights + count) - weights;
  T total = 0, below = 0;
  for (Index k = 0; k < count; ++k) total += weights[k];
  const T point = (static_cast<T>(word) + T(0.5)) * T(0x1p-32) * total;
  for (Index k = 0; k < count; ++k) {
    if (k == likeliest || !(weights[k] > 0)) continue;
    below += weights[k];
    if (point < below) return static_cast<int>(k);
  }
  return static_cast<int>(likeliest);
}

inline void draw_flips(Call& call, bool walk) {
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const Array<Word> thresholds = Array<Word>(call.argument({kAny})).needed();
  const Array<std::int8_t> flips = Array<std::int8_t>(call.result({kAny})).needed();
  const Index length = flips.size(0), varies = thresholds.size(0) > 1;
  require(!varies || thresholds.size(0) == length, "one threshold, or one for each site");
  call.in_parallel<char>(call.rows(), 4 * call.rows() * length, [&](char, Index row) {
    constexpr Index kBlock = 256;
    const Word key0 = seeds[row][0], key1 = seeds[row][1], *threshold = thresholds[row];
    std::int8_t* out = flips[row];
    Longs words[kBlock / kLanes<Long>], position{};
    for (int lane = 0; lane < kLanes<Long>; ++lane) position[lane] = lane;
    std::int8_t parity = 0;
    for (Index start = 0; start < length; start += kBlock) {
      const Index size = std::min(kBlock, length - start);
      for (Index i = 0; i * kLanes<Long> < size; ++i, position += kLanes<Long>)
        words[i] = random_words(key0, key1, position);
      const auto* word = reinterpret_cast<const Long*>(words);
      for (Index i = 0; varies && i < size; ++i)
        out[start + i] =
            static_cast<std::int8_t>(static_cast<Word>(word[i]) < threshold[start + i]);
      for (Index i = 0; !varies && i < size; ++i)
        out[start + i] = static_cast<std::int8_t>(static_cast<Word>(word[i]) < threshold[0]);
      for (Index i = 0; walk && i < size; ++i)
        out[start + i] = parity = static_cast<std::int8_t>(parity ^ out[start + i]);
    }
  });
}

template <class T>
void draw_states(Call& call) {
  const Array<T> initial = Array<T>(call.argument({kAny})).needed();
  const Index K = initial.size(0);
  const Array<T> transition(call.argument({kAny, K, K}));
  const Array<Word> seeds = Array<Word>(call.argument({2})).needed();
  const CodeArray paths = CodeArray(call.result({kAny})).needed();
  const Index length = paths.size(0), bonds = transition ? transition.size(0) : 0;
  require(bonds == 1 || bonds == length - 1, "one transition, or one for each bond");
  call.in_parallel<char>(call.rows(), 16 * call.rows() * length, [&](char, Index row) {
    const Word* seed = seeds[row];
    const Codes path = paths[row];
    const T *weights = initial[row], *bond = transition[row];
    for (Index site = 0; site < length; ++site) {
      const int state = draw(weights, K, random_word(seed[0], seed[1], site));
      path.set(site, state);
      if (site + 1 < length) weights = bond + ((bonds > 1 ? site : 0) * K + state) * K;
    }
  });
}

}  // namespace bshmm
