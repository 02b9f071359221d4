#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/expose_layers.h"
#include "compiler/pipeline.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {

void bind_compiler(nb::module_& module) {
  nb::class_<Optimisations>(module, "Optimisations")
      .def(nb::init<>())
      .def_rw("fusion", &Optimisations::fusion)
      .def_rw("unit_overlap", &Optimisations::unit_overlap)
      .def_rw("grouping", &Optimisations::grouping)
      .def_rw("prefetch", &Optimisations::prefetch);

  module.def(
      "compile",
      [](std::variant<const Graph*, const Module*> graph, const Target& target,
         const std::optional<std::string>& precision, int32_t devices, const std::optional<std::filesystem::path>& dump,
         const Optimisations& optimisations, bool timing_only) {
        CompileOptions options;
        if (precision) options.precision = parse_format(*precision).value();
        options.devices = devices;
        options.dump = dump;
        options.optimisations = optimisations;
        options.timing_only = timing_only;
        return std::visit([&](const auto* each) { return compile(*each, target, options); }, graph);
      },
      "graph"_a, "target"_a, "precision"_a.none(), "devices"_a, "dump"_a.none(), "optimisations"_a,
      "timing_only"_a = false, WithoutGil());

  nb::class_<ExposedLayer>(module, "ExposedLayer")
      .def_ro("name", &ExposedLayer::name)
      .def_ro("largest_value", &ExposedLayer::largest_value);
  nb::class_<ExposedGraph>(module, "ExposedGraph")
      .def_ro("graph", &ExposedGraph::graph)
      .def_ro("layers", &ExposedGraph::layers);
  module.def(
      "expose_layers",
      [](const Graph& graph, const Target& target, const std::optional<std::string>& precision) {
        return expose_layers(graph, target, precision ? parse_format(*precision).value() : target.float16);
      },
      "graph"_a, "target"_a, "precision"_a.none(), WithoutGil());
}

}  // namespace tilecast
