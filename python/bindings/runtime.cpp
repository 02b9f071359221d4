#include "runtime/runtime.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "runtime/call_queue.h"
#include "runtime/recording.h"
#include "signal_poller.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using Arrays = std::vector<nb::object>;

class PythonRuntime {
 public:
  PythonRuntime(const std::shared_ptr<const Executable>& executable, int threads, std::optional<uint64_t> shuffle_seed,
                bool is_recorded)
      : runtime(executable, {threads, shuffle_seed, is_recorded}), executable_(executable) {}

  // The inputs have their ports' types and shapes. `check` may raise to abandon the call, as a signal handler may.
  Arrays run(int32_t entry, const Arrays& inputs, const nb::callable& check) {
    return call([this](auto&&... arguments) { runtime.run(arguments...); }, entry, inputs, check);
  }

  // When its turn comes, `job` is called with a function like `run`.
  void submit(const nb::callable& job) {
    const auto release = [](const std::pair<nb::object, nb::object>* objects) {
      const nb::gil_scoped_acquire acquire;
      delete objects;
    };
    const std::shared_ptr<std::pair<nb::object, nb::object>> held(
        new std::pair<nb::object, nb::object>(job, nb::find(this)), release);
    runtime.submit([this, held](const Runtime::Run& run) {
      const nb::gil_scoped_acquire acquire;
      try {
        held->first(nb::cpp_function([&](int32_t entry, const Arrays& inputs, const nb::callable& check) {
          return call(run, entry, inputs, check);
        }));
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(held->first);
      }
    });
  }

  Runtime runtime;

 private:
  Arrays call(const Runtime::Run& run, int32_t entry, const Arrays& inputs, const nb::callable& check) const {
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
    {
      const nb::gil_scoped_release release;
      run(entry, input_bytes, output_bytes, SignalPoller(check), &shapes);
    }
    for (size_t at = 0; at < outputs.size(); ++at) {
      const Port& port = executable_->entries[entry].outputs[at];
      if (!port.count) continue;
      const NewArray cut = new_array(port.format, shapes[at]);
      std::ranges::copy(output_bytes[at].first(cut.bytes.size()), cut.bytes.begin());
      outputs[at] = cut.array;
    }
    return outputs;
  }

  std::shared_ptr<const Executable> executable_;
};

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<PythonRuntime>(module, "Runtime")
      .def(nb::init<const std::shared_ptr<const Executable>&, int, std::optional<uint64_t>, bool>(), "executable"_a,
           "threads"_a, "shuffle_seed"_a.none(), "is_recorded"_a = true)
      .def("run", &PythonRuntime::run, "entry"_a, "inputs"_a, "check"_a)
      .def("submit", &PythonRuntime::submit)
      .def(
          "wait", [](PythonRuntime& self) { self.runtime.wait(SignalPoller()); }, WithoutGil())
      .def(
          "take_states",
          [](PythonRuntime& self, PythonRuntime& other) { self.runtime.take_states(other.runtime, SignalPoller()); },
          WithoutGil())
      .def(
          "reset", [](PythonRuntime& self) { self.runtime.reset_state(SignalPoller()); }, WithoutGil());
  module.def(
      "wait_for_all_calls", [] { CallQueue::wait_for_all(SignalPoller()); }, WithoutGil());
  module.def("wait_for_call_threads", &CallQueue::wait_for_threads, WithoutGil());
  module.def("end_job_early", &CallQueue::end_job_early);

  nb::class_<Recording>(module, "Recording")
      .def(
          "__init__",
          [](Recording* self, const PythonRuntime* only) {
            new (self) Recording(only != nullptr ? &only->runtime : nullptr);
          },
          "only"_a.none())
      .def("stop", &Recording::stop)
      .def("add", &Recording::add)
      .def_prop_ro("call_count", &Recording::call_count)
      .def_prop_ro("has_submitted_call", &Recording::has_submitted_call);
}

}  // namespace tilecast
