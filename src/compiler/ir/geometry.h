// Boxes of a tensor's elements, and which of them an access touches.
#pragma once

#include <vector>

#include "compute_library/kernel.h"

namespace tilecast {

inline int64_t volume(const Box& box) { return element_count(box.extents); }
bool overlap(const Box& left, const Box& right);
Box intersection(const Box& left, const Box& right);
// The smallest box that holds both. An empty box adds nothing.
Box hull(const Box& left, const Box& right);
// Takes `hole` out of a list of disjoint boxes.
void subtract(std::vector<Box>& boxes, const Box& hole);
// The same box, counted from `origin`.
Box relative_to(Box box, const Shape& origin);

// The smallest box of a dense tensor that is sure to hold all that the access reads.
Box footprint(const Access& access, const Shape& shape);
// The same access into a dense copy of `held`, a box that holds its footprint.
Access rebased(Access access, const Shape& shape, const Box& held);

}  // namespace tilecast
