#include "runtime/runtime.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "signal_poller.h"
#include "simulator/timing.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

class PythonRuntime {
 public:
  PythonRuntime(const std::shared_ptr<const Executable>& executable, int threads, std::optional<uint64_t> shuffle_seed)
      : executable_(executable), runtime_(executable, {threads, shuffle_seed}) {}

  // The inputs have their ports' types and shapes. `check` may raise to abandon the call, as a signal handler may.
  std::pair<std::vector<nb::object>, RecordedCall> run(int32_t entry, const std::vector<nb::object>& inputs,
                                                       const nb::callable& check) {
    std::vector<Bytes> borrowed;
    std::vector<std::span<const std::byte>> input_bytes;
    for (const nb::object& input : inputs) {
      input_bytes.push_back(borrowed.emplace_back(borrow_array(input).bytes).data);
    }
    std::vector<nb::object> outputs;
    std::vector<std::span<std::byte>> output_bytes;
    for (const Port& port : executable_->entries.at(entry).outputs) {
      const NewArray output = new_array(port.format, port.shape);
      outputs.push_back(output.array);
      output_bytes.push_back(output.bytes);
    }
    std::vector<Shape> shapes;
    RecordedCall call = run_without_gil(entry, input_bytes, output_bytes, check, shapes);
    for (size_t at = 0; at < outputs.size(); ++at) {
      const Port& port = executable_->entries[entry].outputs[at];
      if (!port.count) continue;
      const NewArray cut = new_array(port.format, shapes[at]);
      std::ranges::copy(output_bytes[at].first(cut.bytes.size()), cut.bytes.begin());
      outputs[at] = cut.array;
    }
    return {std::move(outputs), std::move(call)};
  }

 private:
  RecordedCall run_without_gil(int32_t entry, std::span<const std::span<const std::byte>> inputs,
                               std::span<const std::span<std::byte>> outputs, const nb::callable& check,
                               std::vector<Shape>& shapes) {
    const nb::gil_scoped_release release;
    return {entry, runtime_.run(entry, inputs, outputs, SignalPoller(check), &shapes)};
  }

  std::shared_ptr<const Executable> executable_;
  Runtime runtime_;
};

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<RecordedCall>(module, "RecordedCall").def_ro("entry", &RecordedCall::entry);

  nb::class_<PythonRuntime>(module, "Runtime")
      .def(nb::init<const std::shared_ptr<const Executable>&, int, std::optional<uint64_t>>(), "executable"_a,
           "threads"_a, "shuffle_seed"_a.none())
      .def("run", &PythonRuntime::run, "entry"_a, "inputs"_a, "check"_a);
}

}  // namespace tilecast
