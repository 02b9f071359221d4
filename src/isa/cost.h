// What instructions, transfers and waits cost. With isa/script.h, this is the one cost model: the compiler plans with
// it, and the simulator charges it.
//
// A scalar instruction takes one cycle. Each of an engine's units runs its tile instructions in order. Loads, stores
// and transfers first wait out a latency and then move bytes, sharing each link on their route with the others.
#pragma once

#include <cstdint>

#include "isa/command.h"
#include "isa/scalar_core.h"
#include "isa/tile_op.h"
#include "target/target.h"

namespace tilecast {

inline double cycles_ns(const Target& target, double cycles) { return cycles / target.clock_ghz; }

// The format in which the tensor unit multiplies two sources: that of the wider.
constexpr Format mac_format(Format first, Format second) {
  return size_bytes(second) > size_bytes(first) ? second : first;
}
// Relative to a row per cycle. 0 if the MAC array lacks the format.
double array_rate(const Target& target, Format format);
// The vector unit multiplies the floats of 16 or 32 bits that the array lacks.
Unit mac_unit(const Target& target, Format format);
Unit unit_of(const Target& target, const TileOp& op);
// As array_rate, but of whichever unit multiplies the format.
double format_rate(const Target& target, Format format);
// Of one engine.
double peak_macs_per_ns(const Target& target, Format format);
double mac_ns(const Target& target, const MacShape& shape, Format format);
// A systolic array can start its next instruction while results drain from it, but the other units wait so long.
inline double fill_ns(const Target& target) { return cycles_ns(target, real(target.engine.fill_cycles)); }

// One pass of the vector unit over `rows` rows of `row_length` elements. It is `wide` if any operand in memory is.
constexpr bool is_wide(Format format) { return size_bytes(format) > 2; }
// A chip without fp8 reads it through the function tables.
bool is_looked_up(const Target& target, Format format);
double vector_ns(const Target& target, int64_t rows, int64_t row_length, Arithmetic arithmetic, bool strided, bool wide,
                 bool looks_up = false);
// What a reduce adds to that, if it folds each row.
double cross_lane_ns(const Target& target, int64_t rows, int64_t row_length);

// A Mac, Map or Reduce.
double compute_ns(const Target& target, const TileOp& op);

// A memory moves whole bursts, so short runs take more than their share of its rate.
constexpr int64_t burst_bytes(int64_t runs, int64_t run_bytes, int64_t burst) {
  return runs * round_up(run_bytes, burst);
}

// The bytes that a Load or Store takes from the engine's port and from shared memory's rate, after
// engine.port_latency_ns. Filling a window costs as much as reading it.
int64_t port_bytes(const Target& target, const TileOp& op);

// The bytes that one side of a segment takes from its memory's rate.
int64_t memory_bytes(const Target& target, const Segment& segment, bool source_side);

// What each of `engines` gets when all load at once.
double port_bytes_per_ns(const Target& target, int64_t engines);

// What a transfer's bytes cross.
enum class LinkKind : uint8_t { Dram, SharedMemory, Scratchpad, Die, Host, Device };
inline constexpr size_t kLinkKindCount = static_cast<size_t>(LinkKind::Device) + 1;
// The sustained rate of one such link.
double bytes_per_ns(const Target& target, LinkKind link);
inline double link_ns(const Target& target, LinkKind link, double bytes) { return bytes / bytes_per_ns(target, link); }

// These two are a whole command that nothing competes with: one that a single link limits, and any.
double transfer_ns(const Target& target, CommandKind kind, LinkKind link, double bytes);
double transfer_ns(const Target& target, CommandKind kind, const Transfer& transfer);

// From the end of one op to the start of the next, when the busiest die link or device link carries so many bytes.
double exchange_ns(const Target& target, LinkKind link, double bytes);

// What a search adds to a choice's own time for keeping DRAM or a link busy so long. Even a transfer that compute
// hides delays those of other ops, and low traffic is an aim of its own.
constexpr double traffic_price_ns(double busy_ns) { return 0.5 * busy_ns; }

// A device's chiplets fill a grid of this width, row by row. Routes go along the row first.
int64_t mesh_width(const Target& target);
// Likewise for the devices of a torus, or of a ring, which is one row. Routes go the shorter way round.
int64_t torus_width(const Target& target, int64_t devices);
// Die links between two chiplets of one device.
int64_t mesh_hops(const Target& target, int64_t from_chiplet, int64_t to_chiplet);

// From a command's start until its work begins, with the latency of a host or device link. Each hop of a transfer's
// route adds die_link.latency_ns.
double startup_ns(const Target& target, CommandKind kind);

// From a command's end until a command of another queue that waits for it can start.
double signal_ns(const Target& target, const Queue& from, const Queue& to);

// These two leave out startup_ns.
double host_ns(const Target& target, const HostOp& work, std::optional<int64_t> operations = std::nullopt);
double control_ns(const Target& target, const ControlWork& work);

}  // namespace tilecast
