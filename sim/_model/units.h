// A lane's units. Those with the same program run together, one slot at a time, as vectors.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "isa.h"
#include "ops.h"

constexpr int kVectors = (kUnits + kWidth - 1) / kWidth;
constexpr int kPadded = kVectors * kWidth;

// One 64-bit word in every unit: all the low halves, and then all the high ones.
struct alignas(64) Word {
  uint32_t halves[2][kPadded];

  Bits* vectors(int half) { return reinterpret_cast<Bits*>(halves[half]); }
  const Bits* vectors(int half) const { return reinterpret_cast<const Bits*>(halves[half]); }

  uint64_t get(int unit) const { return halves[0][unit] | uint64_t{halves[1][unit]} << 32; }

  void set(int first, int count, uint64_t value) {
    std::fill_n(halves[0] + first, count, uint32_t(value));
    std::fill_n(halves[1] + first, count, uint32_t(value >> 32));
  }

  // Copies `count` units, from `first` there to `first + shift` here.
  void copy(const Word& from, int first, int count, int shift = 0) {
    if (count == kPadded) return void(*this = from);
    for (int half : {0, 1}) std::copy_n(from.halves[half] + first, count, halves[half] + first + shift);
  }
};

constexpr uint32_t kTileWords = 8;

// Gives a vector's worth of units, from `first`, a cache line each. The lines are `stride` apart.
inline void load_tile(Word* words, int first, const uint64_t* lines, uint32_t stride) {
  constexpr int kHalves = 2 * kTileWords;
  Ints halves[kHalves];
  for (int unit = 0; unit < kWidth; ++unit) {
    __builtin_prefetch(lines + unit * stride + 3 * kTileWords);
    memcpy(reinterpret_cast<uint64_t*>(halves) + unit * kTileWords, lines + unit * stride, 8 * kTileWords);
  }
  unzip(halves);
  for (int n = 0; n < kHalves; ++n) memcpy(words[n / 2].halves[n % 2] + first, &halves[n], sizeof(Ints));
}

// All that the units keep from one command to the next.
struct Units {
  Word banks[2][kBankWords];
  Word registers[kColumns][kRegisters];
  Word held[kColumns];  // By port B.
  Word line[kColumns];
  uint64_t programs[kUnits][kProgramWords];
};

struct Slot {
  uint32_t step, column;
  bool first, last;
  const uint32_t* pointers;
};

// Neighbouring units with the same program, during one EXEC.
class Group {
 public:
  Group(Units& units, const Exec& exec, int first, int count)
      : units_(units), bank_(units.banks[exec.bank]), first_(first), count_(count) {
    for (uint32_t n = exec.prologue * kColumns; n < exec.end * kColumns; ++n)
      steps_[n] = Step::decode(&units.programs[first][n * kStepWords]);
    for (uint32_t c = 0; c < kColumns; ++c) {
      Column& column = columns_[c];
      std::copy_n(units.registers[c], kRegisters, column.words);
      for (uint32_t r = 0; r < kRegisters; ++r) column.registers[r] = &column.words[r];
      for (int n : {0, 1}) column.results[n] = {&column.words[kRegisters + n]};
      column.held = &units.held[c];
    }
  }

  // Returns the ops issued. The order below gives each path the latency that the ISA states.
  INLINE uint32_t run(const Slot& slot) {
    static_assert(kAddendLatency == 1 && kOperandLatency == 2 && kIndexLatency == 3);
    static_assert(kStoreDelay == 2);
    const Step& step = steps_[slot.step * kColumns + slot.column];
    Column& column = columns_[slot.column];
    const uint32_t a_address = slot.pointers[step.port_a.pointer] + step.port_a.offset;
    const uint32_t b_address = slot.pointers[step.port_b.pointer] + step.port_b.offset;

    const Word* port_a = read(step.port_a.access, a_address, *column.registers[step.index], 0);
    if (column.older->store) {
      if (port_a) port_a = &(spare_[0] = *port_a);
    } else if (auto* word = read(step.port_b.access, b_address, *column.registers[step.index], 1)) {
      column.held = word;
      if (word == &spare_[1]) column.keep_held();
    }
    retire(slot.column);

    Result& result = *column.older;
    if (step.op != Op::NOP) {
      const auto word = [&](uint32_t source) -> const Word& {
        if (source >= Source::REGISTER) return *column.registers[source - Source::REGISTER];
        if (source == Source::PORT_A && port_a) return *port_a;
        if (source == Source::PORT_B) return *column.held;
        if (source == Source::LINE) return units_.line[slot.column];
        if (source != Source::IMMEDIATE) return zero_;
        immediate_.set(0, kPadded, step.immediate * 0x100000001ull);
        return immediate_;
      };
      const uint32_t c = step.clear && slot.first ? Source::ZERO : step.c;
      const bool bypass = column.recent->write && c == Source::REGISTER + column.recent->target;
      const Word& addend = bypass ? *column.recent->word : word(c);
      compute(step, word(step.a.source), word(step.b.source), addend, *result.word);
      const uint32_t access = step.port_b.access;
      result.write = step.write;
      result.send = step.send;
      result.store = access == Access::STORE || (access == Access::STORE_LAST && slot.last);
      result.target = step.target;
      result.address = b_address % kBankWords;
    }
    std::swap(column.recent, column.older);
    return step.op == Op::NOP ? 0 : count_;
  }

  // Lets one column's results in flight land, as an idle step does.
  void idle(uint32_t column) {
    retire(column);
    std::swap(columns_[column].recent, columns_[column].older);
  }

  void save() const {
    for (uint32_t c = 0; c < kColumns; ++c) {
      for (uint32_t r = 0; r < kRegisters; ++r)
        units_.registers[c][r].copy(*columns_[c].registers[r], first_, count_);
      units_.held[c].copy(*columns_[c].held, first_, count_);
    }
  }

 private:
  struct Result {
    Word* word;
    bool write = false, send = false, store = false;
    uint32_t target = 0, address = 0;
  };

  struct Column {
    Word words[kRegisters + 2];
    Word kept;
    const Word* held;  // Where port B read it, until that word is about to change.
    Word* registers[kRegisters];
    Result results[2];
    Result *recent = &results[0], *older = &results[1];  // From one step ago, and two.

    void keep_held() { held = &(kept = *held); }
  };

  struct Halves {
    const Bits* of[2];
  };

  const Word* read(uint32_t access, uint32_t address, const Word& index, int port) {
    if (access == Access::READ) return &bank_[address % kBankWords];
    if (access != Access::LOOKUP) return nullptr;
    for (int unit = first_; unit < first_ + count_; ++unit)
      spare_[port].set(unit, 1, bank_[(address + index.halves[port][unit]) % kBankWords].get(unit));
    return &spare_[port];
  }

  INLINE void retire(uint32_t c) {
    Result& result = *columns_[c].older;
    if (result.store) {
      for (Column& column : columns_)
        if (column.held == &bank_[result.address]) column.keep_held();
      bank_[result.address].copy(*result.word, first_, count_);
    }
    if (result.send)
      units_.line[c].copy(*result.word, first_, std::min<int>(count_, kUnits - 1 - first_), 1);
    if (result.write) std::swap(result.word, columns_[c].registers[result.target]);
    result.write = result.send = result.store = false;
  }

  static INLINE bool is_fp16(const Operand& operand) {
    return operand.conversion == Format::FP16_LOW || operand.conversion == Format::FP16_HIGH;
  }

  static INLINE Halves swizzled(const Operand& operand, const Word& word) {
    const int low = operand.swizzle == Swizzle::HIGH || operand.swizzle == Swizzle::SWAP;
    const int high = operand.swizzle == Swizzle::HIGH || operand.swizzle == Swizzle::OWN;
    return {word.vectors(low), word.vectors(high)};
  }

  static INLINE Halves converted(const Operand& operand, Halves in, bool is_a, Word& into) {
    const auto each = [&](auto convert) -> Halves {
      const int last = in.of[0] != in.of[1];
      for (int half = 0; half <= last; ++half)
        for (int n = 0; n < kVectors; ++n) into.vectors(half)[n] = convert(in.of[half][n]);
      return {into.vectors(0), into.vectors(last)};
    };
    if (operand.conversion == Format::FP16_LOW) return each([](Bits x) { return from_fp16(x); });
    if (operand.conversion == Format::FP16_HIGH)
      return each([](Bits x) { return from_fp16(x >> 16); });
    if (operand.conversion == Format::INT32 && is_a)
      return each([](Bits x) { return from_int32(x); });
    return in;
  }

  INLINE void compute(const Step& step, const Word& a_word, const Word& b_word, const Word& c, Word& result) {
    Halves a = swizzled(step.a, a_word), b = swizzled(step.b, b_word);
    const auto each = [&](auto apply) {
      for (int half : {0, 1})
        for (int n = 0; n < kVectors; ++n)
          result.vectors(half)[n] = apply(a.of[half][n], b.of[half][n], c.vectors(half)[n], half);
    };
    // All of an F16 matmul is this op, which is quicker with its conversions kept in registers.
    if (step.op == Op::FMA && is_fp16(step.a) && is_fp16(step.b)) {
      const int a_shift = step.a.conversion == Format::FP16_HIGH ? 16 : 0;
      const int b_shift = step.b.conversion == Format::FP16_HIGH ? 16 : 0;
      return each([=](Bits x, Bits y, Bits z, bool) {
        return fused(widened(x >> a_shift), widened(y >> b_shift), z);
      });
    }
    a = converted(step.a, a, true, converted_[0]);
    b = converted(step.b, b, false, converted_[1]);
    with_op(step.op, each);
  }

  Units& units_;
  Word* const bank_;
  const int first_, count_;
  Column columns_[kColumns];
  Word zero_{}, immediate_, spare_[2]{}, converted_[2];
  Step steps_[kSteps * kColumns];
};

// Returns the ops issued.
inline uint64_t execute(Units& units, const Exec& exec, const Range& range) {
  const size_t from = exec.prologue * kColumns * kStepWords;
  const size_t bytes = (exec.end - exec.prologue) * kColumns * kStepWords * 8;
  std::vector<std::unique_ptr<Group>> groups;
  for (uint32_t first = 0, next = 1; next <= exec.units; ++next) {
    if (next < exec.units && !memcmp(&units.programs[first][from], &units.programs[next][from], bytes))
      continue;
    groups.push_back(std::make_unique<Group>(units, exec, first, next - first));
    first = next;
  }

  [[maybe_unused]] const FlushedOperands flushing;
  uint64_t ops = 0;
  uint32_t pointers[kPointers];
  for (uint32_t p = 0; p < kPointers; ++p) pointers[p] = range.pointers[p].base;
  const auto advance = [&](int loop) {
    for (uint32_t p = 0; p < kPointers; ++p) pointers[p] += range.pointers[p].increments[loop];
  };
  for (uint32_t outer = 0; outer < exec.trips[2]; ++outer) {
    for (uint32_t middle = 0; middle < exec.trips[1]; ++middle) {
      if (outer || middle) advance(middle ? 1 : 2);
      for (uint32_t inner = 0; inner < exec.trips[0]; ++inner) {
        if (inner) advance(0);
        const bool first = inner == 0, last = inner == exec.trips[0] - 1;
        const uint32_t end = last ? exec.end : exec.epilogue;
        for (uint32_t step = first ? exec.prologue : exec.body; step < end; ++step)
          for (uint32_t column = 0; column < kColumns; ++column)
            for (auto& group : groups) ops += group->run({step, column, first, last, pointers});
      }
    }
  }
  for (uint32_t slot = 0; slot < kStoreDelay * kColumns; ++slot)
    for (auto& group : groups) group->idle(slot % kColumns);
  for (auto& group : groups) group->save();
  return ops;
}
