#include "target/target.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace nb = nanobind;

namespace tilecast {

void bind_target(nb::module_& module) {
  nb::enum_<Provenance>(module, "Provenance")
      .value("published", Provenance::Published)
      .value("fitted", Provenance::Fitted)
      .value("assumed", Provenance::Assumed)
      .value("overridden", Provenance::Overridden);

  nb::class_<Target::Setting>(module, "Setting")
      .def_ro("key", &Target::Setting::key)
      .def_ro("value", &Target::Setting::value)
      .def_ro("provenance", &Target::Setting::provenance)
      .def_ro("source", &Target::Setting::source);

  nb::class_<Target>(module, "Target")
      .def_ro("name", &Target::name)
      .def_ro("calibrated", &Target::calibrated)
      .def_prop_ro(
          "settings",
          [](const Target& target) {
            std::vector<Target::Setting> settings = target.settings;
            std::erase_if(settings, [](const Target::Setting& setting) { return setting.key.empty(); });
            return settings;
          },
          nb::rv_policy::move)
      .def_prop_ro("usable_dram_bytes", &Target::usable_dram_bytes, "Of one chiplet.")
      .def("with_overrides", &with_overrides)
      .def("to_toml", &to_toml);

  module.def("load_target", [](const std::filesystem::path& name) { return load_target(name.string()); });
  module.def("builtin_targets", &builtin_targets);
}

}  // namespace tilecast
