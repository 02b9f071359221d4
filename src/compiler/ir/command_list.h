// The second IR: commands on buffers, in a valid order, before addresses and waits are known.
//
// Each chiplet has a clock that ticks once per piece. A buffer's lifetime is counted in its chiplet's ticks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compute_library/kernel.h"
#include "executable/executable.h"
#include "graph/graph.h"

namespace tilecast {

enum class BufferId : int32_t {};
inline size_t index_of(BufferId id) { return static_cast<size_t>(id); }

inline constexpr int64_t kBufferAlignmentBytes = 64;

struct Buffer {
  enum class Role : uint8_t {
    Tensor,
    Fetched,   // a copy on its way to the engines, which may arrive early
    Outgoing,  // a result on its way to DRAM, which may leave late
    Weights,   // this and the next two are in DRAM before any call, and all entries share them
    Program,
    State,
    Pinned,  // in SRAM, at one address through all the blocks of a loop
  };

  Space space = Space::Dram;
  int32_t chiplet = 0;
  int64_t size_bytes = 0;
  Role role = Role::Tensor;
  int64_t first_tick = 0;
  int64_t last_tick = 0;
  // So much of its lifetime, at each end, only lets a transfer overlap other work.
  int64_t early_ticks = 0;
  int64_t late_ticks = 0;

  bool outlasts_calls() const { return role >= Role::Weights; }
};

// A field of a command's work that counts from the start of a buffer.
struct Relocation {
  enum class Field : uint8_t {
    Source,
    Destination,
    OffsetWords,
    Predicate,
    ParameterWords,
    BoundWords,
    Parameter,
    ProgramAddress,
    HostTensor
  };
  Field field = Field::Source;
  size_t index = 0;  // of the segment, the parameter, or the host tensor (inputs first)
  BufferId buffer{};
};

// What a command declares that it touches. Every dependency comes from these.
struct Use {
  BufferId buffer{};
  bool writes = false;
  Box box;  // of the buffer's tensor; one without axes stands for all of it
};

struct Task {
  Queue queue;
  Command command;  // without its queue's number and its waits
  std::vector<Relocation> relocations;
  std::vector<Use> uses;
  std::optional<int32_t> follows;  // a task that op scheduling puts before it
  double program_ns = 0;           // an estimate, with the start-up, for a command that runs a program
};

struct CommandList {
  struct Weights {
    BufferId buffer{};
    Format format = Format::F32;
    Constant constant;
  };
  struct State {
    BufferId buffer{};
    Format format = Format::F32;
    std::shared_ptr<const primitive::State> state;
  };
  struct BoundPort {
    Port port;
    BufferId buffer{};
  };
  struct Home {
    int32_t origin = 0;  // as in a DenseTensor
    BufferId buffer{};
  };
  // What one layer adds to a command of a joined layer.
  struct JoinedWork {
    size_t join = 0;  // in joined_layers
    int32_t layer = 0;
    double engine_ns = 0;
    int64_t macs = 0;
  };

  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<Program> programs;
  std::vector<BufferId> program_buffers;  // one for each program; every chiplet has them at the same address
  std::vector<Weights> weights;
  std::vector<State> states;
  std::vector<int64_t> workspace_bytes;  // for each chiplet
  std::vector<Layer> layers;
  std::vector<std::string> collectives;
  std::vector<BoundPort> inputs;
  std::vector<BoundPort> outputs;
  std::vector<Task> ahead;                          // fetches that run once, before the loop that the tasks are in
  std::vector<std::vector<int32_t>> joined_layers;  // the parts of each of the last layers
  std::vector<JoinedWork> joined_work;
  std::vector<Home> homes;

  const Buffer& operator[](BufferId id) const { return buffers[index_of(id)]; }
  Buffer& operator[](BufferId id) { return buffers[index_of(id)]; }
};

// Adds a layer for a command that does the work of several.
void add_joined_layer(CommandList& list, const std::vector<int32_t>& parts);
// A task that followed one of those that go then follows what that one did.
void remove_tasks(CommandList& list, const std::vector<bool>& is_removed);

// How long it takes if nothing competes with it.
double estimate_ns(const Task& task, const Target& target);

// "task 3 Task DMA 0.1 conv1"
std::string heading(const CommandList& list, size_t task);
std::string to_text(const CommandList& list);
void verify(const CommandList& list);

}  // namespace tilecast
