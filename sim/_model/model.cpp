// The model of one lane: its registers, and its commands run one after another.
#include <cstdlib>
#include <cstring>
#include <memory>

#include "isa.h"
#include "clock.h"
#include "units.h"

class Lane {
 public:
  Lane(uint8_t* memory, uint64_t size) : memory_(memory), size_(size), units_(new Units()) {}

  uint64_t read(uint32_t address) {
    address &= ~3u;
    if (address >= Counter::CYCLES && address < Counter::BYTES_OUT + 8)
      return uint32_t(clock_.counter(address & ~7u) >> address % 8 * 8);
    switch (address) {
      case Register::IDENTITY: return kIdentityWord;
      case Register::CONFIG: return kConfigWord;
      case Register::STATUS: return busy_ << Status::kBusyAt | fault_ << Status::kFaultAt;
      case Register::LIST_ADDRESS: return list_address_;
      case Register::LIST_LENGTH: return list_length_;
      case Register::COMMAND: return index_;
      default: return 0;
    }
  }

  bool write(uint32_t address, uint32_t value) {
    address &= ~3u;
    if (address == Register::LIST_ADDRESS) list_address_ = value;
    if (address == Register::LIST_LENGTH) list_length_ = value;
    if (address == Register::CONTROL) {
      const Control control = Control::decode(&value);
      if (busy_ && control.stop) finish(Fault::STOPPED);
      else if (!busy_ && control.ring) ring();
    }
    return true;
  }

  // A command runs once the host has waited for its end, so an endless one times out.
  bool run(uint64_t clocks) {
    waited_ += clocks;
    while (busy_) {
      if (index_ == length_) return finish(Fault::NONE);
      Clock clock = clock_;
      if (const uint32_t fault = fetch(clock)) return finish(fault);
      const uint8_t* command = queue_[index_ % kCommandsPerFetch];
      clock.decode();
      if (const uint32_t fault = check(command)) return finish(fault);
      clock.run(command);
      if (clock.horizon() > waited_) return true;
      clock_ = clock;
      if (const uint32_t fault = perform(command)) return finish(fault);
      ++index_;
    }
    return false;
  }

 private:
  void ring() {
    busy_ = true;
    fault_ = Fault::NONE;
    address_ = list_address_;
    length_ = list_length_;
    index_ = waited_ = 0;
    clock_ = {};
  }

  bool finish(uint32_t fault) {
    fault_ = fault;
    clock_.finish();
    return busy_ = false;
  }

  uint32_t fetch(Clock& clock) {
    if (index_ % kCommandsPerFetch) return Fault::NONE;
    const uint64_t address = address_ + uint64_t{index_} * kCommandBytes;
    const uint32_t count = std::min(length_ - index_, kCommandsPerFetch);
    if (address % kCommandBytes) return Fault::BAD_FIELD;
    if (address + count * kCommandBytes > size_) return Fault::READ_DECERR;
    memcpy(queue_, memory_ + address, count * kCommandBytes);
    clock.fetch(count);
    return Fault::NONE;
  }

  static uint32_t check(const uint8_t* command) {
    const Transfer t = Transfer::decode(command);
    const Exec e = Exec::decode(command);
    const auto transfer_within = [&](uint32_t capacity, uint32_t step) {
      return t.words && t.words < 1 << 24 && t.words % kBeatWords == 0 &&
             t.address % (8 * kBeatWords) == 0 && t.chunk && t.offset + t.chunk <= capacity &&
             (t.offset | t.chunk) % step == 0 && t.span && t.first_unit + t.span <= kUnits;
    };
    bool is_valid = true;
    switch (t.opcode) {
      case Opcode::RANGE: break;
      case Opcode::CONF: is_valid = transfer_within(kProgramWords, 1); break;
      case Opcode::REGV: is_valid = transfer_within(kRegisterWords, 1); break;
      case Opcode::LOAD: is_valid = transfer_within(kBankWords, kBeatWords); break;
      case Opcode::DRAIN: is_valid = transfer_within(kBankWords, kBeatWords) && t.span == 1; break;
      case Opcode::EXEC:
        is_valid = e.units && e.units <= kUnits && e.prologue <= e.body && e.body < e.epilogue &&
                   e.epilogue <= e.end && e.end <= kSteps && e.trips[0] && e.trips[1] && e.trips[2];
        break;
      default: return Fault::BAD_OPCODE;
    }
    return is_valid ? Fault::NONE : Fault::BAD_FIELD;
  }

  uint32_t perform(const uint8_t* command) {
    const Transfer transfer = Transfer::decode(command);
    if (transfer.opcode == Opcode::RANGE) range_ = Range::decode(command);
    else if (transfer.opcode != Opcode::EXEC) return move(transfer);
    else clock_.counter(Counter::OPS) += execute(*units_, Exec::decode(command), range_);
    return Fault::NONE;
  }

  uint32_t move(const Transfer& t) {
    const uint32_t chunks = (t.words + t.chunk - 1) / t.chunk;
    if (t.first_unit + uint64_t{chunks} * t.span > kUnits) return Fault::BAD_FIELD;
    if (t.address + uint64_t{8} * t.words > size_)
      return t.opcode == Opcode::DRAIN ? Fault::WRITE_DECERR : Fault::READ_DECERR;
    uint64_t* const data = reinterpret_cast<uint64_t*>(memory_ + t.address);
    Word* const bank = units_->banks[t.bank];
    // Most of a run's bytes are weights, which take this quicker way as far as it goes.
    const bool is_spread = t.opcode == Opcode::LOAD && t.span == 1 && t.chunk >= kTileWords;
    const uint32_t tiled = is_spread ? t.words / t.chunk / kWidth * kWidth : 0;
    for (uint32_t chunk = 0; chunk < tiled; chunk += kWidth)
      for (uint32_t line = 0; line < t.chunk; line += kTileWords) {
        const uint32_t at = std::min(line, t.chunk - kTileWords);
        load_tile(bank + t.offset + at, t.first_unit + chunk, data + chunk * t.chunk + at, t.chunk);
      }
    // A cache line of each chunk at a time, since the units' copies of a word are side by side.
    const auto each = [&](auto visit) {
      for (uint32_t line = 0; line < t.chunk; line += 8)
        for (uint32_t chunk = tiled; chunk < chunks; ++chunk) {
          const uint32_t start = chunk * t.chunk;
          const uint32_t end = std::min({line + 8, t.chunk, t.words - start});
          for (uint32_t n = line; n < end; ++n)
            visit(t.first_unit + chunk * t.span, t.offset + n, data[start + n]);
        }
    };
    if (t.opcode == Opcode::DRAIN) {
      each([&](int unit, int at, uint64_t& word) { word = bank[at].get(unit); });
    } else if (t.opcode == Opcode::LOAD && t.span == 1) {
      each([&](int unit, int at, uint64_t word) { bank[at].set(unit, 1, word); });
    } else if (t.opcode == Opcode::LOAD) {
      each([&](int unit, int at, uint64_t word) { bank[at].set(unit, t.span, word); });
    } else if (t.opcode == Opcode::REGV) {
      each([&](int unit, int at, uint64_t word) {
        units_->registers[at / kRegisters][at % kRegisters].set(unit, t.span, word);
      });
    } else {
      each([&](int unit, int at, uint64_t word) {
        for (uint32_t n = 0; n < t.span; ++n) units_->programs[unit + n][at] = word;
      });
    }
    return Fault::NONE;
  }

  uint8_t* const memory_;
  const uint64_t size_;
  const std::unique_ptr<Units> units_;
  Clock clock_;
  Range range_ = {};
  uint8_t queue_[kCommandsPerFetch][kCommandBytes] = {};
  bool busy_ = false;
  uint32_t fault_ = 0, list_address_ = 0, list_length_ = 0, address_ = 0, length_ = 0, index_ = 0;
  uint64_t waited_ = 0;
};

#include "lane.h"
