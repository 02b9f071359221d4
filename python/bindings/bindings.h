// The parts of the extension, one per file.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "support/small_list.h"

template <typename Item, size_t kInPlace>
struct nanobind::detail::type_caster<tilecast::SmallList<Item, kInPlace>>
    : list_caster<tilecast::SmallList<Item, kInPlace>, Item> {};

namespace tilecast {

using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

void bind_target(nanobind::module_& module);
void bind_executable(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_profiler(nanobind::module_& module);
void bind_serving(nanobind::module_& module);
void bind_stack(nanobind::module_& module);
void bind_simulation(nanobind::module_& module);
void bind_graph(nanobind::module_& module);
void bind_rewriting(nanobind::module_& module);
void bind_compiler(nanobind::module_& module);

}  // namespace tilecast
