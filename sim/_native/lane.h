// The functions through which Python drives a simulated lane. Include it after a class `Lane`.
#pragma once

#include <cstdint>

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Lane* lane_create(uint8_t* memory, uint64_t size) { return new Lane(memory, size); }

EXPORT void lane_destroy(Lane* lane) { delete lane; }

// A value over 32 bits means that the lane did not answer.
EXPORT uint64_t lane_read(Lane* lane, uint32_t address) { return lane->read(address); }

// Whether the lane answered.
EXPORT bool lane_write(Lane* lane, uint32_t address, uint32_t value) {
  return lane->write(address, value);
}

// Memory's latency, and its clocks for a beat with kCostBits of fraction.
EXPORT void lane_set_memory(Lane* lane, uint32_t latency, uint64_t beat_cost) {
  lane->set_memory(latency, beat_cost);
}

// The clocks since the ring, or zero if the lane is idle.
EXPORT uint64_t lane_now(Lane* lane) { return lane->now(); }

// Runs to the clock `until`, to the list's end, or to a SYNC that must wait for other lanes.
EXPORT State lane_run(Lane* lane, uint64_t until) { return lane->run(until); }

// Ends the lane's SYNC in the clock in which the last lane came to its own.
EXPORT void lane_release(Lane* lane, uint64_t time) { lane->release(time); }
