#include "compiler/optimise/optimise.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

using Pass = std::optional<Graph> (*)(const Graph&);

// A pass's result, as the stage runner wants it. What is unchanged has been verified.
struct Passed {
  const Graph& before;
  std::optional<Graph> after;
};
std::string to_text(const Passed& passed) { return to_text(passed.after ? *passed.after : passed.before); }
void verify(const Passed& passed) {
  if (passed.after) verify(*passed.after);
}

}  // namespace

Graph optimise(const Graph& graph, const StageRunner& run) {
  // Making the nodes again also folds those whose operands have become constants.
  Graph result = run("01-remove-dead-nodes",
                     [&] { return Rewriter::run(graph, [](Rewriter&, ValueId) { return std::nullopt; }); });
  int passes = 1;
  std::vector<Pass> idle;  // these have found nothing in the graph as it is
  const auto apply = [&](std::string_view name, Pass pass) {
    Passed passed = run(fmt::format("{:02}-{}", ++passes, name), [&] {
      return Passed{result, std::ranges::count(idle, pass) == 0 ? pass(result) : std::nullopt};
    });
    if (!passed.after) return idle.push_back(pass);
    result = std::move(*passed.after);
    idle.clear();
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
