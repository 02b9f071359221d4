// What a profile says in figures. All times are simulated. Unless a comment says otherwise a figure is the mean over
// the profiled calls, which is why counts are doubles. docs/traces.md explains each.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "executable/mesh.h"
#include "support/format.h"
#include "target/target.h"

namespace tilecast {

constexpr double microseconds(double ns) { return ns / 1000; }
constexpr double joules(double pj) { return pj * 1e-12; }

// A stretch of the critical path, by what the call was waiting for.
struct TimeSplit {
  double compute_us = 0;  // engine and control programs
  double dma_us = 0;      // transfers that no compute hid
  double sync_us = 0;     // start-up latencies and signals
  double host_us = 0;

  double total_us() const { return compute_us + dma_us + sync_us + host_us; }
};

struct LayerSummary {
  std::string name;
  std::string kind;
  std::optional<Format> precision;  // of its products, if it has any
  std::optional<Format> weights;
  double start_us = 0;  // in its entry's first call: where the critical path enters it, else its first command
  double time_us = 0;   // its part of the critical path: split.total_us()
  TimeSplit split;
  double macs = 0;
  double dram_bytes = 0;
  double energy_j = 0;  // of its commands, and a part of the idle and busy energy by its time
  // "tensor unit", "vector unit", "ports", "DRAM", "die link", "host link", "device link", "start-up/sync" or "host".
  std::string limit;
};

// Of one chiplet or one device.
struct UsageSummary {
  int32_t device = 0;
  int32_t chiplet = 0;  // within the device; -1 in a whole device's record
  double macs = 0;
  double dram_bytes = 0;  // to and from its own DRAM
  double engines_us = 0;  // time with an engine command running; for a device, the mean over its chiplets
  double dma_us = 0;      // likewise, with a Neural or Task DMA running
  double tensor_us = 0;   // busy time of the unit, as the mean over all engines
  double vector_us = 0;
};

// Of all devices.
struct EnergySummary {
  std::map<std::string, double> split_j;
  double span_s = 0;  // the latency, or less if calls overlap

  double total_j() const {
    double total_j = 0;
    for (const auto& [part, energy_j] : split_j) total_j += energy_j;
    return total_j;
  }
  double power_w() const { return span_s > 0 ? total_j() / span_s : 0; }
};

// An assumed or weakly fitted number, and the part of the latency that it paces.
struct Reliance {
  Target::Setting setting;
  double time_us = 0;
};

// The target's error on measurements that its fit had not seen.
struct ValidationSummary {
  int64_t points = 0;
  double median_error = 0;
  double p90_error = 0;
  std::vector<std::string> outside;  // what held for them all, and does not here
};

struct Summary {
  std::string target;
  bool calibrated = false;
  std::string precision;
  int32_t devices = 1;
  Mesh parallel;
  int32_t calls = 1;
  int32_t in_flight = 1;
  std::vector<std::string> assumptions;  // what timing without values had to assume
  std::vector<Reliance> rests_on;
  std::optional<ValidationSummary> validation;

  double latency_us = 0;  // driver_us + queued_us + the layers' time_us
  double driver_us = 0;
  double queued_us = 0;  // held up by earlier calls in flight
  double device_us = 0;
  double host_us = 0;
  std::vector<double> stage_us;  // how long a call keeps other calls out of each stage
  double calls_per_s = 0;        // over all calls
  double bound_us = 0;
  double reference_us = 0;  // the bound at sustained rates
  double floor_us = 0;
  double peak_macs_per_us = 0;  // of the whole system
  double peak_dram_bytes_per_us = 0;
  double macs = 0;
  double dram_bytes = 0;
  double compulsory_bytes = 0;
  double dma_hidden = 0;  // the fraction of Neural and Task DMA time during which the chiplet's engines had a command
  TimeSplit split;        // summed over the layers
  std::optional<EnergySummary> energy;  // unless the target has no figures for it

  std::vector<std::string> host_ops;
  std::map<std::string, std::string> host_reasons;  // why each is on the host
  std::vector<std::string> unquantised_ops;         // in int8 and fp8, the layers whose products stay in 16 bits
  std::map<std::string, double> commands;           // by command name
  std::vector<LayerSummary> layers;
  std::vector<UsageSummary> per_chiplet;
  std::vector<UsageSummary> per_device;
};

}  // namespace tilecast
