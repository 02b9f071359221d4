// A chip's description. Every hardware number comes from a target file; docs/targets.md explains each key.
// Members are named as the file's keys. Sizes and rates are per chiplet or per link. Rates are peaks, and
// `sustained` is the fraction of a peak that long work reaches. 1 GB/s is one byte per nanosecond.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "support/format.h"

namespace tilecast {

enum class Provenance : uint8_t { Published, Fitted, Assumed, Overridden };
using TargetValue = std::variant<bool, int64_t, double, std::string>;

// How a MAC array works. Broadcast: it holds a block of weights, and a row reaches all of it at once. The other two are
// systolic, and hold a block of the weights or of the results.
enum class Dataflow : uint8_t { Broadcast, WeightStationary, OutputStationary };
// How devices are joined.
enum class Wiring : uint8_t { Switch, Ring, Torus };

struct Target {
  struct Engine {
    int64_t scratchpad_kib;
    double scratchpad_gb_per_s;  // also the rate at which the MAC array takes in weights
    double port_gb_per_s;        // to shared memory, for loads and stores together
    double port_latency_ns;
    double startup_ns;  // of an engine command
    int64_t arrays;     // of MACs, which share the engine's vector unit
    Dataflow dataflow;
    int64_t mac_depth;  // the MAC array multiplies one row by a block of depth x columns per cycle, in 16 bits
    int64_t mac_columns;
    int64_t fill_cycles;         // of a systolic array, from an instruction's last input to its last result
    int64_t weight_load_cycles;  // of a block, into a weight-stationary array
    double mac_sustained;
    double f16_rate;  // relative to a row per cycle, as are the next five; 0 if the array lacks the format
    double bf16_rate;
    double dlf16_rate;
    double f32_rate;
    double int8_rate;
    double fp8_rate;
    bool f32_as_bf16;  // the array rounds f32 sources to bf16
    int64_t vector_lanes;
    double vector_sustained;
    double wide_vector_rate;
    int64_t vector_alignment;  // rows are padded to this many elements
    int64_t special_cycles;    // per pass of the lanes, for exp, div and the like
    int64_t strided_cycles;    // per pass of the lanes, when a row's elements are not adjacent
    double cross_lane_cycles;  // added per pass of a reduce that folds across the lanes
    int64_t pipeline_cycles;   // added to each tensor or vector instruction
    int64_t max_tile_extent;   // along one axis
    int64_t max_tile_macs;
  };
  struct SharedMemory {
    int64_t size_kib;
    double gb_per_s;  // over all ports
    int64_t burst_bytes;
  };
  struct Dram {
    double size_gib;
    double reserved_fraction;
    double gb_per_s;
    double sustained;
    double latency_ns;  // pipelined: it delays what waits for a transfer, but not its queue
    int64_t burst_bytes;
  };
  struct Dma {
    double startup_ns;
    int64_t task_channels;  // Task DMA queues per chiplet
    int64_t urgent_weight;  // the QoS weight of a transfer that an engine waits for; 1 means no QoS
  };
  struct Sync {
    double local_ns;
    double chiplet_ns;
    double device_ns;
  };
  struct CommandProcessor {
    int64_t memory_kib;  // holds the control words
    double startup_ns;   // of a General Compute Engine program or a Device Sync
    double read_ns;      // of one scalar from DRAM or shared memory, pipelined
    double launch_ns;    // of a kernel that a program launches at run time
  };
  struct DieLink {
    double gb_per_s;  // each way
    double latency_ns;
  };
  struct HostLink {
    double gb_per_s;  // each way
    double sustained;
    double latency_ns;
    int64_t devices;  // how many share one link
  };
  struct DeviceLink {
    Wiring topology;
    int64_t torus_width;  // 0 for the squarest grid of the devices in use
    double gb_per_s;      // each way, between a device and the switch or a neighbour
    double sustained;
    double latency_ns;  // of each hop
    bool reaches_shared_memory;
    bool collectives;  // the trace shows exchanges between devices on CCL tracks
    int64_t max_devices;
  };
  struct Host {
    double call_us;  // the driver's fixed cost
    double startup_ns;
    double gb_per_s;  // bytes read plus bytes written
    double ops_per_ns;
  };
  struct Energy {
    double idle_w;  // of a device
    double busy_w;  // added while it has a command running
    double mac_pj;  // in 16 bits
    double int8_mac_pj;
    double fp8_mac_pj;
    double f32_mac_pj;
    double vector_pj;      // for an element of an instruction
    double scratchpad_pj;  // this and the rest are for a byte
    double shared_memory_pj;
    double dram_pj;
    double die_link_pj;
    double host_link_pj;
    double device_link_pj;
  };
  // How far simulated times were from measurements that the fit had not seen, and what those covered.
  struct Validation {
    int64_t points;  // 0 if there were none
    double median_error;
    double p90_error;
    double shortest_us;
    double longest_us;
    int64_t most_devices;
    std::string precisions;  // separated by commas
    std::string stack;       // that ran them all, or "any"
  };
  // One key as the user sees it. The key is empty if it describes a part that the chip lacks.
  struct Setting {
    std::string key;  // "dram.gb_per_s"
    TargetValue value;
    Provenance provenance;
    std::string source;
  };

  std::string name;
  bool calibrated;      // checked against real cards
  Format float16;       // the chip's own 16-bit type
  int64_t sram_levels;  // with 1, the engine has no scratchpad of its own and works in the shared memory
  bool has_host;
  int64_t chiplets;
  int64_t mesh_width;  // 0 for the squarest grid
  int64_t clusters;
  int64_t engines_per_cluster;
  double clock_ghz;
  double price_per_hour;  // of a device, in any currency; 0 if none is given
  Engine engine;
  SharedMemory shared_memory;
  Dram dram;
  Dma dma;
  Sync sync;
  CommandProcessor command_processor;
  DieLink die_link;
  HostLink host_link;
  DeviceLink device_link;
  Host host;
  Energy energy;
  Validation validation;
  std::vector<Setting> settings;

  int64_t engines() const { return clusters * engines_per_cluster; }
  bool has_scratchpads() const { return sram_levels > 1; }
  // Of the memory that an engine works in.
  int64_t scratchpad_bytes() const { return has_scratchpads() ? engine.scratchpad_kib * 1024 : shared_bytes(); }
  int64_t shared_bytes() const { return shared_memory.size_kib * 1024; }
  int64_t control_bytes() const { return command_processor.memory_kib * 1024; }
  int64_t usable_dram_bytes() const {
    return static_cast<int64_t>(dram.size_gib * (1 - dram.reserved_fraction) * static_cast<double>(1 << 30));
  }
};

// `name` is a built-in chip, a card or the path of a TOML file.
Target load_target(const std::string& name, const std::map<std::string, TargetValue>& overrides = {});
Target with_overrides(const Target& target, const std::map<std::string, TargetValue>& overrides);
std::vector<std::string> builtin_targets();

// A complete target file, which parse_target reads back to the same target. `origin` names the text in errors.
std::string to_toml(const Target& target);
Target parse_target(const std::string& toml, const std::string& origin);

}  // namespace tilecast
