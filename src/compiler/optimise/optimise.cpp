#include "compiler/optimise/optimise.h"

#include "compiler/optimise/passes.h"

namespace tilecast {
namespace {

Graph tidy(const Graph& graph) {
  return merge_common_nodes(simplify_views(simplify_arithmetic(simplify_views(graph))));
}

}  // namespace

Graph optimise(const Graph& graph) {
  Graph result = tidy(remove_dead_nodes(graph));
  // Patterns come before fold_scales, which would hide their factors in the weights.
  result = recognise_gelu(result);
  result = tidy(recognise_attention(result));
  result = fold_pads(result);
  result = fold_scales(result);
  return tidy(result);
}

}  // namespace tilecast
