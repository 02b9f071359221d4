// Host ops, and values whose size depends on data.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "compositions.h"
#include "graph/bounded.h"
#include "graph/compositions/live_axes.h"
#include "graph/compositions/on_host.h"
#include "support/counts.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {

void bind_host_ops(nb::module_& module, nb::class_<Value>& value) {
  module.attr("SQUEEZED_COUNT") = kSqueezedCount;
  module.attr("MAX_BOUND") = kMaxBound;
  using namespace compose;
  nb::enum_<GridInterpolation>(module, "GridInterpolation")
      .value("NEAREST", GridInterpolation::Nearest)
      .value("LINEAR", GridInterpolation::Linear)
      .value("CUBIC", GridInterpolation::Cubic);
  nb::enum_<GridPadding>(module, "GridPadding")
      .value("ZEROS", GridPadding::Zeros)
      .value("BORDER", GridPadding::Border)
      .value("REFLECTION", GridPadding::Reflection);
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
      .def("bounded", nb::overload_cast<const Value&, int64_t, const Value&>(bounded))
      .def("bounded", nb::overload_cast<const Value&, const Counts&>(bounded))
      .def("refitted", refitted)
      .def("with_extent", with_extent)
      .def("padded", nb::overload_cast<const Value&>(padded))
      .def("padded", nb::overload_cast<const Value&, const Value&>(padded))
      .def("padded_along", nb::overload_cast<const Value&, const Shape&>(padded_along))
      .def("padded_along", nb::overload_cast<const Value&, const Shape&, const Value&>(padded_along))
      .def_prop_ro("counts", counts_of)
      .def_prop_ro("bounded_axis", bounded_axis)
      .def("is_bounded", is_bounded)
      .def("shape_of", shape_of)
      .def("size_along", size_along)
      .def("as_size", as_size)
      .def("indices", &Value::indices)
      .def("is_whole", is_whole)
      .def("known_size", known_size)
      .def("ends", [](const Value& x) { return std::pair(ends_of(x).least, ends_of(x).most); })
      .def("is_equal", are_equal)
      .def("checked_size", checked_size)
      .def("agreed_size", agreed_size)
      .def("limited_size", limited_size)
      .def("count_to", count_to)
      .def("pick", pick)
      .def("slice_live", slice_live)
      .def("reshape_live", reshape_live)
      .def("resize_live", resize_live, "axis"_a, "scale"_a.none(), "size"_a.none(), "how"_a);
}

}  // namespace tilecast
