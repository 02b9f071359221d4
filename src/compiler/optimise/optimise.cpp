#include "compiler/optimise/optimise.h"

#include <string_view>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"

namespace tilecast {

Graph optimise(const Graph& graph, const StageRunner& run) {
  Graph result = run("01-remove-dead-nodes", [&] { return remove_dead_nodes(graph); });
  int passes = 1;
  const auto apply = [&](std::string_view name, Graph (*pass)(const Graph&)) {
    result = run(fmt::format("{:02}-{}", ++passes, name), [&] { return pass(result); });
  };
  const auto tidy = [&] {
    apply("simplify-views", simplify_views);
    apply("simplify-arithmetic", simplify_arithmetic);
    apply("simplify-views", simplify_views);
    apply("merge-common-nodes", merge_common_nodes);
  };
  tidy();
  // Patterns come before fold_scales, which would hide their factors in the weights.
  apply("recognise-gelu", recognise_gelu);
  apply("recognise-attention", recognise_attention);
  tidy();
  apply("fold-pads", fold_pads);
  apply("fold-scales", fold_scales);
  tidy();
  return result;
}

}  // namespace tilecast
