#include "graph/control_flow.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "compositions.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {

void bind_control_flow(nb::module_& module) {
  module.attr("MAX_LOOP_TRIPS") = kMaxLoopTrips;
  nb::class_<Body>(module, "Body")
      .def(nb::init<GraphBuilder&, const std::string&>())
      .def_prop_ro("builder", &Body::builder)
      .def_prop_ro("operands", &Body::operands, nb::rv_policy::copy)
      .def("capture", &Body::capture)
      .def("carry", &Body::carry, "initial"_a, "room"_a = std::map<int64_t, int64_t>());
  module.def("adopt", adopt)
      .def("branch", branch)
      .def("loop", loop, "body"_a, "first"_a, "again"_a, "next"_a, "max_trips"_a.none());
}

}  // namespace tilecast
