#include "executable/executable.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "executable/entries.h"
#include "simulator/hazards.h"
#include "support/file.h"
#include "support/mapped_file.h"

namespace nb = nanobind;

namespace tilecast {
namespace {

Executable with_only(const Executable& executable, std::string_view entry) {
  Executable narrowed = executable;
  narrowed.entries.clear();
  for (const int32_t bucket : find_buckets(executable, entry)) narrowed.entries.push_back(executable.entries[bucket]);
  return narrowed;
}

}  // namespace

void bind_executable(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("shape", &Port::shape)
      .def_prop_ro("dtype", [](const Port& port) { return dtype_of(port.format); });

  nb::class_<StatePlace>(module, "StatePlace")
      .def_ro("name", &StatePlace::name)
      .def_ro("size_bytes", &StatePlace::size_bytes);

  nb::class_<DramLayout>(module, "DramLayout")
      .def_ro("states", &DramLayout::states)
      .def_ro("weights_offset", &DramLayout::weights_offset)
      .def_ro("state_offset", &DramLayout::state_offset)
      .def_ro("work_offset", &DramLayout::work_offset)
      .def_ro("slots_offset", &DramLayout::slots_offset)
      .def_ro("slot_bytes", &DramLayout::slot_bytes)
      .def_prop_ro("lasting_state_bytes", [](const DramLayout& self) {
        int64_t bytes = self.work_offset - self.state_offset;
        for (const StatePlace& state : self.states) bytes -= state.outlasts_call ? 0 : state.size_bytes;
        return bytes;
      });

  module.attr("MAX_DEVICES") = kMaxDevices;
  nb::class_<Mesh>(module, "Mesh")
      .def(nb::init<int32_t, int32_t, int32_t, bool>())
      .def_ro("tensor", &Mesh::tensor)
      .def_ro("pipeline", &Mesh::pipeline)
      .def_ro("data", &Mesh::data)
      .def_ro("expert", &Mesh::expert)
      .def_ro("idle", &Mesh::idle)
      .def("__str__", [](const Mesh& self) { return to_text(self); });

  nb::class_<Executable>(module, "Executable")
      .def_rw("metadata", &Executable::metadata)
      .def_rw("model_name", &Executable::name)
      .def_rw("modules", &Executable::modules)
      .def_ro("timing_only", &Executable::timing_only)
      .def_ro("chiplets", &Executable::chiplets)
      .def_prop_ro(
          "target", [](const Executable& self) { return self.target; }, nb::rv_policy::move)
      .def_ro("devices", &Executable::devices)
      .def_prop_ro("mesh", &mesh_of)
      .def_prop_ro("precision", [](const Executable& self) { return std::string(precision_name(self.precision)); })
      .def_prop_ro("entry_names", &entry_names)
      .def("find_buckets", &find_buckets, nb::arg("name").none())
      .def("choose_bucket", [](const Executable& self, const std::vector<int32_t>& buckets,
                               const std::vector<Shape>& shapes) { return choose_bucket(self, buckets, shapes); })
      .def("name", [](const Executable& self, size_t entry) { return self.entries.at(entry).name; })
      .def("inputs", [](const Executable& self, size_t entry) { return self.entries.at(entry).inputs; })
      .def("outputs", [](const Executable& self, size_t entry) { return self.entries.at(entry).outputs; })
      .def("save", &save_executable, WithoutGil())
      .def(
          "describe",
          [](const Executable& self, bool full, std::optional<std::string_view> entry) {
            return entry ? describe(with_only(self, *entry), full) : describe(self, full);
          },
          nb::arg("full"), nb::arg("entry").none() = nb::none(), WithoutGil())
      .def(
          "verify", [](const Executable& self) { verify(self); }, WithoutGil());

  module.def("load_executable", &load_executable, WithoutGil());
  nb::class_<MappedFile>(module, "MappedFile")
      .def(nb::init<const std::filesystem::path&>())
      .def_prop_ro("has_changed", &MappedFile::has_changed)
      .def("bytes", [](const MappedFile& self) {
        return nb::ndarray<nb::numpy, const uint8_t>(self.bytes().data(), {self.bytes().size()}, nb::find(self));
      });
  module.def("write_file", [](const std::filesystem::path& path, const nb::bytes& contents) {
    write_file(path, std::string_view(contents.c_str(), contents.size()));
  });
}

}  // namespace tilecast
