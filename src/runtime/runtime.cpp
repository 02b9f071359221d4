#include "runtime/runtime.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "runtime/host_ops.h"
#include "simulator/values.h"
#include "support/error.h"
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
  shape[axis] = read_integer(Format::I64, host + port.count->address);
  if (shape[axis] < 0 || shape[axis] > port.shape[axis]) {
    fail(ErrorKind::Run, "output '{}' has size {} along axis {}, outside its bound of {}", printable(port.name),
         shape[axis], axis, port.shape[axis]);
  }
  const int64_t slice_bytes = element_count(std::span(shape).subspan(axis + 1)) * size_bytes(port.format);
  std::byte* next = output.data();
  for (int64_t from = 0; from < std::ssize(output); from += port.shape[axis] * slice_bytes) {
    next = std::copy_n(host + port.address + from, shape[axis] * slice_bytes, next);
  }
  return shape;
}

// A caller's exclusive use of the simulator.
class Turn {
 public:
  struct Gate {
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder;
  };

  Turn(Gate& gate, const std::function<void()>& poll) : gate_(gate), lock_(gate.mutex, std::defer_lock) {
    // `poll` can run a signal handler, and a call from there would wait for ever.
    if (gate.holder == std::this_thread::get_id()) {
      fail(ErrorKind::Input, "the runtime was called from inside one of its own calls: let that call end first");
    }
    while (!lock_.try_lock_until(std::chrono::system_clock::now() + kPollInterval)) {
      if (poll) poll();
    }
    gate.holder = std::this_thread::get_id();
  }

  ~Turn() { gate_.holder = std::thread::id(); }

 private:
  Gate& gate_;
  std::unique_lock<std::timed_mutex> lock_;
};

}  // namespace

void check_buffers(const Entry& entry, std::span<const std::span<const std::byte>> inputs,
                   std::span<const std::span<std::byte>> outputs) {
  check_sizes(entry.inputs, inputs, "input");
  check_sizes(entry.outputs, outputs, "output");
}

struct Runtime::State {
  State(std::shared_ptr<const Executable> held, const RuntimeOptions& options)
      : executable(std::move(held)),
        simulator(runnable(*executable), {thread_count(options), options.shuffle_seed, run_host_op}) {}

  const std::shared_ptr<const Executable> executable;
  ValueSimulator simulator;
  Turn::Gate gate;
};

Runtime::Runtime(std::shared_ptr<const Executable> executable, const RuntimeOptions& options)
    : state_(std::make_unique<State>(std::move(executable), options)) {}

Runtime::~Runtime() = default;

ControlRecord Runtime::run(int32_t entry_index, std::span<const std::span<const std::byte>> inputs,
                           std::span<const std::span<std::byte>> outputs, const std::function<void()>& poll,
                           std::vector<Shape>* shapes) {
  const std::vector<Entry>& entries = state_->executable->entries;
  if (entry_index < 0 || entry_index >= std::ssize(entries)) {
    fail(ErrorKind::Input, "there is no entry {}: the executable has {}", entry_index, entries.size());
  }
  const Entry& entry = entries[entry_index];
  check_buffers(entry, inputs, outputs);

  const Turn turn(state_->gate, poll);
  std::byte* host = state_->simulator.host_memory().data();
  for (size_t index = 0; index < inputs.size(); ++index) {
    std::ranges::copy(inputs[index], host + entry.inputs[index].address);
  }
  ControlRecord record = state_->simulator.run(entry_index, poll);
  for (size_t index = 0; index < outputs.size(); ++index) {
    Shape shape = take_output(entry.outputs[index], host, outputs[index]);
    if (shapes != nullptr) shapes->push_back(std::move(shape));
  }
  return record;
}

void Runtime::reset_state() {
  const Turn turn(state_->gate, {});
  state_->simulator.reset_state();
}

}  // namespace tilecast
