#include "compiler/tile/merge_exchanges.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "isa/cost.h"

namespace tilecast {
namespace {

// What comes early waits in shared memory, of which one transfer may take one such part for it.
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

// Positions count the ops that are kept, from 1.
class Merger {
 public:
  Merger(const OpGraph& graph, const Target& target) : graph_(graph), target_(target), tensors_(graph.tensors.size()) {}

  // Returns whether the op stays an op of its own.
  bool add(Op op, bool is_in_passes) {
    Carrier* carrier = is_in_passes ? nullptr : carrier_for(op);
    const bool merges = carrier != nullptr && carrier->position > 0 && joins(*carrier, op);
    const size_t position = merges ? carrier->position : ops_.size() + 1;
    if (!merges && carrier != nullptr && (carrier != &first_input_ || carrier->position == 0)) {
      *carrier = {position, last_of(op.inputs, &Uses::written)};
    }
    note_uses(op, position);
    if (merges) {
      append(op, ops_[position - 1]);
    } else {
      ops_.push_back(std::move(op));
    }
    return !merges;
  }

  std::vector<Op> take_ops() { return std::move(ops_); }

 private:
  struct Uses {
    size_t written = 0;
    size_t touched = 0;
    bool is_ready = false;  // on the host, before the first input leaves it
  };
  // An exchange that takes others along.
  struct Carrier {
    size_t position = 0;
    size_t sources_written = 0;
    int64_t early_bytes = 0;
  };

  // The transfer that a merged one holds up must not have had more than a start-up to gain by running early.
  bool is_small(const Op& op, LinkKind link) const {
    const double bytes = real(moved_bytes(graph_, op)) / real(link == LinkKind::Die ? target_.chiplets : 1);
    return link_ns(target_, link, bytes) <= startup_ns(target_, CommandKind::TaskDma);
  }

  bool is_small_input(const Op& op) const {
    const auto is_new = [&](TensorId id) { return tensors_[index_of(id)].written == 0 && !graph_[id].state; };
    return std::ranges::all_of(op.inputs, [&](TensorId id) { return tensors_[index_of(id)].is_ready; }) &&
           std::ranges::all_of(op.outputs, is_new) && is_small(op, LinkKind::Host);
  }

  size_t last_of(const TensorList& tensors, size_t Uses::*use) const {
    size_t last = 0;
    for (const TensorId id : tensors) last = std::max(last, tensors_[index_of(id)].*use);
    return last;
  }

  bool takes_early(Carrier& carrier, const Op& op) const {
    const int64_t bytes = carrier.early_bytes + moved_bytes(graph_, op);
    if (bytes > tensor_room_bytes(target_) / kWaitingParts) return false;
    carrier.early_bytes = bytes;
    return true;
  }

  // Null unless it is a small exchange.
  Carrier* carrier_for(const Op& op) {
    const auto* exchange = std::get_if<Exchange>(&op.work);
    if (exchange == nullptr || op.inputs.empty()) return nullptr;
    if (is_small_input(op)) return &first_input_;
    if (is_near(graph_, op)) return is_small(op, LinkKind::Die) ? &last_near_ : nullptr;
    return !exchange->collective.empty() && is_small(op, LinkKind::Device) ? &last_far_ : nullptr;
  }

  bool joins(Carrier& carrier, const Op& op) {
    if (&carrier == &first_input_) return takes_early(carrier, op);
    const Op& last = ops_[carrier.position - 1];
    const bool is_far = &carrier == &last_far_;
    if (is_far && std::get<Exchange>(last.work).collective != std::get<Exchange>(op.work).collective) return false;
    if (carrier.position == ops_.size() && last.layer == op.layer) return are_independent(last, op);
    // It must not hold up a transfer that another layer waits for. A collective is named after its layer.
    const size_t latest = is_far ? carrier.position - 1 : carrier.sources_written;
    return last_of(op.inputs, &Uses::written) <= latest && last_of(op.outputs, &Uses::touched) < carrier.position &&
           are_independent(last, op) && takes_early(carrier, op);
  }

  void note_uses(const Op& op, size_t position) {
    for (size_t at = 0; at < op.operands(); ++at) {
      Uses& uses = tensors_[index_of(op.operand(at))];
      uses.touched = std::max(uses.touched, position);
      if (at < op.inputs.size()) continue;
      uses.written = position;
      uses.is_ready = first_input_.position == 0 && std::holds_alternative<HostOp>(op.work);
    }
  }

  const OpGraph& graph_;
  const Target& target_;
  std::vector<Uses> tensors_;
  std::vector<Op> ops_;
  Carrier first_input_;
  Carrier last_near_;
  Carrier last_far_;  // between devices
};

}  // namespace

void merge_exchanges(PieceGraph& pieces, const Target& target) {
  Merger merger(pieces.graph, target);
  std::vector<Piece> kept;
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    Piece& piece = pieces.pieces[index];
    if (merger.add(std::move(pieces.graph.ops[index]), piece.passes > 1)) kept.push_back(std::move(piece));
  }
  pieces.graph.ops = merger.take_ops();
  pieces.pieces = std::move(kept);
}

}  // namespace tilecast
