#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include <cmath>

#include "bindings.h"
#include "profiler/profile.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using Record = nb::typed<nb::dict, nb::str, nb::any>;

// A count is a mean over calls. It is an int whenever it is whole, as it is when all calls are alike.
nb::object count(double mean) { return mean == std::floor(mean) ? nb::cast(std::llround(mean)) : nb::cast(mean); }

nb::dict to_dict(const TimeSplit& split) {
  nb::dict record;
  record["compute_us"] = split.compute_us;
  record["dma_us"] = split.dma_us;
  record["sync_us"] = split.sync_us;
  record["host_us"] = split.host_us;
  return record;
}

nb::dict to_dict(const LayerSummary& layer) {
  nb::dict record;
  record["name"] = layer.name;
  record["kind"] = layer.kind;
  if (layer.precision) record["precision"] = std::string(precision_name(*layer.precision));
  if (layer.weights) record["weights"] = std::string(precision_name(*layer.weights));
  record["start_us"] = layer.start_us;
  record["time_us"] = layer.time_us;
  record["split"] = to_dict(layer.split);
  record["macs"] = count(layer.macs);
  record["dram_bytes"] = count(layer.dram_bytes);
  record["limit"] = layer.limit;
  return record;
}

nb::dict to_dict(const UsageSummary& usage) {
  nb::dict record;
  record["device"] = usage.device;
  if (usage.chiplet >= 0) record["chiplet"] = usage.chiplet;
  record["macs"] = count(usage.macs);
  record["dram_bytes"] = count(usage.dram_bytes);
  record["engines_us"] = usage.engines_us;
  record["dma_us"] = usage.dma_us;
  record["tensor_us"] = usage.tensor_us;
  record["vector_us"] = usage.vector_us;
  return record;
}

nb::dict to_dict(const ProfiledCommand& command) {
  nb::dict record;
  record["call"] = command.call;
  record["name"] = command.name;
  record["kind"] = std::string(name_of(command.kind));
  record["chiplet"] = command.chiplet;
  record["layer"] = command.layer;
  record["start_us"] = command.start_us;
  record["duration_us"] = command.duration_us;
  record["bytes"] = command.bytes;
  record["macs"] = command.macs;
  record["critical"] = command.critical;
  return record;
}

nb::dict to_dict(const ProfiledBlock& block) {
  nb::dict record;
  record["chiplet"] = block.chiplet;
  record["shared"] = block.shared;
  record["layer"] = block.layer;
  record["address"] = block.address;
  record["bytes"] = block.bytes;
  record["start_us"] = block.start_us;
  record["duration_us"] = block.duration_us;
  return record;
}

nb::dict to_dict(const Finding& finding) {
  nb::dict record;
  record["cause"] = finding.cause;
  record["change"] = finding.change;
  record["overrides"] = finding.overrides;
  record["latency_us"] = finding.latency_us;
  record["gain"] = finding.gain;
  record["layer"] = finding.layer;
  return record;
}

template <typename T>
nb::typed<nb::list, Record> to_list(const std::vector<T>& items) {
  nb::list records;
  for (const T& item : items) records.append(to_dict(item));
  return records;
}

template <auto kMethod>
nb::typed<nb::list, Record> list_without_gil(const Profile& profile) {
  return to_list([&] {
    const nb::gil_scoped_release release;
    return (profile.*kMethod)();
  }());
}

Record summarise(const Profile& profile) {
  const Summary summary = profile.summary();
  nb::dict commands;
  for (const auto& [name, mean] : summary.commands) commands[name.c_str()] = count(mean);

  nb::dict record;
  record["target"] = summary.target;
  record["calibrated"] = summary.calibrated;
  record["precision"] = summary.precision;
  record["devices"] = summary.devices;
  record["calls"] = summary.calls;
  record["in_flight"] = summary.in_flight;
  record["assumptions"] = summary.assumptions;
  record["latency_us"] = summary.latency_us;
  record["driver_us"] = summary.driver_us;
  record["queued_us"] = summary.queued_us;
  record["device_us"] = summary.device_us;
  record["host_us"] = summary.host_us;
  record["calls_per_s"] = summary.calls_per_s;
  record["bound_us"] = summary.bound_us;
  record["reference_us"] = summary.reference_us;
  record["peak_macs_per_us"] = summary.peak_macs_per_us;
  record["peak_dram_bytes_per_us"] = summary.peak_dram_bytes_per_us;
  record["macs"] = count(summary.macs);
  record["dram_bytes"] = count(summary.dram_bytes);
  record["compulsory_bytes"] = count(summary.compulsory_bytes);
  record["dma_hidden"] = summary.dma_hidden;
  record["split"] = to_dict(summary.split);
  record["host_ops"] = summary.host_ops;
  record["unquantised_ops"] = summary.unquantised_ops;
  record["host_reasons"] = summary.host_reasons;
  record["commands"] = commands;
  record["layers"] = to_list(summary.layers);
  record["per_chiplet"] = to_list(summary.per_chiplet);
  record["per_device"] = to_list(summary.per_device);
  return record;
}

}  // namespace

void bind_profiler(nb::module_& module) {
  using Shared = std::shared_ptr<const Executable>;
  nb::class_<PlannedCall>(module, "PlannedCall").def(nb::init<int32_t, KnownInputs>(), "entry"_a, "inputs"_a);
  nb::class_<Profile>(module, "Profile")
      .def("summary", &summarise)
      .def("commands", &list_without_gil<&Profile::commands>)
      .def("sram_blocks", &list_without_gil<&Profile::sram_blocks>)
      .def("findings", &list_without_gil<&Profile::findings>)
      .def_prop_ro("target", &Profile::target, nb::rv_policy::copy)
      .def("save_trace", &Profile::save_trace, WithoutGil());

  module.def(
      "time_calls",
      [](const Shared& executable, int64_t calls, int64_t in_flight) { return Profile(executable, calls, in_flight); },
      WithoutGil());
  module.def(
      "time_planned_calls",
      [](const Shared& executable, const std::vector<PlannedCall>& calls) { return Profile(executable, calls, 1); },
      WithoutGil());
  module.def(
      "time_recorded_calls",
      [](const Shared& executable, const std::vector<RecordedCall>& calls, int64_t in_flight) {
        return Profile(executable, calls, in_flight);
      },
      WithoutGil());
}

}  // namespace tilecast
