// The model's clock over a list of valid commands, with no arithmetic and for any lane.
#include "clock.h"

namespace {

uint64_t busy_clocks(Clock& clock) {
  uint64_t sum = 0;
  for (uint32_t phase = Counter::CONF; phase <= Counter::DRAIN; phase += 8)
    sum += clock.counter(phase);
  return sum;
}

}  // namespace

// `totals` gets the clocks and the bytes moved, and `spans` each command's first clock and length.
extern "C" void time_list(const uint8_t (*commands)[kCommandBytes], uint32_t count, uint32_t units,
                          uint32_t beat_words, double clocks_per_beat, uint64_t* totals,
                          uint64_t (*spans)[2]) {
  Clock clock({units, beat_words, clocks_per_beat});
  for (uint32_t index = 0; index < count; ++index) {
    if (index % kCommandsPerFetch == 0) clock.fetch(std::min(count - index, kCommandsPerFetch));
    clock.decode();
    const uint64_t before = busy_clocks(clock);
    clock.run(commands[index]);
    const bool runs_on = Transfer::decode(commands[index]).opcode == Opcode::EXEC;
    spans[index][1] = busy_clocks(clock) - before;
    spans[index][0] = (runs_on ? clock.horizon() : clock.now()) - spans[index][1];
  }
  clock.finish();
  totals[0] = clock.counter(Counter::CYCLES);
  totals[1] = clock.counter(Counter::BYTES_IN) + clock.counter(Counter::BYTES_OUT);
}
