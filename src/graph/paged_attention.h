// The reference interpreter's side of primitive::PagedAttention.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

// A block out of range is an ErrorKind::Run.
std::vector<double> attend_by_pages(const primitive::PagedAttention& attention, std::span<const Constant> operands);

}  // namespace tilecast
