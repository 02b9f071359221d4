// Turns each node that does work into a kernel of its own, and each view into strides.
#pragma once

#include "compiler/fuse/op_builder.h"
#include "compute_library/library.h"

namespace tilecast {

LoweredGraph lower(const Graph& graph, Format precision, const PreciseValues& precise, const ComputeLibrary& library);

// Whether the smallest piece of a kernel, which still has whole rows, fits the target's SRAM.
bool fits_whole_rows(const Kernel& kernel, const ComputeLibrary& library);

// The primitives with a core, in lower_cores.cpp.
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::MatMul&);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::GroupedMatMul& grouped);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Conv& conv);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Pool& pool);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Attention& attention);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::PagedAttention& attention);
void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Gather& gather);
void lower_reduce(OpBuilder& builder, const Node& node, const primitive::Reduce& reduce, const ComputeLibrary& library);

}  // namespace tilecast
