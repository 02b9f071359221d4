// Host ops, and values whose size depends on data.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "compositions.h"
#include "graph/bounded.h"
#include "graph/compositions/on_host.h"
#include "support/counts.h"

namespace nb = nanobind;

namespace tilecast {

void bind_host_ops(nb::module_& module, nb::class_<Value>& value) {
  module.attr("SQUEEZED_COUNT") = kSqueezedCount;
  using namespace compose;
  nb::enum_<GridInterpolation>(module, "GridInterpolation")
      .value("NEAREST", GridInterpolation::Nearest)
      .value("LINEAR", GridInterpolation::Linear)
      .value("CUBIC", GridInterpolation::Cubic);
  nb::enum_<GridPadding>(module, "GridPadding")
      .value("ZEROS", GridPadding::Zeros)
      .value("BORDER", GridPadding::Border)
      .value("REFLECTION", GridPadding::Reflection);
  nb::class_<SizeRange>(module, "SizeRange")
      .def_ro("at_bounds", &SizeRange::at_bounds)
      .def_ro("at_zero", &SizeRange::at_zero)
      .def_ro("varies", &SizeRange::varies);
  value.def("top_k", top_k)
      .def("non_zero", non_zero)
      .def("compress", compress)
      .def("unique", compose::unique)
      .def("scatter_elements", scatter_elements)
      .def("scatter_slices", scatter_slices)
      .def("non_max_suppression", non_max_suppression)
      .def("roi_align", roi_align)
      .def("grid_sample", grid_sample)
      .def("determinant", determinant)
      .def("bounded", bounded)
      .def("is_same", [](const Value& a, const Value& b) { return ValueId{a} == ValueId{b}; })
      .def("padded", nb::overload_cast<const Value&>(padded))
      .def("padded", nb::overload_cast<const Value&, const Value&>(padded))
      .def_prop_ro("bounded_axis", bounded_axis)
      .def("neutrally_padded", neutrally_padded)
      .def("shape_of", shape_of)
      .def("size_along", size_along)
      .def("size_range", range_of);
}

}  // namespace tilecast
