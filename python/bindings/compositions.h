// The parts of bind_graph that have files of their own. Most add methods to Value.
#pragma once

#include <nanobind/nanobind.h>

#include "bindings.h"
#include "graph/value.h"

namespace tilecast {

void bind_compositions(nanobind::module_& module, nanobind::class_<Value>& value);
void bind_experts(nanobind::module_& module, nanobind::class_<Value>& value);
void bind_host_ops(nanobind::module_& module, nanobind::class_<Value>& value);
void bind_control_flow(nanobind::module_& module);

}  // namespace tilecast
