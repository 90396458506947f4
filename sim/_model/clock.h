// The sequencer's timing, against a memory that moves a beat a clock after a fixed latency.
#pragma once

#include <algorithm>
#include <cmath>

#include "isa.h"

// All that timing depends on, besides the commands.
struct Geometry {
  uint32_t units = kUnits;
  uint32_t beat_words = kBeatWords;
  double clocks_per_beat = 1;  // More, where the memory cannot keep up with the bus.
};

// Follows one list from its ring, and keeps the counters.
class Clock {
 public:
  Clock() = default;
  explicit Clock(Geometry geometry) : geometry_(geometry) {}

  uint64_t& counter(uint32_t address) { return counters_[(address - Counter::CYCLES) / 8]; }

  // When the last command so far has left the sequencer. An EXEC runs on after that.
  uint64_t now() const { return now_; }

  // When the last command so far has ended, an EXEC included.
  uint64_t horizon() const { return std::max(now_, exec_end_); }

  void fetch(uint32_t commands) {
    now_ += 2 + kMemoryLatency + memory_clocks(commands * command_beats());
    counter(Counter::BYTES_IN) += commands * kCommandBytes;
  }

  // From the end of one command to the first clock in which the next can start.
  void decode() { now_ += 2 + command_beats(); }

  // Any valid command.
  void run(const void* command) {
    const Transfer as_transfer = Transfer::decode(command);
    if (as_transfer.opcode == Opcode::RANGE) range();
    else if (as_transfer.opcode == Opcode::EXEC) exec(Exec::decode(command));
    else transfer(as_transfer);
  }

  void range() {
    now_ += 1;
    counter(Counter::RANGE) += 1;
  }

  void exec(const Exec& exec) {
    const uint64_t body = exec.epilogue - exec.body;
    const uint64_t steps = exec.end - exec.prologue + body * (exec.trips[0] - 1);
    const uint64_t busy = kColumns * steps * exec.trips[1] * exec.trips[2] + kFlushClocks;
    await_exec();
    now_ += 1;
    exec_end_ = now_ + busy;
    exec_bank_ = exec.bank;
    counter(Counter::EXEC) += busy;
  }

  void transfer(const Transfer& transfer) {
    const bool drains = transfer.opcode == Opcode::DRAIN;
    const bool by_beat = drains || transfer.opcode == Opcode::LOAD;
    if (!by_beat || transfer.bank == exec_bank_) await_exec();
    const uint64_t start_up = drains ? geometry_.units + 5 : 1;  // A drained beat runs the line.
    const uint64_t moving = std::max<uint64_t>(memory_clocks(transfer.words / geometry_.beat_words),
                                               by_beat ? 0 : transfer.words);
    const uint64_t busy = start_up + kMemoryLatency + moving;
    now_ += 1 + busy;
    counter(drains    ? Counter::DRAIN
            : by_beat ? Counter::LOAD
            : transfer.opcode == Opcode::CONF ? Counter::CONF : Counter::REGV) += busy;
    counter(drains ? Counter::BYTES_OUT : Counter::BYTES_IN) += uint64_t{8} * transfer.words;
  }

  void finish() {
    counter(Counter::CYCLES) = std::max(now_ + 1, exec_end_ ? exec_end_ + geometry_.units : 0) + 1;
  }

 private:
  uint32_t command_beats() const { return kCommandBytes / 8 / geometry_.beat_words; }

  uint64_t memory_clocks(uint64_t beats) const {
    return std::ceil(beats * geometry_.clocks_per_beat);
  }

  void await_exec() {
    counter(Counter::STALLS) += horizon() - now_;
    now_ = horizon();
  }

  Geometry geometry_;
  uint64_t now_ = 0, exec_end_ = 0;
  uint32_t exec_bank_ = 0;
  uint64_t counters_[(Counter::BYTES_OUT - Counter::CYCLES) / 8 + 1] = {};
};
