#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include "bindings.h"
#include "profiler/json.h"
#include "runtime/recording.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using Record = nb::typed<nb::dict, nb::str, nb::any>;
using Records = nb::typed<nb::list, Record>;

template <typename Result, auto kMethod>
Result figures(const Profile& profile) {
  const std::string json = [&] {
    const nb::gil_scoped_release release;
    return to_json((profile.*kMethod)());
  }();
  return nb::borrow<Result>(nb::module_::import_("json").attr("loads")(json));
}

}  // namespace

void bind_profiler(nb::module_& module) {
  using Shared = std::shared_ptr<const Executable>;
  nb::class_<PlannedCall>(module, "PlannedCall")
      .def(
          "__init__",
          [](PlannedCall* call, int32_t entry, KnownInputs inputs, double skew, uint64_t seed) {
            new (call) PlannedCall{entry, std::move(inputs), {skew, seed}};
          },
          "entry"_a, "inputs"_a, "routing_skew"_a = 0.0, "routing_seed"_a = 0);
  nb::class_<Profile>(module, "Profile")
      .def("summary", &figures<Record, &Profile::summary>)
      .def("commands", &figures<Records, &Profile::commands>)
      .def("sram_blocks", &figures<Records, &Profile::sram_blocks>)
      .def("engines", &figures<Records, &Profile::engines>)
      .def("entries", &figures<Records, &Profile::entries>)
      .def("findings", &figures<Records, &Profile::findings>)
      .def_prop_ro("target", &Profile::target, nb::rv_policy::copy)
      .def("trace",
           [](const Profile& profile) {
             const std::string trace = [&] {
               const nb::gil_scoped_release release;
               return profile.trace();
             }();
             return nb::bytes(trace.data(), trace.size());
           })
      .def("save_trace", &Profile::save_trace, WithoutGil());

  module.def("time_calls", &Profile::of_entry, "executable"_a, "entry"_a.none(), "calls"_a, "in_flight"_a,
             WithoutGil());
  module.def(
      "time_planned_calls",
      [](const Shared& executable, const std::vector<PlannedCall>& calls) {
        return Profile(executable, calls, int64_t{executable->stages} * executable->replicas);
      },
      WithoutGil());
  module.def(
      "time_recorded_calls",
      [](const Recording& recording, int64_t in_flight) { return Profile(recording.calls(), in_flight); },
      WithoutGil());
}

}  // namespace tilecast
