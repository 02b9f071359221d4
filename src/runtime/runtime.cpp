#include "runtime/runtime.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/call_queue.h"
#include "runtime/host_ops.h"
#include "runtime/recording.h"
#include "simulator/values.h"
#include "support/counts.h"
#include "support/error.h"
#include "support/per_process.h"
#include "support/text.h"
#include "support/thread_pool.h"

namespace tilecast {
namespace {

const Executable& runnable(const Executable& executable) {
  if (!executable.timing_only.empty()) {
    fail(ErrorKind::Input, "this executable is for timing only, and cannot compute values: {}",
         printable(executable.timing_only));
  }
  check_structure(executable);
  check_host_ops(executable);
  return executable;
}

// More threads than cores would only wait for each other.
int thread_count(const RuntimeOptions& options) {
  if (options.threads < 0)
    fail(ErrorKind::Input, "threads is {}: give 1 or more, or 0 for every core", options.threads);
  return options.threads == 0 ? available_threads() : std::min(options.threads, available_threads());
}

template <typename Byte>
void check_sizes(std::span<const Port> ports, std::span<const std::span<Byte>> buffers, std::string_view kind) {
  if (buffers.size() != ports.size()) {
    fail(ErrorKind::Input, "the model has {} {}s, but {} were given", ports.size(), kind, buffers.size());
  }
  for (size_t index = 0; index < ports.size(); ++index) {
    const Port& port = ports[index];
    const int64_t bytes = element_count(port.shape) * size_bytes(port.format);
    if (std::ssize(buffers[index]) == bytes) continue;
    fail(ErrorKind::Input, "{} '{}' is {}{}, which takes {} bytes, but {} were given", kind, printable(port.name),
         name_of(port.format), shape_text(port.shape), bytes, buffers[index].size());
  }
}

// Returns the real shape.
Shape take_output(const Port& port, const std::byte* host, std::span<std::byte> output) {
  Shape shape = port.shape;
  if (!port.count) {
    std::copy_n(host + port.address, output.size(), output.data());
    return shape;
  }
  const int64_t axis = port.count->axis;
  const int64_t count = read_integer(Format::I64, host + port.count->address);
  shape[axis] = count == kSqueezedCount ? 1 : count;
  if (shape[axis] < 0 || shape[axis] > port.shape[axis]) {
    fail(ErrorKind::Run, "output '{}' has size {} along axis {}, outside its bound of {}", printable(port.name),
         shape[axis], axis, port.shape[axis]);
  }
  const int64_t slice_bytes = element_count(std::span(shape).subspan(axis + 1)) * size_bytes(port.format);
  std::byte* next = output.data();
  for (int64_t from = 0; from < std::ssize(output); from += port.shape[axis] * slice_bytes) {
    next = std::copy_n(host + port.address + from, shape[axis] * slice_bytes, next);
  }
  if (count == kSqueezedCount) shape.erase(shape.begin() + axis);
  return shape;
}

bool has_state(const Executable& executable) {
  return std::ranges::any_of(executable.chiplets,
                             [](const DramLayout& dram) { return dram.work_offset > dram.state_offset; });
}

struct StateMove {
  int32_t chiplet = 0;
  const StatePlace* from = nullptr;
  const StatePlace* to = nullptr;
};

std::vector<StateMove> state_moves(const Executable& from, const Executable& to) {
  std::vector<StateMove> moves;
  for (int32_t chiplet = 0; chiplet < std::ssize(from.chiplets); ++chiplet) {
    for (const StatePlace& state : from.chiplets[chiplet].states) {
      if (!state.outlasts_call) continue;
      const StatePlace* place = nullptr;
      if (from.chiplets.size() == to.chiplets.size()) {
        const std::vector<StatePlace>& places = to.chiplets[chiplet].states;
        const auto found = std::ranges::find(places, state.name, &StatePlace::name);
        if (found != places.end()) place = &*found;
      }
      if (place == nullptr || place->size_bytes != state.size_bytes) {
        fail(ErrorKind::Input, "the state '{}' is in use, and cannot take another size or layout: drop its runtimes",
             printable(state.name));
      }
      moves.push_back({chiplet, &state, place});
    }
  }
  return moves;
}

struct Machine {
  std::shared_ptr<ValueSimulator> simulator;
  bool has_lost_state = false;
  std::timed_mutex mutex;
  std::atomic<std::thread::id> holder;
};

// A caller's exclusive use of the machine.
class Turn {
 public:
  Turn(Machine& machine, const CallQueue& queue, const Runtime::Poll& poll)
      : machine_(machine), lock_(machine.mutex, std::defer_lock) {
    // `poll` can run a signal handler, and a call from there would wait for ever.
    if (machine.holder == std::this_thread::get_id()) {
      fail(ErrorKind::Input, "the runtime was called from inside one of its own calls: let that call end first");
    }
    queue.wait(poll);
    while (!lock_.try_lock_until(std::chrono::system_clock::now() + kPollInterval)) {
      if (poll) poll();
    }
    machine.holder = std::this_thread::get_id();
  }

  ~Turn() { machine_.holder = std::thread::id(); }

 private:
  Machine& machine_;
  std::unique_lock<std::timed_mutex> lock_;
};

}  // namespace

void check_buffers(const Entry& entry, std::span<const std::span<const std::byte>> inputs,
                   std::span<const std::span<std::byte>> outputs) {
  check_sizes(entry.inputs, inputs, "input");
  check_sizes(entry.outputs, outputs, "output");
}

struct Runtime::State {
  const std::shared_ptr<const Executable> executable;
  const RuntimeOptions options;
  const CallQueue queue;
  PerProcess<Machine> machines;

  // A forked child takes over its parent's simulator, unless the fork caught that in the middle of a call.
  Machine& machine() {
    return machines.get([&](const Machine* inherited) {
      auto made = std::make_unique<Machine>();
      if (inherited != nullptr && inherited->holder == std::thread::id()) {
        made->simulator = inherited->simulator;
        made->has_lost_state = inherited->has_lost_state;
      } else {
        made->simulator = std::make_shared<ValueSimulator>(
            runnable(*executable), ValueOptions{thread_count(options), options.shuffle_seed, run_host_op});
        made->has_lost_state = inherited != nullptr && has_state(*executable);
      }
      return made;
    });
  }

  Recording::Place place(const Runtime& runtime, bool submitted) const {
    return options.is_recorded ? Recording::Place(runtime, submitted) : Recording::Place();
  }

  ControlRecord run(const Recording::Place& place, int32_t entry_index, Inputs inputs, Outputs outputs,
                    const Poll& poll, std::vector<Shape>* shapes) {
    if (entry_index < 0 || entry_index >= std::ssize(executable->entries)) {
      fail(ErrorKind::Input, "there is no entry {}: the executable has {}", entry_index, executable->entries.size());
    }
    const Entry& entry = executable->entries[entry_index];
    check_buffers(entry, inputs, outputs);

    Machine& own = machine();
    const Turn turn(own, queue, poll);
    if (own.has_lost_state) {
      fail(ErrorKind::Input,
           "this process was forked during a call, which left the state half written: reset the runtime");
    }
    std::byte* host = own.simulator->host_memory().data();
    for (size_t index = 0; index < inputs.size(); ++index) {
      std::ranges::copy(inputs[index], host + entry.inputs[index].address);
    }
    ControlRecord record = own.simulator->run(entry_index, poll);
    for (size_t index = 0; index < outputs.size(); ++index) {
      Shape shape = take_output(entry.outputs[index], host, outputs[index]);
      if (shapes != nullptr) shapes->push_back(std::move(shape));
    }
    place.fill(executable, entry_index, record);
    return record;
  }
};

Runtime::Runtime(std::shared_ptr<const Executable> executable, const RuntimeOptions& options)
    : state_(new State{std::move(executable), options}) {
  state_->machine();
}

Runtime::~Runtime() = default;

ControlRecord Runtime::run(int32_t entry, Inputs inputs, Outputs outputs, const Poll& poll,
                           std::vector<Shape>* shapes) {
  return state_->run(state_->place(*this, false), entry, inputs, outputs, poll, shapes);
}

void Runtime::submit(std::function<void(const Run&)> job) {
  state_->queue.add([state = state_.get(), place = state_->place(*this, true), job = std::move(job)] {
    job([&](auto&&... arguments) { state->run(place, arguments...); });
  });
}

void Runtime::wait(const Poll& poll) { state_->queue.wait(poll); }

void Runtime::reset_state(const Poll& poll) {
  Machine& machine = state_->machine();
  const Turn turn(machine, state_->queue, poll);
  machine.simulator->reset_state();
  machine.has_lost_state = false;
}

void Runtime::take_states(Runtime& other, const Poll& poll) {
  Machine& from = other.state_->machine();
  Machine& to = state_->machine();
  const Turn their_turn(from, other.state_->queue, poll);
  const Turn own_turn(to, state_->queue, poll);
  for (const StateMove& move : state_moves(*other.state_->executable, *state_->executable)) {
    std::ranges::copy(from.simulator->state_memory(move.chiplet, *move.from),
                      to.simulator->state_memory(move.chiplet, *move.to).begin());
  }
  to.has_lost_state = from.has_lost_state;
}

}  // namespace tilecast
