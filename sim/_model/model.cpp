// The model of one lane: its registers, and its commands run one after another.
#include <cstdlib>
#include <cstring>
#include <memory>

#include "isa.h"
#include "clock.h"
#include "lane_state.h"
#include "transfers.h"
#include "units.h"

class Lane {
 public:
  Lane(uint8_t* memory, uint64_t size) : memory_(memory), size_(size), units_(new Units()) {}

  uint64_t read(uint32_t address) {
    address &= ~3u;
    if (address >= Counter::CYCLES && address < Counter::WAITS + 8)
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

  void set_memory(uint32_t latency, uint64_t beat_cost) {
    geometry_.latency = latency;
    geometry_.beat_cost = beat_cost;
    clock_.set_memory(latency, beat_cost);
  }

  uint64_t now() const { return busy_ ? now_ : 0; }

  // A command runs once the host has waited for its end, so an endless one times out.
  State run(uint64_t until) {
    while (busy_ && !at_sync_) {
      now_ = std::max(now_, until);
      if (now_ < due_) return State::RUNNING;
      step();
    }
    return busy_ ? State::AT_SYNC : State::IDLE;
  }

  void release(uint64_t time) {
    clock_.release(now_ = time);
    at_sync_ = false;
    ++index_;
  }

 private:
  void ring() {
    busy_ = true;
    at_sync_ = false;
    fault_ = Fault::NONE;
    address_ = list_address_;
    length_ = list_length_;
    index_ = now_ = due_ = 0;
    clock_ = {geometry_, length_};
  }

  void finish(uint32_t fault) {
    fault_ = fault;
    clock_.finish();
    busy_ = false;
  }

  // Runs the next command, or finds that it is `due_` later.
  void step() {
    if (index_ == length_) return finish(Fault::NONE);
    if (address_ % kCommandBytes) return finish(Fault::BAD_FIELD);
    const uint32_t address = address_ + index_ * kCommandBytes;
    const uint8_t* const command = memory_ + address;
    const uint32_t refusal = uint64_t{address} + kCommandBytes > size_ ? Fault::READ_DECERR : check(command);
    if (refusal) {
      clock_.decode();
      clock_.refuse();
      return finish(refusal);
    }

    Clock clock = clock_;
    clock.decode();
    const bool is_sync = opcode_of(command) == Opcode::SYNC;
    if (is_sync) clock.arrive();
    else clock.run(command, transfers_.bases(), 2 * now_);  // Doubling keeps a huge one's retries few.
    if ((due_ = clock.horizon()) > now_) return;
    clock_ = clock;

    if (is_sync) {
      at_sync_ = true;
      now_ = due_;
      if (kLanes == 1) release(now_);
    } else if (const uint32_t fault = perform(command)) {
      finish(fault);
    } else {
      ++index_;
    }
  }

  uint32_t perform(const uint8_t* command) {
    if (opcode_of(command) != Opcode::EXEC) return transfers_.perform(Transfer::decode(command));
    clock_.counter(Counter::OPS) += execute(*units_, Exec::decode(command));
    return Fault::NONE;
  }

  uint8_t* const memory_;
  const uint64_t size_;
  const std::unique_ptr<Units> units_;
  Transfers transfers_{*units_, memory_, size_};
  Geometry geometry_;
  Clock clock_;
  bool busy_ = false, at_sync_ = false;
  uint32_t fault_ = 0, list_address_ = 0, list_length_ = 0, address_ = 0, length_ = 0, index_ = 0;
  Time now_ = 0, due_ = 0;
};

#include "lane.h"
