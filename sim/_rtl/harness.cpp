// One Verilated lane, with its clock, its register port and its memory.
#include <cstring>
#include <deque>
#include <memory>

#include "Vlane.h"
#include "isa.h"
#include "line.h"

// An AXI4 subordinate that moves a beat a clock each way, after a fixed latency.
class Memory {
 public:
  Memory(uint8_t* bytes, uint64_t size) : bytes_(bytes), size_(size) {}

  // Before a rising edge: takes what the lane offers.
  void sample(const Vlane& lane) {
    if (lane.m_axi_rvalid && lane.m_axi_rready && reads_.front().advance()) reads_.pop_front();
    if (lane.m_axi_bvalid && lane.m_axi_bready) responses_.pop_front();
    if (lane.m_axi_arvalid)
      reads_.push_back({lane.m_axi_araddr, lane.m_axi_arlen + 1u, now_ + kMemoryLatency});
    if (lane.m_axi_awvalid) writes_.push_back({lane.m_axi_awaddr, lane.m_axi_awlen + 1u, 0});
    if (lane.m_axi_wvalid && lane.m_axi_wready) {
      Burst& burst = writes_.front();
      if (holds(burst)) memcpy(bytes_ + burst.address, &lane.m_axi_wdata, kBeatBytes);
      else burst.response = kDecodeError;
      if (burst.advance()) {
        burst.due = now_ + kMemoryLatency;
        responses_.push_back(burst);
        writes_.pop_front();
      }
    }
    ++now_;
  }

  // After it: shows the next beat and response.
  void drive(Vlane& lane) const {
    lane.m_axi_arready = lane.m_axi_awready = 1;
    lane.m_axi_wready = !writes_.empty();
    lane.m_axi_bvalid = !responses_.empty() && responses_.front().due <= now_;
    if (lane.m_axi_bvalid) lane.m_axi_bresp = responses_.front().response;
    lane.m_axi_rvalid = !reads_.empty() && reads_.front().due <= now_;
    if (lane.m_axi_rvalid) {
      const Burst& burst = reads_.front();
      if (holds(burst)) memcpy(&lane.m_axi_rdata, bytes_ + burst.address, kBeatBytes);
      lane.m_axi_rresp = holds(burst) ? 0 : kDecodeError;
      lane.m_axi_rlast = burst.beats == 1;
    }
  }

 private:
  static constexpr uint32_t kBeatBytes = 8 * kBeatWords, kDecodeError = 3;

  struct Burst {
    uint64_t address;
    uint32_t beats;
    uint64_t due;
    uint8_t response = 0;

    bool advance() {
      address += kBeatBytes;
      return --beats == 0;
    }
  };

  bool holds(const Burst& burst) const { return burst.address + kBeatBytes <= size_; }

  uint8_t* const bytes_;
  const uint64_t size_;
  uint64_t now_ = 0;
  std::deque<Burst> reads_, writes_, responses_;
};

class Lane {
 public:
  Lane(uint8_t* memory, uint64_t size) : lane_(single_threaded(context_)), memory_(memory, size) {
    lane_.eval();
    reset();
    lane_.s_axil_bready = lane_.s_axil_rready = 1;
    lane_.s_axil_wstrb = 0xF;
  }

  ~Lane() { lane_.final(); }

  void attach(Line* line) {
    line_.reset(line);
    reset();
  }

  uint64_t read(uint32_t address) {
    lane_.s_axil_araddr = address;
    lane_.s_axil_arvalid = 1;
    for (int clock = 0; clock < kPatience; ++clock) {
      const bool taken = lane_.s_axil_arready, answered = lane_.s_axil_rvalid;
      const uint32_t value = lane_.s_axil_rdata;
      tick();
      if (answered) return value;
      if (taken) lane_.s_axil_arvalid = 0;
    }
    return ~uint64_t{0};
  }

  bool write(uint32_t address, uint32_t value) {
    lane_.s_axil_awaddr = address;
    lane_.s_axil_wdata = value;
    lane_.s_axil_awvalid = lane_.s_axil_wvalid = 1;
    for (int clock = 0; clock < kPatience; ++clock) {
      const bool address_taken = lane_.s_axil_awready, data_taken = lane_.s_axil_wready;
      const bool answered = lane_.s_axil_bvalid;
      tick();
      if (answered) return true;
      if (address_taken) lane_.s_axil_awvalid = 0;
      if (data_taken) lane_.s_axil_wvalid = 0;
    }
    return false;
  }

  // Polls the status, as a host would.
  bool run(uint64_t clocks) {
    for (const uint64_t end = clocks_ + clocks; clocks_ < end;)
      if (!(read(Register::STATUS) >> Status::kBusyAt & 1)) return false;
    return true;
  }

 private:
  static constexpr int kPatience = 64;

  static VerilatedContext* single_threaded(VerilatedContext& context) {
    context.threads(1);
    return &context;
  }

  void reset() {
    lane_.rst = 1;
    tick();
    lane_.rst = 0;
  }

  void tick() {
#ifdef SEPARATE_LINE
    // AXI allows no path from an input to an output within a clock, so the outputs are settled.
    memory_.sample(lane_);
    lane_.clk ^= 1;
    lane_.eval();
    if (line_) line_->clock(lane_.rst, lane_.line_up.data(), lane_.line_down.data());
#else
    lane_.clk = 0;
    lane_.eval();
    memory_.sample(lane_);
    lane_.clk = 1;
    lane_.eval();
#endif
    memory_.drive(lane_);
    ++clocks_;
  }

  VerilatedContext context_;
  Vlane lane_;
  Memory memory_;
  std::unique_ptr<Line> line_;
  uint64_t clocks_ = 0;
};

#include "lane.h"

// Gives the units to a lane that was built without them. The lane then owns `line`.
EXPORT void lane_attach(Lane* lane, Line* line) { lane->attach(line); }
