#include "executable/executable.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "simulator/hazards.h"
#include "support/file.h"

namespace nb = nanobind;

namespace tilecast {

void bind_executable(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("shape", &Port::shape)
      .def_prop_ro("dtype", [](const Port& port) { return dtype_of(port.format); });

  nb::class_<DramLayout>(module, "DramLayout")
      .def_ro("weights_offset", &DramLayout::weights_offset)
      .def_ro("state_offset", &DramLayout::state_offset)
      .def_ro("work_offset", &DramLayout::work_offset)
      .def_ro("slots_offset", &DramLayout::slots_offset)
      .def_ro("slot_bytes", &DramLayout::slot_bytes);

  nb::class_<Executable>(module, "Executable")
      .def_rw("metadata", &Executable::metadata)
      .def_ro("timing_only", &Executable::timing_only)
      .def_ro("chiplets", &Executable::chiplets)
      .def_prop_ro(
          "target", [](const Executable& self) { return self.target; }, nb::rv_policy::move)
      .def_ro("devices", &Executable::devices)
      .def_prop_ro("precision", [](const Executable& self) { return std::string(precision_name(self.precision)); })
      .def("inputs", [](const Executable& self, size_t entry) { return self.entries.at(entry).inputs; })
      .def("outputs", [](const Executable& self, size_t entry) { return self.entries.at(entry).outputs; })
      .def("save", &save_executable, WithoutGil())
      .def("describe", &describe, WithoutGil())
      .def(
          "verify", [](const Executable& self) { verify(self); }, WithoutGil());

  module.def("load_executable", &load_executable, WithoutGil());
  module.def("write_file", [](const std::filesystem::path& path, const nb::bytes& contents) {
    write_file(path, std::string_view(contents.c_str(), contents.size()));
  });
}

}  // namespace tilecast
