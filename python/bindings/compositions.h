// Binds graph/compositions/, mostly as methods of Value.
#pragma once

#include <nanobind/nanobind.h>

#include "graph/value.h"

namespace tilecast {

void bind_compositions(nanobind::module_& module, nanobind::class_<Value>& value);

}  // namespace tilecast
