#include "compiler/fuse/layout.h"

#include <algorithm>
#include <cstdlib>

#include "graph/value.h"

namespace tilecast {

Shape natural_order(size_t rank) { return axis_range(0, static_cast<int64_t>(rank)); }

Shape memory_order(const View& view) {
  Shape order = natural_order(view.shape.size());
  Shape places = order;
  erase_if(places, [&](int64_t axis) { return view.shape[axis] == 1 || view.strides[axis] == 0; });
  Shape sorted = places;
  std::ranges::stable_sort(sorted, std::greater<>(), [&](int64_t axis) { return std::abs(view.strides[axis]); });
  for (size_t at = 0; at < places.size(); ++at) order[places[at]] = sorted[at];
  return order;
}

View stored_in_order(const Shape& shape, const Shape& order) {
  return View::dense(permuted(shape, order)).transposed(inverse_order(order));
}

bool covers(const View& view, const Shape& order, int64_t elements) {
  if (view.offset != 0 || element_count(view.shape) != elements) return false;
  const std::optional<View> flat = in_domain(view, order, {elements});
  return flat && flat->strides[0] == 1;
}

std::optional<View> in_domain(const View& view, const Shape& order, const Shape& domain) {
  return view.transposed(order).reshaped(domain);
}

}  // namespace tilecast
