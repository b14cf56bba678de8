// Vectors of numbers, one lane for each piece of a sequence, in the compiler's portable notation.
#pragma once

#include <cstring>
#include <functional>
#include <utility>

#include "chain.h"

namespace bshmm {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));
};
template <class T, int Lanes = kLanes<T>>
using Vector = typename VectorOf<T, Lanes>::type;

template <class V>
using Lane = std::decay_t<decltype(V{}[0])>;
template <class V>
using Mask = decltype(V{} < V{});

template <class V>
V all(double value) {
  return V{} + static_cast<Lane<V>>(value);
}

template <class V>
V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
V smaller(V a, V b) {
  return a < b ? a : b;
}

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class M>
bool any(M mask) {
  const auto words = same_bits<Vector<std::uint64_t>>(mask);
  std::uint64_t bits = 0;
  for (int i = 0; i < kLanes<std::uint64_t>; ++i) bits |= words[i];
  return bits != 0;
}

template <std::size_t First, class V, std::size_t... I>
V interleaved(V a, V b, std::index_sequence<I...> /*lanes*/) {
  return V{(I % 2 ? b : a)[First + I / 2]...};
}

// Interleaving the two halves of a square's rows, once for each halving of its side, transposes it.
template <class V>
[[gnu::always_inline]] inline void transpose(V* rows) {
  constexpr std::size_t kSide = sizeof(V) / sizeof(Lane<V>);
  constexpr int kRounds = __builtin_ctz(kSide);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    V mixed[kSide];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      const V a = rows[i], b = rows[i + kSide / 2];
      mixed[2 * i] = interleaved<0>(a, b, std::make_index_sequence<kSide>{});
      mixed[2 * i + 1] = interleaved<kSide / 2>(a, b, std::make_index_sequence<kSide>{});
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
}

template <class V>
struct Format {
  using Limits = std::numeric_limits<Lane<V>>;
  static constexpr int kFraction = Limits::digits - 1, kBias = Limits::max_exponent - 1;
  static constexpr bool kSingle = sizeof(Lane<V>) == 4;
};

// exp(x) to the last place or two, and 0 where that would not be a normal number.
template <class V>
V exponential(V x) {
  using T = Lane<V>;
  using F = Format<V>;
  using Unsigned = Vector<std::make_unsigned_t<Lane<Mask<V>>>, sizeof(V) / sizeof(T)>;
  constexpr T kLeast = F::kSingle ? -87 : -708, kRounder = T(3LL << (F::kFraction - 1));
  const V clipped = smaller(larger(x, all<V>(kLeast)), all<V>(-kLeast));
  const V shifted = clipped * T(1.44269504088896340736) + kRounder, power = shifted - kRounder;
  const V rest = clipped - power * T(0.693145751953125) - power * T(1.42860682030941723212e-6);
  V series = all<V>(1);
#pragma GCC unroll 13
  for (int order = F::kSingle ? 7 : 13; order > 0; --order) {
    series = series * (rest * (T(1) / T(order))) + 1;
  }
  const V scale = same_bits<V>((same_bits<Unsigned>(shifted) + F::kBias) << F::kFraction);
  return x > kLeast ? series * scale : V{};
}

// out[k] is `add` over i of `times`(x[i], matrix[i * down + k * across]), eight k at a time.
template <class X, class V, class Times, class Add>
[[gnu::always_inline]] inline void transform(const X& x, const V* matrix, Index size, Index down,
                                             Index across, X& out, Times times, Add add) {
  const auto columns = [&](Index first, auto width) {
    V sums[width];
    for (int k = 0; k < width; ++k) sums[k] = times(x[0], matrix[(first + k) * across]);
    for (Index i = 1; i < size; ++i) {
      for (int k = 0; k < width; ++k)
        sums[k] = add(sums[k], times(x[i], matrix[i * down + (first + k) * across]));
    }
    for (int k = 0; k < width; ++k) out[first + k] = sums[k];
  };
  Index first = 0;
  for (; first + 8 <= size; first += 8) columns(first, std::integral_constant<int, 8>{});
  for (; first + 4 <= size; first += 4) columns(first, std::integral_constant<int, 4>{});
  for (; first < size; ++first) columns(first, std::integral_constant<int, 1>{});
}

// A long product of positive numbers, whose exponent is kept apart so that it cannot underflow.
template <class V>
struct Product {
  V mantissa = all<V>(1);
  Mask<V> exponent{};

  void multiply(V factor) {
    using F = Format<V>;
    constexpr Lane<Mask<V>> kOne = 1;
    const auto bits = same_bits<Mask<V>>(mantissa * factor);
    exponent += (bits >> F::kFraction) - F::kBias;
    mantissa = same_bits<V>((bits & ((kOne << F::kFraction) - 1)) | same_bits<Mask<V>>(all<V>(1)));
  }
};

}  // namespace bshmm
