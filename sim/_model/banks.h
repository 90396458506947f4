// The units' LMMs. The units' copies of an element lie side by side, so that they make vectors.
#pragma once

#include "isa.h"
#include "ops.h"

constexpr int kVectors = (kUnits + kWidth - 1) / kWidth;
constexpr int kPadded = kVectors * kWidth;

// One 32-bit element in every unit.
struct alignas(4 * kWidth) Row {
  uint32_t units[kPadded];

  Bits* vectors() { return reinterpret_cast<Bits*>(units); }
  const Bits* vectors() const { return reinterpret_cast<const Bits*>(units); }

  INLINE void fill(uint32_t value) {
    for (int n = 0; n < kVectors; ++n) vectors()[n] = splat(value);
  }

  // Takes the first `count` units of `from`, and keeps the rest.
  INLINE void take(const Row& from, uint32_t count) {
    if (count != kUnits) return void(__builtin_memcpy(units, from.units, 4 * count));
    for (int n = 0; n < kVectors; ++n) vectors()[n] = from.vectors()[n];
  }
};

struct alignas(64) Bank {
  Row words[kBankWords][2];

  INLINE Row& own(uint32_t address, uint32_t half) { return words[address % kBankWords][half]; }

  INLINE Row& shared(uint32_t address) {
    const uint32_t beat = address / kBeatWords;
    return own(beat / 2 * kBeatWords + address % kBeatWords, (beat + beat / 2) % 2);
  }
};
