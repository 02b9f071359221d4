// The rules that every node obeys. The builder blames a broken one on the model, and the verifier on the compiler.
#pragma once

#include "graph/graph.h"

namespace tilecast {

// Limits, each far above what real models need. Going beyond one is an ErrorKind::Unsupported.
inline constexpr int64_t kMaxModelRank = 8;  // of a model's own tensors
inline constexpr int64_t kMaxRank = 16;      // inside compositions
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
inline constexpr int64_t kMaxNodes = int64_t{1} << 22;
inline constexpr int64_t kMaxWindowStep = int64_t{1} << 20;  // a stride, a dilation, a kernel's extent or its padding

// These throw an Error that says what is wrong, but not where.
void check_shape(const Shape& shape);
void check_window(const SlidingWindow& window, const Shape& kernel, const Shape& image);
void check_window(const SlidingWindow& window, const Shape& pads_after, const Shape& kernel, const Shape& image);
void check_node(const Graph& graph, const Node& node);

}  // namespace tilecast
