// A Verilated board, and the far end of its serial line, a bit at a time.
#include <cstdint>

#include "Vboard.h"

class Board {
 public:
  // The line keeps its own time, as a USB bridge's does: `baud` bits in `hertz` clocks.
  Board(uint64_t hertz, uint64_t baud) : top_(single_threaded(context_)), hertz_(hertz), baud_(baud) {
    top_.rx = 1;
  }

  ~Board() { top_.final(); }

  // Sends bytes back to back. Stops after `clocks`, or when `out` is full.
  void run(uint64_t clocks, const uint8_t* in, uint32_t* in_size, uint8_t* out, uint32_t* out_size) {
    uint32_t sent = 0, heard = 0;
    for (; clocks && heard < *out_size; --clocks) {
      if (!outgoing_ && sent < *in_size) outgoing_ = (0x100 | in[sent++]) << 1;
      send();
      top_.oscillator = 0;
      top_.eval();
      top_.oscillator = 1;
      top_.eval();
      if (hear()) out[heard++] = incoming_;
    }
    *in_size = sent;
    *out_size = heard;
  }

  void press(bool down) { top_.button = down; }
  uint32_t leds() const { return top_.leds; }

 private:
  static VerilatedContext* single_threaded(VerilatedContext& context) {
    context.threads(1);
    return &context;
  }

  bool bit_has_passed(uint64_t& phase) const {
    phase += baud_;
    if (phase < hertz_) return false;
    phase -= hertz_;
    return true;
  }

  void send() {
    if (!bit_has_passed(send_phase_)) return;
    top_.rx = !outgoing_ || outgoing_ & 1;
    outgoing_ >>= 1;
  }

  // Samples the middle of each bit. True at a good stop bit.
  bool hear() {
    if (!unheard_bits_) {
      if (!top_.tx) unheard_bits_ = 10, hear_phase_ = hertz_ / 2;
      return false;
    }
    if (!bit_has_passed(hear_phase_)) return false;
    if (!--unheard_bits_) return top_.tx;
    incoming_ = incoming_ >> 1 | top_.tx << 7;
    return false;
  }

  VerilatedContext context_;
  Vboard top_;
  const uint64_t hertz_, baud_;
  uint64_t send_phase_ = 0, hear_phase_ = 0;
  uint32_t outgoing_ = 0, unheard_bits_ = 0;
  uint8_t incoming_ = 0;
};

#pragma GCC visibility push(default)
extern "C" {
Board* board_create(uint64_t hertz, uint64_t baud) { return new Board(hertz, baud); }
void board_destroy(Board* board) { delete board; }
void board_press(Board* board, bool down) { board->press(down); }
uint32_t board_leds(Board* board) { return board->leds(); }
void board_run(Board* board, uint64_t clocks, const uint8_t* in, uint32_t* in_size, uint8_t* out,
               uint32_t* out_size) {
  board->run(clocks, in, in_size, out, out_size);
}
}
#pragma GCC visibility pop
