#include "compiler/tile/instalments.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compiler/tile/end_piece.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kMostInstalments = 10;
constexpr int kMostTries = 64;
// The ends of an op in more pieces than these are too small a part of it.
constexpr size_t kMostPieces = 256;
// What one more command must gain, as a share of the chiplet's work.
constexpr double kWorthwhileCommand = 0.002;

using Replacements = std::map<size_t, std::vector<std::pair<Op, Piece>>>;

// Plans the two ends of one op together. It cuts one slice after another, for as long as that pays.
class EndsPlanner {
 public:
  EndsPlanner(PieceGraph& pieces, std::span<const size_t> run, ComputeLibrary& library)
      : pieces_(pieces), run_(run), target_(library.target()) {
    const auto partial = static_cast<TensorId>(pieces.graph.tensors.size());
    for (size_t at = 0; at < run.size(); ++at) {
      all_.emplace_back(op_at(at), *piece_at(at).tiling, moves_of(at), partial, library);
      slices_.push_back({all_.back().whole()});
      wholes_.push_back(all_.back().stint_of(all_.back().whole()));
    }
    if (piece_at(0).opens) ends_.push_back(0);
    if (piece_at(0).closes && (run.size() > 1 || ends_.empty())) ends_.push_back(run.size() - 1);
  }

  void plan(double least_gain_ns, Replacements& replacements) {
    const double exposed_ns = wholes_.front().weights_ns + wholes_.front().fetch_ns + wholes_.back().store_ns;
    least_gain_ns = std::max(least_gain_ns, startup_ns(target_, CommandKind::Engines));
    if (exposed_ns < 4 * least_gain_ns) return;
    for (const size_t end : ends_) all_[end].try_axes(end == 0 && piece_at(0).opens && has_room_for_sums());
    for (int tries = 0; tries < kMostTries && try_best_cut(least_gain_ns);) ++tries;
    if (cuts_sums()) add_partial();
    for (const size_t end : ends_) {
      if (slices_[end].size() > 1) replacements[run_[end]] = in_place_of(end);
    }
  }

 private:
  const Op& op_at(size_t at) const { return pieces_.graph.ops[run_[at]]; }
  const Piece& piece_at(size_t at) const { return pieces_.pieces[run_[at]]; }
  const Kernel& kernel_at(size_t at) const { return *op_at(at).kernel(); }

  bool is_staged(size_t at, size_t operand) const {
    return !kernel_at(at).operand(operand).preloaded && !pieces_.resident[index_of(op_at(at).operand(operand))];
  }

  bool reads_alike(size_t one, size_t other, size_t input) const {
    return input < op_at(other).inputs.size() && op_at(other).inputs[input] == op_at(one).inputs[input] &&
           kernel_at(other).inputs[input] == kernel_at(one).inputs[input];
  }

  // Whether all of the op's weights fit an engine.
  bool weights_stay() const {
    const Kernel& kernel = kernel_at(0);
    double bytes = 0;
    for (size_t at = 0; at < kernel.inputs.size(); ++at) {
      const Access& input = kernel.inputs[at];
      if (!input.preloaded) continue;
      bytes += real(pieces_.graph[op_at(0).inputs[at]].bytes()) / real(input.patch_bytes(kernel.extents)) *
               real(input.patch_bytes(piece_at(0).tiling->spread.share));
    }
    return bytes <= real(keep_limit_bytes(target_));
  }

  // Earlier ops hide the fetches of all but the first, and later ops the stores of all but the last.
  std::vector<bool> moves_of(size_t at) const {
    const Kernel& kernel = kernel_at(at);
    std::vector<bool> moves;
    for (size_t input = 0; input < kernel.inputs.size(); ++input) {
      const bool is_weights = kernel.inputs[input].preloaded;
      bool is_new = piece_at(at).opens && (is_weights || is_staged(at, input));
      const size_t reach = is_weights && weights_stay() ? at : std::min<size_t>(at, 1);
      for (size_t back = 1; is_new && back <= reach; ++back) is_new = !reads_alike(at, at - back, input);
      moves.push_back(is_new);
    }
    moves.push_back(piece_at(at).closes && is_staged(at, kernel.inputs.size()));
    return moves;
  }

  // Beside the first piece's operands and the second's.
  bool has_room_for_sums() const {
    const Kernel& kernel = kernel_at(0);
    int64_t bytes = element_count(kernel.parallel_extents()) * size_bytes(kernel.accumulator);
    for (size_t at = 0; at < kernel.operands(); ++at) {
      if (kernel.operand(at).preloaded) continue;
      const int64_t copies = at < kernel.inputs.size() && run_.size() > 1 ? 2 : 1;
      bytes += is_staged(0, at) ? copies * kernel.operand(at).patch_bytes(kernel.extents)
                                : pieces_.graph[op_at(0).operand(at)].bytes();
    }
    return bytes <= tensor_room_bytes(target_);
  }

  bool cuts_sums() const {
    return !std::ranges::all_of(slices_[0], [&](const Slice& slice) { return all_[0].starts_sums(slice.box); });
  }

  void add_partial() {
    const Kernel& kernel = kernel_at(0);
    pieces_.resident.push_back(true);
    pieces_.graph.add({kernel.accumulator, kernel.parallel_extents(), pieces_.graph[op_at(0).outputs[0]].chiplet});
  }

  double time_ns() const {
    std::vector<Stint> stints;
    for (size_t at = 0; at < slices_.size(); ++at) {
      for (const Slice& slice : slices_[at])
        stints.push_back(slices_[at].size() == 1 ? wholes_[at] : all_[at].stint_of(slice));
    }
    return finish_ns(stints, target_);
  }

  // Makes the cut that promises most. If its times were guesses, it only finds them out.
  bool try_best_cut(double least_gain_ns) {
    double best_ns = time_ns();
    std::optional<std::pair<size_t, std::vector<Slice>>> best;
    for (const size_t end : ends_) {
      const std::vector<Slice> before = slices_[end];
      for (int64_t at = 0; at < std::ssize(before); ++at) {
        const size_t room = kMostInstalments + 1 - before.size();
        const bool is_outer = at == 0 || at + 1 == std::ssize(before);
        for (const std::vector<Slice>& parts :
             all_[end].cuts_of(before[at], is_outer ? room : std::min<size_t>(room, 2))) {
          slices_[end].insert(slices_[end].erase(slices_[end].begin() + at), parts.begin(), parts.end());
          if (const double tried_ns = time_ns() + real(std::ssize(parts) - 1) * least_gain_ns; tried_ns < best_ns) {
            best_ns = tried_ns;
            best = {end, slices_[end]};
          }
          slices_[end] = before;
        }
      }
    }
    if (!best) return false;
    bool has_guesses = false;
    for (Slice& slice : best->second) has_guesses |= all_[best->first].time(slice);
    if (!has_guesses) slices_[best->first] = std::move(best->second);
    return true;
  }

  std::vector<std::pair<Op, Piece>> in_place_of(size_t end) {
    const Kernel& kernel = kernel_at(end);
    Piece::Whole whole{kernel, piece_at(end).tiling->spread.share};
    for (size_t later = end + 2; later < run_.size() && weights_stay(); ++later) {
      for (size_t at = 0; at < kernel.core_inputs; ++at)
        whole.keeps_weights |= kernel.inputs[at].preloaded && reads_alike(end, later, at);
    }
    Piece piece = piece_at(end);
    piece.whole = std::make_shared<const Piece::Whole>(std::move(whole));
    std::vector<std::pair<Op, Piece>> parts;
    int64_t macs = op_at(end).macs;
    int64_t turns = element_count(kernel.extents);
    for (const Slice& slice : slices_[end]) {
      auto [op, tiling] = all_[end].take(slice);
      const Box& box = slice.box;
      op.macs = static_cast<int64_t>(static_cast<__int128>(macs) * volume(box) / turns);
      macs -= op.macs;
      turns -= volume(box);
      piece.begin = box.begin;
      piece.tiling = std::move(tiling);
      parts.emplace_back(std::move(op), piece);
    }
    return parts;
  }

  PieceGraph& pieces_;
  std::span<const size_t> run_;
  const Target& target_;
  std::vector<EndPiece> all_;
  std::vector<Stint> wholes_;
  std::vector<std::vector<Slice>> slices_;  // of each piece
  std::vector<size_t> ends_;
};

}  // namespace

void cut_into_instalments(PieceGraph& pieces, ComputeLibrary& library) {
  struct Chiplet {
    double engines_ns = 0;
    bool joins_next = false;
  };
  struct Run {
    std::vector<size_t> pieces;
    bool stays_whole = false;
  };
  std::map<int32_t, Chiplet> chiplets;
  std::map<int32_t, Run> runs;  // by group
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Piece& piece = pieces.pieces[index];
    if (!piece.tiling) continue;
    Chiplet& chiplet = chiplets[pieces.graph[pieces.graph.ops[index].outputs[0]].chiplet];
    chiplet.engines_ns += piece.tiling->spread.time_ns;
    const bool is_joined = std::exchange(chiplet.joins_next, piece.joins_next) || piece.joins_next;
    if (!piece.opens && !piece.closes) continue;
    runs[piece.group].pieces.push_back(index);
    runs[piece.group].stays_whole |= is_joined || piece.has_given_tiling;
  }
  Replacements replacements;
  for (const auto& [group, run] : runs) {
    if (run.stays_whole || run.pieces.size() > kMostPieces) continue;
    const Chiplet& chiplet = chiplets.at(pieces.graph[pieces.graph.ops[run.pieces.front()].outputs[0]].chiplet);
    EndsPlanner(pieces, run.pieces, library).plan(kWorthwhileCommand * chiplet.engines_ns, replacements);
  }
  if (replacements.empty()) return;
  std::vector<Op> ops = std::exchange(pieces.graph.ops, {});
  std::vector<Piece> wholes = std::exchange(pieces.pieces, {});
  for (size_t index = 0; index < ops.size(); ++index) {
    const auto found = replacements.find(index);
    if (found == replacements.end()) {
      pieces.graph.ops.push_back(std::move(ops[index]));
      pieces.pieces.push_back(std::move(wholes[index]));
      continue;
    }
    for (auto& [op, piece] : found->second) {
      pieces.graph.ops.push_back(std::move(op));
      pieces.pieces.push_back(std::move(piece));
    }
  }
}

}  // namespace tilecast
