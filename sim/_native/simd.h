// The widest vectors that this CPU has. `AVX(name)` is an intrinsic of that width, on x86 alone.
#pragma once

#include <cstddef>
#include <utility>

#define INLINE inline __attribute__((always_inline))

#if defined(__AVX512BW__)
#include <immintrin.h>
#define AVX512
#define AVX(name) _mm512_##name
typedef __m512i Avx;
constexpr int kWidth = 16;
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include <immintrin.h>
#define AVX(name) _mm256_##name
typedef __m256i Avx;
constexpr int kWidth = 8;
#else
constexpr int kWidth = 4;
#endif

template <int kFirst, int kStride, class Vector, size_t... kElements>
INLINE Vector shuffled(Vector a, Vector b, std::index_sequence<kElements...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kFirst + kStride * kElements)...);
#else
  return __builtin_shuffle(a, b, Vector{(kFirst + kStride * kElements)...});
#endif
}

// Every `kStride`th element of `a` followed by `b`.
template <int kFirst, int kStride, class Vector>
INLINE Vector every(Vector a, Vector b) {
  return shuffled<kFirst, kStride>(a, b, std::make_index_sequence<kWidth>());
}

// From `kWidth` rows of `kCount` elements to a vector for each column. `kCount` is a power of two.
template <class Vector, int kCount>
INLINE void unzip(Vector (&vectors)[kCount]) {
#pragma GCC unroll 8
  for (int size = 1; size < kCount; size *= 2) {
    Vector mixed[kCount];
#pragma GCC unroll 16
    for (int n = 0; n < kCount; ++n) mixed[n] = vectors[n];
#pragma GCC unroll 16
    for (int n = 0; n < kCount / 2; ++n) {
      vectors[n] = every<0, 2>(mixed[2 * n], mixed[2 * n + 1]);
      vectors[n + kCount / 2] = every<1, 2>(mixed[2 * n], mixed[2 * n + 1]);
    }
  }
}
