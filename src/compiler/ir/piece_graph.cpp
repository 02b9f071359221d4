#include "compiler/ir/piece_graph.h"

#include "support/error.h"

namespace tilecast {

std::string to_text(const PieceGraph& pieces) {
  std::string text;
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Piece& piece = pieces.pieces[index];
    const Op& op = pieces.graph.ops[index];
    text += to_text(pieces.graph, op);
    if (op.kernel() == nullptr) continue;
    text += fmt::format("    group {}, pass {} of {}, result in {}\n", piece.group, piece.pass + 1, piece.passes,
                        pieces.resident[index_of(op.outputs[0])] ? "shared memory" : "DRAM");
    if (piece.whole) {
      text +=
          fmt::format("    instalment at {} of {}\n", shape_text(piece.begin), shape_text(piece.whole->kernel.extents));
    }
    if (!piece.tiling) continue;
    const Spread& spread = piece.tiling->spread;
    text += fmt::format("    {} engines take {} each in tiles of {}: {} preloaded, {} of workspace, {:.0f} ns\n",
                        spread.engines, shape_text(spread.share), shape_text(piece.tiling->tile),
                        bytes_text(spread.preloaded_bytes), bytes_text(piece.tiling->workspace_bytes), spread.time_ns);
  }
  return text;
}

void verify(const PieceGraph& pieces) {
  const OpGraph& graph = pieces.graph;
  verify(graph);
  ensure(pieces.pieces.size() == graph.ops.size() && pieces.resident.size() == graph.tensors.size(),
         "the pieces do not match the graph");
  for (const Op& op : graph.ops) {
    if (op.kernel() == nullptr) continue;
    for (TensorId input : op.inputs) {
      ensure(graph[input].chiplet == graph[op.outputs[0]].chiplet, "{} reads another chiplet's tensor",
             graph.layers[op.layer].name);
    }
  }
}

}  // namespace tilecast
