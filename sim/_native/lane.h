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

// Whether the lane is still busy after `clocks` more.
EXPORT bool lane_run(Lane* lane, uint64_t clocks) { return lane->run(clocks); }
