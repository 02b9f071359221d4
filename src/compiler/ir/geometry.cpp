#include "compiler/ir/geometry.h"

#include <algorithm>
#include <cstdlib>

namespace tilecast {
namespace {

int64_t end_of(const Box& box, size_t axis) { return box.begin[axis] + box.extents[axis]; }

// Calls visit(axis, coordinate) for the element at a flat position.
template <typename Visit>
void for_each_coordinate(int64_t position, const Shape& shape, const Visit& visit) {
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    visit(axis, position % shape[axis]);
    position /= shape[axis];
  }
  visit(0, position);
}

}  // namespace

bool overlap(const Box& left, const Box& right) {
  for (size_t axis = 0; axis < left.begin.size(); ++axis) {
    if (std::max(left.begin[axis], right.begin[axis]) >= std::min(end_of(left, axis), end_of(right, axis)))
      return false;
  }
  return true;
}

Box intersection(const Box& left, const Box& right) {
  Box box = left;
  for (size_t axis = 0; axis < box.begin.size(); ++axis) {
    box.begin[axis] = std::max(left.begin[axis], right.begin[axis]);
    box.extents[axis] = std::max<int64_t>(std::min(end_of(left, axis), end_of(right, axis)) - box.begin[axis], 0);
  }
  return box;
}

Box hull(const Box& left, const Box& right) {
  if (volume(left) == 0) return right;
  if (volume(right) == 0) return left;
  Box box = left;
  for (size_t axis = 0; axis < box.begin.size(); ++axis) {
    box.begin[axis] = std::min(left.begin[axis], right.begin[axis]);
    box.extents[axis] = std::max(end_of(left, axis), end_of(right, axis)) - box.begin[axis];
  }
  return box;
}

void subtract(std::vector<Box>& boxes, const Box& hole) {
  std::vector<Box> rest;
  for (Box& box : boxes) {
    if (!overlap(box, hole)) {
      rest.push_back(std::move(box));
      continue;
    }
    const Box common = intersection(box, hole);
    for (size_t axis = 0; axis < box.begin.size(); ++axis) {
      const auto keep = [&](int64_t begin, int64_t end) {
        if (begin == end) return;
        rest.push_back(box);
        rest.back().begin[axis] = begin;
        rest.back().extents[axis] = end - begin;
      };
      keep(box.begin[axis], common.begin[axis]);
      keep(end_of(common, axis), end_of(box, axis));
      box.begin[axis] = common.begin[axis];
      box.extents[axis] = common.extents[axis];
    }
  }
  boxes = std::move(rest);
}

Box relative_to(Box box, const Shape& origin) {
  for (size_t axis = 0; axis < origin.size(); ++axis) box.begin[axis] -= origin[axis];
  return box;
}

Box footprint(const Access& access, const Shape& shape) {
  Box box{Shape(shape.size(), 0), Shape(shape.size(), 0)};
  if (std::ranges::any_of(access.dims, [](const Dim& dim) { return dim.size == 0; })) return box;
  int64_t lowest = access.offset;
  for (const Dim& dim : access.dims) {
    if (dim.stride < 0) lowest += dim.stride * (dim.size - 1);
    for_each_coordinate(std::abs(dim.stride), shape,
                        [&](size_t axis, int64_t step) { box.extents[axis] += step * (dim.size - 1); });
  }
  // An axis that the access runs off the end of is taken whole, and carries into the next.
  int64_t carry = 0;
  for_each_coordinate(lowest, shape, [&](size_t axis, int64_t first) {
    const int64_t last = first + box.extents[axis] + carry;
    carry = last / shape[axis];
    box.begin[axis] = carry > 0 ? 0 : first;
    box.extents[axis] = carry > 0 ? shape[axis] : last - first + 1;
  });
  return box;
}

Access rebased(Access access, const Shape& shape, const Box& held) {
  if (held.extents == shape) return access;
  const Shape strides = dense_strides(held.extents);
  int64_t offset = 0;
  for_each_coordinate(std::abs(access.offset), shape,
                      [&](size_t axis, int64_t at) { offset += (at - held.begin[axis]) * strides[axis]; });
  access.offset = offset;
  for (Dim& dim : access.dims) {
    int64_t stride = 0;
    for_each_coordinate(std::abs(dim.stride), shape,
                        [&](size_t axis, int64_t step) { stride += step * strides[axis]; });
    dim.stride = dim.stride < 0 ? -stride : stride;
  }
  return access;
}

}  // namespace tilecast
