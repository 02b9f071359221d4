#include "compiler/tile/merge_exchanges.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "isa/cost.h"

namespace tilecast {
namespace {

// Inputs that come early wait in shared memory, of which all together may take one such part.
constexpr int64_t kWaitingParts = 256;

int64_t moved_bytes(const OpGraph& graph, const Op& op) {
  const std::vector<Exchange::Move>& moves = std::get<Exchange>(op.work).moves;
  int64_t bytes = 0;
  for (size_t at = 0; at < moves.size(); ++at)
    bytes += volume(moves[at].source) * size_bytes(graph[op.inputs[at]].format);
  return bytes;
}

bool is_near(const OpGraph& graph, const Op& op) {
  return std::get<Exchange>(op.work).collective.empty() && graph[op.inputs[0]].chiplet != kHost &&
         graph[op.outputs[0]].chiplet != kHost;
}

// Whether a move of one exchange writes what a move of the other reads or writes.
bool overwrites(const Op& one, const Op& other) {
  const std::vector<Exchange::Move>& writes = std::get<Exchange>(one.work).moves;
  const std::vector<Exchange::Move>& moves = std::get<Exchange>(other.work).moves;
  const auto written = [](const Exchange::Move& move) { return Box{move.destination, move.source.extents}; };
  for (size_t own = 0; own < writes.size(); ++own) {
    for (size_t at = 0; at < moves.size(); ++at) {
      if (other.inputs[at] == one.outputs[own] && overlap(written(writes[own]), moves[at].source)) return true;
      if (other.outputs[at] == one.outputs[own] && overlap(written(writes[own]), written(moves[at]))) return true;
    }
  }
  return false;
}

// The moves of one transfer run at the same time.
bool are_independent(const Op& earlier, const Op& later) {
  return !overwrites(earlier, later) && !overwrites(later, earlier);
}

void append(const Op& later, Op& earlier) {
  const std::vector<Exchange::Move>& more = std::get<Exchange>(later.work).moves;
  std::vector<Exchange::Move>& moves = std::get<Exchange>(earlier.work).moves;
  moves.insert(moves.end(), more.begin(), more.end());
  earlier.inputs.insert(earlier.inputs.end(), later.inputs.begin(), later.inputs.end());
  earlier.outputs.insert(earlier.outputs.end(), later.outputs.begin(), later.outputs.end());
}

}  // namespace

void merge_exchanges(PieceGraph& pieces, const Target& target) {
  OpGraph& graph = pieces.graph;
  // The transfer that a merged one holds up must not have had more than a start-up to gain by running early.
  const auto is_small = [&](const Op& op, LinkKind link) {
    const double bytes = real(moved_bytes(graph, op)) / real(link == LinkKind::Die ? target.chiplets : 1);
    return link_ns(target, link, bytes) <= startup_ns(target, CommandKind::TaskDma);
  };
  std::vector<bool> is_ready(graph.tensors.size());  // on the host, before the first input leaves it
  std::vector<bool> is_used(graph.tensors.size());
  std::optional<size_t> first_input;
  int64_t early_bytes = 0;
  std::vector<Op> ops;
  std::vector<Piece> kept;
  bool follows_near = false;
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    Op& op = graph.ops[index];
    const bool moves =
        std::holds_alternative<Exchange>(op.work) && !op.inputs.empty() && pieces.pieces[index].passes == 1;
    const bool is_input =
        moves && std::ranges::all_of(op.inputs, [&](TensorId id) { return is_ready[index_of(id)]; }) &&
        std::ranges::none_of(op.outputs, [&](TensorId id) { return is_used[index_of(id)] || graph[id].state; }) &&
        is_small(op, LinkKind::Host);
    for (const TensorId output : op.outputs) {
      is_used[index_of(output)] = true;
      is_ready[index_of(output)] = !first_input && std::holds_alternative<HostOp>(op.work);
    }
    if (is_input && first_input && early_bytes + moved_bytes(graph, op) <= tensor_room_bytes(target) / kWaitingParts) {
      early_bytes += moved_bytes(graph, op);
      append(op, ops[*first_input]);
      continue;
    }
    if (is_input && !first_input) first_input = ops.size();
    const bool is_small_and_near = moves && is_near(graph, op) && is_small(op, LinkKind::Die);
    if (std::exchange(follows_near, is_small_and_near) && is_small_and_near && ops.back().layer == op.layer &&
        are_independent(ops.back(), op)) {
      append(op, ops.back());
      continue;
    }
    ops.push_back(std::move(op));
    kept.push_back(std::move(pieces.pieces[index]));
  }
  graph.ops = std::move(ops);
  pieces.pieces = std::move(kept);
}

}  // namespace tilecast
