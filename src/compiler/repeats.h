// Plans once for graphs that do the same work on other weights and states.
#pragma once

#include <optional>
#include <span>

#include "compiler/ir/allocation.h"
#include "compiler/ir/op_graph.h"
#include "compiler/partition/sharding.h"

namespace tilecast {

// `plans` are those of the first graphs. Gives the next graph's, if it repeats one of them, and adds its weights to
// the context.
std::optional<MemoryPlan> repeat_plan(std::span<const OpGraph* const> graphs, std::span<const MemoryPlan> plans,
                                      ShardingContext& context);

}  // namespace tilecast
