#include "compiler/tile/instalments.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "compiler/ir/reduction.h"
#include "compute_library/tile_search.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr size_t kMostInstalments = 10;
constexpr int kMostTries = 64;
// The ends of an op in more pieces than these are too small a part of it.
constexpr size_t kMostPieces = 256;
// What one more command must gain, as a share of the chiplet's work.
constexpr double kWorthwhileCommand = 0.002;
constexpr size_t kLongestLadder = 6;
constexpr auto kGrowths = std::to_array({1 / 7.0, 1 / 3.0, 1 / 1.7, 1.0, 1.3, 1.7, 3.0, 7.0});

// One engine command, and how long DRAM needs for each of its transfers.
struct Stint {
  double weights_ns = 0;
  double fetch_ns = 0;
  double engines_ns = 0;
  double store_ns = 0;
};

// The two queues of fetches share DRAM's rate equally, but neither gets more than one command ahead of the other.
double finish_ns(std::span<const Stint> stints, const Target& target) {
  const double startup = startup_ns(target, CommandKind::TaskDma);
  const double signal = signal_ns(target, {CommandKind::TaskDma}, {CommandKind::Engines});
  std::array<double, 2> moved_ns{};
  std::array<double, 2> started_ns{};
  double engines_ns = 0;
  double stored_ns = 0;
  const auto wait_for = [&](size_t queue, double own_ns, double others_ns) {
    if (own_ns == 0) return;
    moved_ns.at(queue) += own_ns;
    started_ns.at(queue) += startup;
    const double arrival_ns = started_ns.at(queue) + moved_ns.at(queue) + std::min(moved_ns.at(queue), others_ns);
    engines_ns = std::max(engines_ns, arrival_ns + signal);
  };
  Stint begun = stints.front();
  double stores_ns = 0;
  for (size_t at = 0; at < stints.size(); ++at) {
    const Stint& stint = stints[at];
    if (at + 1 < stints.size()) {
      begun.weights_ns += stints[at + 1].weights_ns;
      begun.fetch_ns += stints[at + 1].fetch_ns;
    }
    wait_for(0, stint.weights_ns, begun.fetch_ns);
    wait_for(1, stint.fetch_ns, begun.weights_ns);
    engines_ns += stint.engines_ns;
    stores_ns += stint.store_ns;
    if (stint.store_ns > 0) stored_ns = std::max(stored_ns, engines_ns) + startup + stint.store_ns;
  }
  return std::max({engines_ns, stored_ns, begun.weights_ns + begun.fetch_ns + stores_ns});
}

struct Slice {
  Box box;
  double engines_ns = 0;
};

std::vector<Slice> parts_of(Box box, int axis, const Shape& sizes) {
  std::vector<Slice> parts;
  for (const int64_t size : sizes) {
    box.extents[axis] = size;
    parts.push_back({box});
    box.begin[axis] += size;
  }
  return parts;
}

// Sizes that add up to the extent, and grow or shrink at a steady rate.
std::set<Shape> ladders(int64_t extent, int64_t unit, size_t most_parts) {
  std::set<Shape> found;
  for (size_t count = 2; count <= std::min(most_parts, kLongestLadder); ++count) {
    for (const double growth : kGrowths) {
      double left = 0;
      for (size_t at = 0; at < count; ++at) left += std::pow(growth, at);
      Shape sizes;
      int64_t rest = extent;
      for (double weight = 1; sizes.size() + 1 < count; left -= std::exchange(weight, weight * growth)) {
        rest -= sizes.emplace_back(std::llround(real(rest) * weight / left / real(unit)) * unit);
      }
      sizes.push_back(rest);
      if (std::ranges::min(sizes) > 1) found.insert(std::move(sizes));
    }
  }
  return found;
}

// All the depth in one turn hides the vector work on partial sums, and even sides keep the array full. The search for
// tiles can stop short of that. Nothing if no such tile fits.
std::optional<Shape> squarest_tile(const TileCostModel& model, const Spread& spread) {
  if (model.kernel().core != Core::Mac) return std::nullopt;
  const int parallel = model.kernel().parallel_axes;
  Shape tile = spread.share;
  while (model.cost(spread, tile).excess > 1) {
    const auto axis = static_cast<int>(std::max_element(tile.begin(), tile.begin() + parallel) - tile.begin());
    const int64_t half = round_up(ceil_div(tile[axis], 2), model.alignment(axis));
    if (half >= tile[axis] || !model.kernel().can_cut(axis)) return std::nullopt;
    tile[axis] = half;
  }
  return tile;
}

struct Instalment {
  Op op;
  std::shared_ptr<const Tiling> tiling;
};

// A piece at one end of a chiplet's work.
class EndPiece {
 public:
  // `moves` says for each operand whether the piece waits for its transfer.
  EndPiece(const Op& op, const Tiling& tiling, std::vector<bool> moves, TensorId partial, ComputeLibrary& library)
      : op_(op),
        kernel_(*op.kernel()),
        tiling_(tiling),
        moves_(std::move(moves)),
        partial_(partial),
        library_(library) {}

  Slice whole() const { return {Box::whole(kernel_.extents), tiling_.spread.time_ns}; }

  // Finds the axes along which it can be cut, and what one more command costs along each.
  void try_axes(bool may_cut_sums) {
    const TileCostModel& model = model_.emplace(library_.target(), kernel_);
    const int end = may_cut_sums && kernel_.core == Core::Mac ? kernel_.rank() : kernel_.parallel_axes;
    for (int axis = 0; axis < end; ++axis) {
      const int64_t parts = ceil_div(kernel_.extents[axis], tiling_.spread.share[axis]);
      const int64_t unit = model.alignment(axis) * parts;
      const int64_t size = kernel_.extents[axis] / 2 / unit * unit;
      if (size == 0 || !kernel_.can_cut(axis) || leaves_gaps(axis)) continue;
      double extra_ns = -whole().engines_ns;
      for (Slice& half : parts_of(whole().box, axis, {size, kernel_.extents[axis] - size})) {
        time(half);
        extra_ns += half.engines_ns;
      }
      if (extra_ns == kNever) continue;
      axes_.push_back({axis, unit, std::max(extra_ns, startup_ns(library_.target(), CommandKind::Engines))});
    }
  }

  // The ways to cut a slice along one axis. Times that are not known yet are guessed.
  std::vector<std::vector<Slice>> cuts_of(const Slice& slice, size_t most_parts) {
    std::vector<std::vector<Slice>> cuts;
    for (const auto& [axis, unit, extra_ns] : axes_) {
      const int64_t extent = slice.box.extents[axis];
      for (const Shape& sizes : ladders(extent, unit, most_parts)) {
        for (Slice& part : cuts.emplace_back(parts_of(slice.box, axis, sizes))) {
          part.engines_ns = extra_ns + (slice.engines_ns - extra_ns) * real(part.box.extents[axis]) / real(extent);
          part.engines_ns = std::max(part.engines_ns, least_ns(part.box));
          if (made_.contains(part.box)) time(part);
        }
      }
    }
    return cuts;
  }

  Stint stint_of(const Slice& slice) const {
    Stint stint{.engines_ns = slice.engines_ns};
    for (size_t at = 0; at < kernel_.operands(); ++at) {
      const Access& access = kernel_.operand(at);
      bool is_due = at < kernel_.core_inputs || ends_sums(slice.box);
      for (int axis = 0; axis < (at < kernel_.core_inputs ? kernel_.rank() : kernel_.parallel_axes); ++axis) {
        is_due &= access.uses(axis) || slice.box.begin[axis] == 0;
      }
      if (!moves_[at] || !is_due) continue;
      (access.preloaded             ? stint.weights_ns
       : at < kernel_.inputs.size() ? stint.fetch_ns
                                    : stint.store_ns) +=
          link_ns(library_.target(), LinkKind::Dram, real(access.patch_bytes(slice.box.extents)));
    }
    return stint;
  }

  bool starts_sums(const Box& box) const {
    return std::all_of(box.begin.begin() + kernel_.parallel_axes, box.begin.end(), [](int64_t at) { return at == 0; });
  }

  // Writes the slice's program, and replaces the guess at its time. Returns whether that was still to do.
  bool time(Slice& slice) {
    const auto [entry, is_new] = made_.try_emplace(slice.box);
    if (is_new) entry->second = make(slice.box);
    slice.engines_ns = entry->second ? entry->second->tiling->spread.time_ns : kNever;
    return is_new;
  }

  // Of a slice that was timed.
  Instalment take(const Slice& slice) { return std::move(made_.at(slice.box).value()); }

 private:
  struct Axis {
    int axis = 0;
    int64_t unit = 1;
    double extra_ns = 0;
  };

  // Nothing if it could not read the whole piece's copies.
  std::optional<Instalment> make(const Box& box) const {
    Op part = restricted(op_, box);
    const Access sums = restricted(partial_access(kernel_, kernel_.parallel_extents()), box);
    if (!ends_sums(box)) part = writing_partial(std::move(part), partial_, sums);
    if (!starts_sums(box)) part = resuming_from(std::move(part), partial_, sums);
    Kernel& kernel = *part.kernel();
    kernel = coalesced(std::move(kernel));
    if (kernel.extents != box.extents || kernel.inputs.size() > kMaxKernelInputs ||
        kernel.body.size() > kMaxKernelSteps)
      return std::nullopt;
    Shape share = tiling_.spread.share;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      if (box.extents[axis] == kernel_.extents[axis]) continue;
      const int64_t parts = ceil_div(kernel_.extents[axis], share[axis]);
      share[axis] = ceil_div(box.extents[axis], parts);
      if (ceil_div(box.extents[axis], share[axis]) != parts) return std::nullopt;
    }
    for (size_t at = 0; at < kernel.core_inputs; ++at) {
      if (!lies_alike(kernel_.inputs[at], kernel.inputs[at], share)) return std::nullopt;
    }
    const TileCostModel model(library_.target(), kernel);
    const std::optional<Shape> tile = choose_tile(model, share);
    if (!tile) return std::nullopt;
    std::shared_ptr<const Tiling> tiling = library_.tiling(kernel, share, *tile);
    if (const std::optional<Shape> square = squarest_tile(model, tiling->spread)) {
      std::shared_ptr<const Tiling> other = library_.tiling(kernel, share, *square);
      if (other->spread.time_ns < tiling->spread.time_ns) tiling = std::move(other);
    }
    return Instalment{std::move(part), std::move(tiling)};
  }

  // A thin slice may leave most of the array idle.
  double least_ns(const Box& box) const {
    constexpr double kIdealError = 0.85;
    Spread spread = tiling_.spread;
    for (int axis = 0; axis < kernel_.rank(); ++axis) {
      spread.share[axis] = ceil_div(box.extents[axis], ceil_div(kernel_.extents[axis], spread.share[axis]));
    }
    return kIdealError * model_.value().cost(spread, spread.share).ideal_ns;
  }

  bool ends_sums(const Box& box) const {
    for (int axis = kernel_.parallel_axes; axis < kernel_.rank(); ++axis) {
      if (box.begin[axis] + box.extents[axis] < kernel_.extents[axis]) return false;
    }
    return true;
  }

  // The instalments together must fill each copy, since the next piece may read it.
  bool leaves_gaps(int axis) const {
    Shape thinnest = kernel_.extents;
    thinnest[axis] = 1;
    return std::ranges::any_of(kernel_.inputs, [&](const Access& input) {
      return std::ranges::any_of(input.dims, [&](const Dim& dim) {
        return dim.tap == axis || (dim.axis == axis && (dim.step < 1 || dim.step > dim.span(thinnest)));
      });
    });
  }

  // A program takes the strides of its weights from its share, and all engines find theirs at one offset.
  bool lies_alike(const Access& all, const Access& part, const Shape& share) const {
    const auto role = [](const Dim& dim) { return std::array<int64_t, 3>{dim.axis, dim.tap, dim.stride}; };
    if (!std::ranges::equal(all.dims, part.dims, {}, role, role)) return false;
    if (!all.preloaded) return true;
    const Shape& whole_share = tiling_.spread.share;
    for (int axis = 0; axis < kernel_.rank(); ++axis) {
      if (all.uses(axis) && share[axis] != whole_share[axis] && whole_share[axis] < kernel_.extents[axis]) return false;
    }
    return !all.padded(kernel_.extents) && preloaded_strides(all, whole_share) == preloaded_strides(part, share);
  }

  const Op& op_;
  const Kernel& kernel_;
  const Tiling& tiling_;
  std::vector<bool> moves_;
  TensorId partial_;  // for its sums, if they are cut
  ComputeLibrary& library_;
  std::optional<TileCostModel> model_;
  std::vector<Axis> axes_;
  std::map<Box, std::optional<Instalment>> made_;
};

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
    bool has_joins = false;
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
    runs[piece.group].has_joins |= is_joined;
  }
  Replacements replacements;
  for (const auto& [group, run] : runs) {
    if (run.has_joins || run.pieces.size() > kMostPieces) continue;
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
