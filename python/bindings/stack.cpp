#include "serving/stack.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "executable/entries.h"

namespace nb = nanobind;

namespace tilecast {

void bind_stack(nb::module_& module) {
  using serving::Stack;
  nb::class_<Stack>(module, "Stack")
      .def_ro("name", &Stack::name)
      .def_prop_ro(
          "settings", [](const Stack& self) { return self.settings; }, nb::rv_policy::move)
      .def_prop_ro("chunk", [](const Stack& self) { return self.model.chunk; })
      .def_prop_ro("prefix_in_chunks", [](const Stack& self) { return self.scheduler.prefix_in_chunks; })
      .def_prop_ro("dram_fraction", [](const Stack& self) { return self.scheduler.dram_fraction; })
      .def_prop_ro("attends_by_blocks", [](const Stack& self) { return self.model.attends_by_blocks; })
      .def("block_size", &Stack::block_size)
      .def("decode_batches", &Stack::decode_batches)
      .def("check_runs", &Stack::check_runs)
      .def("with_fitted", &serving::with_fitted)
      .def("charge_worker", &serving::charge_worker)
      .def("to_toml", [](const Stack& self) { return serving::to_toml(self); });

  module.def("load_stack", [](const std::filesystem::path& name, const Target& target) {
    return serving::load_stack(name.string(), target);
  });
  module.def("parse_stack", [](const std::string& toml) { return serving::parse_stack(toml, "the stack"); });
  module.def("led_by", [](Executable executable, const std::string& entry) {
    std::stable_partition(executable.entries.begin(), executable.entries.end(),
                          [&](const Entry& each) { return without_sizes(each.name) == entry; });
    return executable;
  });
  module.def("without_weights", [](Executable executable, const std::string& reason) {
    executable.timing_only = reason;
    for (DramLayout& dram : executable.chiplets) dram.weights = {};
    return executable;
  });
  module.def(
      "moved_to",
      [](Executable executable, const Target& target) {
        executable.target = target;
        return executable;
      },
      "The same commands, for timing on a chip that differs only in rates and times.");
}

}  // namespace tilecast
