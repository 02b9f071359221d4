// The commands that a Command Processor issues.
//
// Chiplets are numbered across the whole system: chiplet c belongs to device c / target.chiplets.
// A control word is 8 bytes of a chiplet's Space::Control, named by its byte address. A General Compute Engine program
// writes it, and later commands of the same chiplet take an address, a length, a parameter or a condition from it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/format.h"
#include "support/shape.h"
#include "support/shared_list.h"

namespace tilecast {

// Executables store the numbers of these enums: add at the end only.
enum class Space : uint8_t {
  Host,  // the call's own host memory; its chiplet is 0
  Slot,  // the call's own part of a chiplet's DRAM, for what travels to and from the host
  Dram,
  Shared,
  Scratchpad,
  Control,
};

enum class CommandKind : uint8_t {
  Host,            // HostOp
  Engines,         // EngineWork
  NeuralDma,       // Transfer: a chiplet's DRAM <-> its scratchpads
  TaskDma,         // Transfer: between the DRAMs and shared memories of one device, one end on this chiplet
  ExternalHdma,    // Transfer: host <-> this chiplet's DRAM
  DeviceHdma,      // Transfer: from this chiplet to other devices
  DeviceSync,      // Confirmation
  GeneralCompute,  // ControlProgram
};
inline constexpr int kCommandKindCount = static_cast<int>(CommandKind::GeneralCompute) + 1;

// "Neural Engine Clusters", "Task DMA" and so on.
std::string_view name_of(CommandKind kind);
// "host", "slot", "dram", "shared", "scratchpad", "control".
std::string_view name_of(Space space);

struct Address {
  Space space = Space::Dram;
  int32_t chiplet = 0;
  int64_t offset = 0;
};

// A strided copy: `run_bytes` adjacent bytes for each index of the loops, outermost first.
struct Segment {
  struct Loop {
    int64_t count = 1;
    int64_t source_stride = 0;  // in bytes, of either sign
    int64_t destination_stride = 0;
  };
  // Iteration i of the outermost loop adds the control word at `words + 8 * i` to one side's address.
  // A word outside [0, max_offset] traps.
  struct RunTimeOffsets {
    int64_t words = 0;
    int64_t max_offset = 0;
    bool on_source = true;
    bool skips_negative = false;  // a negative word leaves its iteration out, rather than trap
  };

  Address source;
  Address destination;
  int64_t run_bytes = 0;
  std::vector<Loop> loops;
  std::vector<int32_t> engines;  // whose scratchpads: one to read from, or all that a single read is broadcast to
  std::optional<RunTimeOffsets> offsets;
  std::optional<int64_t> count_word;  // replaces the outermost count; a word outside [0, count] traps

  // At the static counts, and once however many engines receive it.
  int64_t bytes() const;
};

// Segments move at the same time, so none may write what another touches.
struct Transfer {
  SharedList<Segment> segments;
  int32_t weight = 1;  // its share of a contended link
  // Added to every source address of a Neural DMA, so that like layers can share its segments. Files hold the sums.
  int64_t source_shift = 0;

  // With the shift applied.
  template <typename Visit>
  void for_each_segment(const Visit& visit) const {
    Segment shifted;
    for (const Segment& segment : segments) {
      if (source_shift != 0) (shifted = segment).source.offset += source_shift;
      visit(source_shift != 0 ? shifted : segment);
    }
  }
};

struct EngineWork {
  struct Launch {
    int32_t engine = 0;
    std::vector<int64_t> parameters;
  };
  // Replaces one parameter of every launch. A word outside [min, max] traps. No value touches more than `max` does.
  struct RunTimeParameter {
    int32_t parameter = 0;
    int64_t word = 0;
    int64_t min = 0;
    int64_t max = 0;
  };
  // Where each of some groups of rows begins, and where the last ends: `groups` + 1 control words, which follow every
  // launch's own parameters. They trap unless they rise, or stay, within [0, rows]. Each group is worked on apart from
  // the others, so the command touches no more of shared memory than it does with all the rows dealt out evenly.
  struct RunTimeBounds {
    int64_t words = 0;
    int64_t groups = 1;
    int64_t rows = 0;
  };

  int32_t program = 0;          // among the executable's programs
  int64_t program_address = 0;  // where a Neural DMA has put it in each engine's scratchpad
  SharedList<Launch> launches;
  std::vector<RunTimeParameter> run_time_parameters;
  std::optional<RunTimeBounds> bounds;
};

// The program travels in the command stream. It touches no address that it would not touch if all that it read were 0.
struct ControlProgram {
  // Says that it reads, in order, how many tokens chose each expert, so that a run without values can draw them.
  struct Routing {
    int32_t choice = 0;  // the programs of a block that have the same one read the same numbers
    int64_t tokens = 0;
    int64_t picks = 0;  // for each token
    int64_t experts = 0;
  };

  int32_t program = 0;
  std::vector<int64_t> parameters;
  std::optional<Routing> routing;
};

struct HostTensor {
  int64_t address = 0;  // in Space::Host, of the view's element offset 0
  Format format = Format::F32;
  View view;
};

struct HostOp {
  // Copies its one input to its one output, of the same shape, changing layout and format.
  static constexpr std::string_view kConvert = "convert";
  // The work of a stack's worker for one call. It touches no tensor, and its one attribute is its time in nanoseconds.
  static constexpr std::string_view kWorker = "worker";

  std::string op;
  std::vector<HostTensor> inputs;
  std::vector<HostTensor> outputs;
  std::vector<double> attributes;
  int64_t operations = 0;  // scalar operations beyond reading and writing the tensors
};

// All of a Device Sync's meaning is in its waits, which name transfers from other devices.
struct Confirmation {};

// A queue runs its commands in order, one at a time, and counts those that have ended.
struct Queue {
  CommandKind kind = CommandKind::Host;
  int32_t chiplet = 0;
  int32_t channel = 0;  // tells apart the queues of one kind on one chiplet

  auto operator<=>(const Queue&) const = default;
};

// Holds a command back until `count` commands of a queue of its block have ended.
struct Wait {
  int32_t queue = 0;
  int32_t count = 0;
};

using Work = std::variant<HostOp, EngineWork, Transfer, Confirmation, ControlProgram>;

struct Command {
  int32_t queue = 0;
  std::vector<Wait> waits;
  Work work;
  int32_t layer = 0;
  int64_t macs = 0;                  // useful ones: no padding, no recomputed halo
  int32_t collective = -1;           // the exchange between devices that it is part of, if any
  std::optional<int64_t> predicate;  // a control word; if 0, the command does nothing but still counts as ended
};

// One line for the work, without queue or waits.
std::string work_text(const Work& work);

}  // namespace tilecast
