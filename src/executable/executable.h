// A compiled model: all that the runtime and the simulator ever see of it.
//
// Each chiplet's DRAM holds, in order: the programs, the weights (both read-only), the states, work space, and one
// slot per call in flight. One call at a time owns a stage (mesh.h): its SRAM, control words, states and work space.
// Commands that touch only Space::Host and Space::Slot need not wait for that.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "executable/diagram.h"
#include "executable/mesh.h"
#include "isa/command.h"
#include "isa/instruction.h"
#include "support/bytes.h"
#include "target/target.h"

namespace tilecast {

// An input or output in the model's own type and layout, dense in Space::Host.
struct Port {
  // For an output whose size along an axis depends on data: where the call leaves that size, as an I64. The shape
  // holds its bound.
  struct Count {
    int64_t axis = 0;
    int64_t address = 0;
  };

  std::string name;
  Format format = Format::F32;
  Shape shape;
  int64_t address = 0;
  std::optional<Count> count;
};

struct Layer {
  // The kinds of a layer whose command decides a branch. The branch leads to the body for true, or into a trip.
  static constexpr const char* kIf = "if";
  static constexpr const char* kLoop = "loop";

  std::string name;  // "conv1", or "fused(conv1+relu)"
  std::string kind;  // "conv", "matmul", "attention", "vector", "input" and so on
  // Of its products, if it has any. Where they differ, of the one that runs fastest.
  std::optional<Format> precision;
  std::optional<Format> weights;
};

// Commands with their own counters and a barrier at each end.
struct Block {
  static constexpr int32_t kReturn = -1;
  // Goes to `block` instead of `next` if the control word is not 0.
  struct Branch {
    int32_t chiplet = 0;
    int64_t word = 0;
    int32_t block = kReturn;
  };

  std::vector<Queue> queues;
  std::vector<Command> commands;  // a queue's commands run in the order that they have here
  int32_t next = kReturn;
  std::optional<Branch> branch;
  bool is_timed = true;  // if not, it only brings inputs to DRAM or takes outputs from there, before or after the call
  double floor_ns = 0;   // no schedule of its work takes less
  int64_t compulsory_bytes = 0;  // counted in a call that runs it, if not every call does
};

struct Entry {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Layer> layers;
  std::vector<std::string> collectives;  // a name for each, such as "all_gather(fc1)"
  std::vector<Block> blocks;             // a call starts at the first
  int64_t host_bytes = 0;
  int64_t compulsory_bytes = 0;  // the least DRAM traffic that a call could have, less its experts' weights
  Diagram diagram;               // empty in format 1
};

// One chiplet's part of a tensor that all entries share.
struct StatePlace {
  std::string name;
  int64_t address = 0;
  int64_t size_bytes = 0;
  bool outlasts_call = true;  // if not, a call must write it before reading it
};

struct DramLayout {
  int64_t weights_offset = 0;  // the programs lie before it, end to end from offset 0, the same on every chiplet
  int64_t state_offset = 0;
  int64_t work_offset = 0;
  int64_t slots_offset = 0;
  int64_t slot_bytes = 0;
  // What DRAM holds at the start, from weights_offset on: the weights, and the states that do not start as zeros. None
  // if the executable is for timing only.
  Bytes weights;
  std::vector<StatePlace> states;  // by address. With none, all between state_offset and work_offset is one state
};

struct Executable {
  Target target;
  int32_t devices = 1;
  Format precision = Format::F32;
  std::string timing_only;  // if not empty, why it cannot compute values
  std::vector<Program> programs;
  std::vector<DramLayout> chiplets;  // of one replica
  std::vector<Entry> entries;
  std::string metadata;  // a front end's own UTF-8 text, such as a tokenizer; running and timing never read it
  // The commands are the first replica's. Each other replica runs them on its own devices.
  int32_t stages = 1;
  int32_t replicas = 1;
  int32_t idle_devices = 0;
  bool spreads_experts = false;
  // For reports. The model's name, and the module of each of its layers whose own name does not give that.
  std::string name;
  std::map<std::string, std::string> modules;
};

inline Mesh mesh_of(const Executable& executable) {
  const int32_t tensor = (executable.devices - executable.idle_devices) / executable.stages / executable.replicas;
  return {tensor, executable.stages, executable.replicas, executable.spreads_experts, executable.idle_devices};
}

// Within its replica.
inline int32_t stage_of(const Executable& executable, int32_t chiplet) {
  const auto chiplets = static_cast<int32_t>(executable.chiplets.size());
  return chiplet % chiplets / (chiplets / executable.stages);
}

// What the driver adds to a call: nothing if it is timed from inputs in DRAM to outputs in DRAM.
inline double driver_us(const Executable& executable, int32_t entry) {
  const std::vector<Block>& blocks = executable.entries[entry].blocks;
  return blocks.empty() || blocks.front().is_timed ? executable.target.host.call_us : 0;
}

void save_executable(const Executable& executable, const std::filesystem::path& path);
// Maps the weights rather than reading them. Refuses (ErrorKind::File) a damaged, foreign or newer file.
Executable load_executable(const std::filesystem::path& path);

// Throws ErrorKind::File unless every index is valid, every command's work suits its queue and reaches only what that
// kind of command can, and every static address range lies inside its memory. The simulator relies on it.
void check_structure(const Executable& executable);

// For people: target, ports, memory, and with `full` every command and disassembled program.
std::string describe(const Executable& executable, bool full);

}  // namespace tilecast
