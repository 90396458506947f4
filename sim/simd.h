// The widest vectors that this CPU has. `AVX(name)` is an intrinsic of that width, on x86 alone.
#pragma once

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
