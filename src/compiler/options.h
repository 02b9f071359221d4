// What the compiler's user chooses.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/decisions.h"
#include "executable/executable.h"

namespace tilecast {

struct Graph;

enum class HostUse : uint8_t {
  Never,   // a model with a host op is refused
  Needed,  // only the ops that the engines lack
  Faster,  // also small work whose results only the host reads, where the cost model favours the host
};

// Where a call's inputs start and its outputs end, as far as timing is concerned.
enum class Io : uint8_t { Host, Device };

// Each can be turned off, to measure what it gains.
struct Optimisations {
  bool fusion = true;
  bool unit_overlap = true;
  bool grouping = true;
  bool prefetch = true;
};

// Runs `probe` on each sample of the calibration data, and shows every output to `observe`. The probe has the model's
// inputs, and as fp32 outputs the activations that are to be quantised.
using Observer = std::function<void(size_t output, std::span<const float> values)>;
using Calibration = std::function<void(const std::shared_ptr<const Executable>& probe, const Observer& observe)>;

// How weights are rounded to four bits.
struct Int4Recipe {
  int64_t group = 128;              // the most inputs that share a scale
  bool is_fitted = false;           // each group also gets a zero point, and the scale that loses least
  std::vector<std::string> spared;  // layers whose names end in one of these take eight bits
};

// What a language model is compiled to serve.
struct Workload {
  int64_t batch = 1;  // over all replicas
  int64_t max_len = 1;
  int64_t layers = 1;
};

struct CompileOptions {
  std::optional<Format> precision;  // by default the target's own 16-bit type
  int32_t devices = 1;
  std::optional<std::filesystem::path> dump;  // a folder, for one text file per stage
  Optimisations optimisations;
  bool timing_only = false;       // the same commands, without the work of packing the weights
  std::optional<Format> weights;  // I8, F8 or I4Low, for weights that are stored narrower than the precision
  Calibration calibration;        // for the precisions I8 and F8, which without it can only be timed
  // Is calibrated once, in place of each of the model's graphs. A layer's products take the scales of those of its
  // layer of the same name, in order.
  const Graph* calibration_graph = nullptr;
  Int4Recipe int4;
  HostUse host = HostUse::Needed;
  Io io = Io::Host;
  Decisions decisions;              // to take in place of the searches' own
  DecisionLogs* decided = nullptr;  // receives those taken
  std::function<void()> poll;       // is called before each stage, and may throw to abandon the work
  std::optional<Mesh> parallel;     // by default the devices share out each op, as far as that pays
  std::optional<Workload> workload;

  Mesh mesh() const { return parallel.value_or(Mesh{devices}); }
};

}  // namespace tilecast
