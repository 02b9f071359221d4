#include "isa/cost.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "isa/access.h"

namespace tilecast {
namespace {

int64_t squarest_width(int64_t count) {
  auto height = static_cast<int64_t>(std::sqrt(real(count)));
  while (count % height != 0) --height;
  return count / height;
}

int64_t vector_passes(const Target::Engine& engine, int64_t rows, int64_t row_length) {
  return ceil_div(rows * round_up(row_length, engine.vector_alignment), engine.vector_lanes);
}

}  // namespace

bool is_looked_up(const Target& target, Format format) { return format == Format::F8 && target.engine.fp8_rate == 0; }

double vector_ns(const Target& target, int64_t rows, int64_t row_length, Arithmetic arithmetic, bool strided, bool wide,
                 bool looks_up) {
  const Target::Engine& engine = target.engine;
  const int64_t passes = vector_passes(engine, rows, row_length);
  const int64_t cycles = std::max(info_of(arithmetic).special || looks_up ? engine.special_cycles : 1,  //
                                  strided ? engine.strided_cycles : 1);
  const double rate = engine.vector_sustained * (wide ? engine.wide_vector_rate : 1);
  return cycles_ns(target, real(passes * cycles) / rate + real(engine.pipeline_cycles));
}

double cross_lane_ns(const Target& target, int64_t rows, int64_t row_length) {
  return cycles_ns(target, real(vector_passes(target.engine, rows, row_length)) * target.engine.cross_lane_cycles);
}

double compute_ns(const Target& target, const TileOp& op) {
  if (op.kind == TileKind::Mac) {
    return mac_ns(target, mac_shape(op), mac_format(op.sources[0].format, op.sources[1].format));
  }
  int inner = op.rank - 1;
  while (inner >= 0 && op.extents[inner] == 1) --inner;
  const auto any_operand = [&op](const auto& holds) {
    return holds(op.result) || std::any_of(op.sources.begin(), op.sources.begin() + op.source_count, holds);
  };
  const bool wide =
      any_operand([](const TileOperand& operand) { return !operand.immediate && is_wide(operand.format); });
  if (inner < 0) return vector_ns(target, 1, 1, op.arithmetic, false, wide);
  const auto is_strided = [inner](const TileOperand& operand) {
    return operand.strides[inner] != 0 && operand.strides[inner] != size_bytes(operand.format);
  };
  const int64_t rows = element_count(std::span(op.extents).first(inner));
  const bool folds_rows = op.kind == TileKind::Reduce && op.result.strides[inner] == 0;
  return (folds_rows ? cross_lane_ns(target, rows, op.extents[inner]) : 0) +
         vector_ns(target, rows, op.extents[inner], op.arithmetic, any_operand(is_strided), wide,
                   any_operand([&](const TileOperand& operand) { return is_looked_up(target, operand.format); }));
}

int64_t port_bytes(const Target& target, const TileOp& op) {
  const Footprint shared = op.kind == TileKind::Load ? source_footprint(op, 0) : result_footprint(op);
  const int64_t tile_bytes = element_count(std::span(op.extents).first(op.rank)) * size_bytes(op.result.format);
  const int64_t filled = std::max<int64_t>(tile_bytes - shared.runs() * shared.run_bytes, 0);
  return burst_bytes(shared.runs(), shared.run_bytes, target.shared_memory.burst_bytes) + filled;
}

int64_t memory_bytes(const Target& target, const Segment& segment, bool source_side) {
  const Space space = (source_side ? segment.source : segment.destination).space;
  if (space == Space::Host || space == Space::Scratchpad || segment.bytes() == 0) return segment.bytes();
  const size_t scattered = segment.offsets && segment.offsets->on_source == source_side ? 1 : 0;
  int64_t run_bytes = segment.run_bytes;
  for (size_t at = segment.loops.size(); at-- > scattered;) {
    const Segment::Loop& loop = segment.loops[at];
    if (loop.count > 1 && (source_side ? loop.source_stride : loop.destination_stride) != run_bytes) break;
    run_bytes *= loop.count;
  }
  const int64_t burst = space == Space::Shared ? target.shared_memory.burst_bytes : target.dram.burst_bytes;
  return burst_bytes(segment.bytes() / run_bytes, run_bytes, burst);
}

double port_bytes_per_ns(const Target& target, int64_t engines) {
  return std::min(target.engine.port_gb_per_s, bytes_per_ns(target, LinkKind::SharedMemory) / real(engines));
}

double bytes_per_ns(const Target& target, LinkKind link) {
  const double scratchpad_gb_per_s =
      target.has_scratchpads() ? target.engine.scratchpad_gb_per_s : target.shared_memory.gb_per_s;
  const std::array<double, kLinkKindCount> rates = {target.dram.gb_per_s * target.dram.sustained,
                                                    target.shared_memory.gb_per_s,
                                                    scratchpad_gb_per_s,
                                                    target.die_link.gb_per_s,
                                                    target.host_link.gb_per_s * target.host_link.sustained,
                                                    target.device_link.gb_per_s * target.device_link.sustained};
  return rates[static_cast<size_t>(link)];
}

double transfer_ns(const Target& target, CommandKind kind, LinkKind link, double bytes) {
  return startup_ns(target, kind) + link_ns(target, link, bytes);
}

// Each kind of link counts as one, which it is unless the transfer reaches several chiplets. Scratchpads share its
// bytes.
double transfer_ns(const Target& target, CommandKind kind, const Transfer& transfer) {
  std::array<double, kLinkKindCount> bytes{};
  const auto add = [&](LinkKind link, double more) { bytes[static_cast<size_t>(link)] += more; };
  for (const Segment& segment : transfer.segments) {
    const Address& from = segment.source;
    const Address& to = segment.destination;
    const auto size = real(segment.bytes());
    for (const bool is_source : {true, false}) {
      const Address& side = is_source ? from : to;
      if (side.space == Space::Scratchpad) {
        add(LinkKind::Scratchpad, size * real(std::ssize(segment.engines)) / real(target.engines()));
      } else if (side.space != Space::Host) {
        add(in_dram(side) ? LinkKind::Dram : LinkKind::SharedMemory, real(memory_bytes(target, segment, is_source)));
      }
    }
    if (kind == CommandKind::ExternalHdma || kind == CommandKind::DeviceHdma) {
      add(kind == CommandKind::ExternalHdma ? LinkKind::Host : LinkKind::Device, size);
    } else if (from.chiplet != to.chiplet) {
      add(LinkKind::Die, size);
    }
  }
  double slowest_ns = 0;
  for (size_t link = 0; link < kLinkKindCount; ++link) {
    slowest_ns = std::max(slowest_ns, transfer_ns(target, kind, static_cast<LinkKind>(link), bytes[link]));
  }
  return slowest_ns;
}

double exchange_ns(const Target& target, LinkKind link, double bytes) {
  if (link == LinkKind::Die) return transfer_ns(target, CommandKind::TaskDma, link, bytes) + 2 * target.sync.chiplet_ns;
  const double stopover_ns =
      target.device_link.reaches_shared_memory ? 0 : transfer_ns(target, CommandKind::TaskDma, LinkKind::Dram, bytes);
  return transfer_ns(target, CommandKind::DeviceHdma, link, bytes) + target.sync.device_ns +
         startup_ns(target, CommandKind::DeviceSync) + 2 * stopover_ns;
}

int64_t mesh_width(const Target& target) {
  return target.mesh_width > 0 ? target.mesh_width : squarest_width(target.chiplets);
}

int64_t torus_width(const Target& target, int64_t devices) {
  if (target.device_link.topology == Wiring::Ring) return devices;
  return std::min(target.device_link.torus_width > 0 ? target.device_link.torus_width : squarest_width(devices),
                  devices);
}

int64_t mesh_hops(const Target& target, int64_t from_chiplet, int64_t to_chiplet) {
  const int64_t width = mesh_width(target);
  const int64_t from = from_chiplet % target.chiplets;
  const int64_t to = to_chiplet % target.chiplets;
  return std::abs(from % width - to % width) + std::abs(from / width - to / width);
}

double startup_ns(const Target& target, CommandKind kind) {
  switch (kind) {
    case CommandKind::Host:
      return target.host.startup_ns;
    case CommandKind::Engines:
      return target.engine.startup_ns;
    case CommandKind::ExternalHdma:
      return target.dma.startup_ns + target.host_link.latency_ns;
    case CommandKind::DeviceHdma:
      return target.dma.startup_ns + target.device_link.latency_ns;
    case CommandKind::DeviceSync:
    case CommandKind::GeneralCompute:
      return target.command_processor.startup_ns;
    default:
      return target.dma.startup_ns;
  }
}

double signal_ns(const Target& target, const Queue& from, const Queue& to) {
  const bool from_host = from.kind == CommandKind::Host;
  const bool to_host = to.kind == CommandKind::Host;
  if (from_host || to_host) return from_host && to_host ? 0 : target.host_link.latency_ns;
  const bool is_dma = from.kind == CommandKind::NeuralDma || from.kind == CommandKind::TaskDma;
  const double landing_ns = is_dma ? target.dram.latency_ns : 0;
  if (from.chiplet == to.chiplet) return landing_ns + target.sync.local_ns;
  const bool same_device = from.chiplet / target.chiplets == to.chiplet / target.chiplets;
  return landing_ns + (same_device ? target.sync.chiplet_ns : target.sync.device_ns);
}

double host_ns(const Target& target, const HostOp& work, std::optional<int64_t> operations) {
  if (work.op == HostOp::kWorker) return work.attributes.at(0);
  return real(bytes_touched(work)) / target.host.gb_per_s +
         real(operations.value_or(work.operations)) / target.host.ops_per_ns;
}

double control_ns(const Target& target, const ControlWork& work) {
  return cycles_ns(target, real(work.instructions)) + real(work.reads) * target.command_processor.read_ns +
         real(work.launches) * target.command_processor.launch_ns;
}

}  // namespace tilecast
