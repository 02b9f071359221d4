#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "compiler/expose_layers.h"
#include "compiler/flow/choose_layout.h"
#include "compiler/pipeline.h"
#include "signal_poller.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

// `calibrate` takes the probe and a function of an output's number and its float32 array. It must outlive the result.
Calibration calibration_by(nb::handle calibrate) {
  if (calibrate.is_none()) return {};
  return [calibrate](const std::shared_ptr<const Executable>& probe, const Observer& observe) {
    const nb::gil_scoped_acquire acquire;
    calibrate(probe, nb::cpp_function([&observe](size_t output, nb::handle array) {
                const Bytes bytes = borrow_array(array.attr("__array__")()).bytes;
                observe(output, {reinterpret_cast<const float*>(bytes.data.data()), bytes.data.size() / sizeof(float)});
              }));
  };
}

// A class in Python, so that the logs are converted only if they are saved.
struct TakenDecisions {
  DecisionLogs graphs;
};

void bind_decisions(nb::module_& module) {
  nb::enum_<Search> search(module, "Search");
  for (const Search each : {Search::Sharding, Search::Group, Search::Pieces, Search::Tiling}) {
    search.value(std::string(name_of(each)).c_str(), each);
  }
  nb::class_<Answer>(module, "Answer")
      .def(nb::init<Shape, Answer::Fields, int64_t>())
      .def_ro("of", &Answer::of)
      .def_ro("fields", &Answer::fields)
      .def_ro("times", &Answer::times);
  nb::class_<GraphDecisions>(module, "GraphDecisions")
      .def(nb::init<int64_t, decltype(GraphDecisions::ops)>())
      .def_ro("sram_retries", &GraphDecisions::sram_retries)
      .def_ro("ops", &GraphDecisions::ops);
  nb::class_<TakenDecisions>(module, "TakenDecisions").def(nb::init<>()).def("graphs", [](const TakenDecisions& self) {
    Decisions graphs;
    for (const auto& [name, log] : self.graphs) graphs[name] = log.by_op();
    return graphs;
  });
}

void bind_layouts(nb::module_& module) {
  nb::class_<Workload>(module, "Workload")
      .def(nb::init<int64_t, int64_t, int64_t>(), "batch"_a, "max_len"_a, "layers"_a);
  module.def(
      "choose_layout",
      [](const Module& model, const Target& target, int32_t devices, const Workload& workload,
         const std::optional<std::string>& precision, const std::optional<std::string>& weights) {
        CompileOptions options{.devices = devices, .workload = workload};
        if (precision) options.precision = parse_precision(*precision);
        if (weights) options.weights = parse_precision(*weights);
        return choose_layout(model, target, options);
      },
      "module"_a, "target"_a, "devices"_a, "workload"_a, "precision"_a.none(), "weights"_a.none(), WithoutGil());
}

}  // namespace

void bind_compiler(nb::module_& module) {
  bind_decisions(module);
  nb::enum_<HostUse>(module, "HostUse")
      .value("NEVER", HostUse::Never)
      .value("NEEDED", HostUse::Needed)
      .value("FASTER", HostUse::Faster);
  nb::enum_<Io>(module, "Io").value("HOST", Io::Host).value("DEVICE", Io::Device);
  nb::class_<Optimisations>(module, "Optimisations")
      .def(nb::init<>())
      .def_rw("fusion", &Optimisations::fusion)
      .def_rw("unit_overlap", &Optimisations::unit_overlap)
      .def_rw("grouping", &Optimisations::grouping)
      .def_rw("prefetch", &Optimisations::prefetch);

  nb::class_<Int4Recipe>(module, "Int4Recipe")
      .def(nb::init<int64_t, bool, std::vector<std::string>>(), "group"_a, "is_fitted"_a, "spared"_a);

  nb::class_<Module>(module, "Module")
      .def_prop_ro("entry_count", [](const Module& self) { return self.entries.size(); })
      .def("graph", [](const Module& self, size_t entry) { return self.entries.at(entry).graph; });
  bind_layouts(module);
  module.def("module_of", [](const std::vector<std::pair<std::string, const Graph*>>& graphs) {
    Module made;
    for (const auto& [name, graph] : graphs) made.entries.push_back({name, *graph});
    return made;
  });
  module.def(
      "compile",
      [](std::variant<const Graph*, const Module*> graph, const Target& target,
         const std::optional<std::string>& precision, int32_t devices, const std::optional<std::filesystem::path>& dump,
         const Optimisations& optimisations, bool timing_only, const std::optional<std::string>& weights,
         nb::handle calibrate, HostUse host, Io io, std::optional<Decisions> given, TakenDecisions* taken,
         const Graph* calibration_graph, const Int4Recipe* int4, const std::optional<Mesh>& parallel,
         const std::optional<Workload>& workload) {
        CompileOptions options;
        if (precision) options.precision = parse_precision(*precision).value();
        if (weights) options.weights = parse_precision(*weights).value();
        options.calibration = calibration_by(calibrate);
        options.calibration_graph = calibration_graph;
        if (int4 != nullptr) options.int4 = *int4;
        options.devices = devices;
        options.parallel = parallel;
        options.workload = workload;
        options.dump = dump;
        options.optimisations = optimisations;
        options.timing_only = timing_only;
        options.host = host;
        options.io = io;
        if (given) options.decisions = std::move(*given);
        if (taken != nullptr) options.decided = &taken->graphs;
        options.poll = SignalPoller();
        return std::visit([&](const auto* each) { return compile(*each, target, options); }, graph);
      },
      "graph"_a, "target"_a, "precision"_a.none(), "devices"_a, "dump"_a.none(), "optimisations"_a,
      "timing_only"_a = false, "weights"_a.none() = nb::none(), "calibrate"_a.none() = nb::none(),
      "host"_a = HostUse::Needed, "io"_a = Io::Host, "decisions"_a.none() = nb::none(), "decided"_a.none() = nb::none(),
      "calibration_graph"_a.none() = nb::none(), "int4"_a.none() = nb::none(), "parallel"_a.none() = nb::none(),
      "workload"_a.none() = nb::none(), WithoutGil());

  nb::class_<ExposedLayer>(module, "ExposedLayer")
      .def_ro("name", &ExposedLayer::name)
      .def_ro("largest_value", &ExposedLayer::largest_value);
  nb::class_<ExposedGraph>(module, "ExposedGraph")
      .def_ro("graph", &ExposedGraph::graph)
      .def_ro("layers", &ExposedGraph::layers);
  module.def(
      "expose_layers",
      [](const Graph& graph, const Target& target, const std::optional<std::string>& precision) {
        return expose_layers(graph, target, precision ? parse_precision(*precision).value() : target.float16);
      },
      "graph"_a, "target"_a, "precision"_a.none(), WithoutGil());
}

}  // namespace tilecast
