// The parts of the extension, one per file.
#pragma once

#include <nanobind/nanobind.h>

namespace tilecast {

void bind_graph(nanobind::module_& module);

}  // namespace tilecast
