#include "compiler/split/product_cuts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "compiler/ir/reduction.h"
#include "compute_library/tile_search.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kCutsTimed = 8;
// The quick formula is too hopeful, but seldom by more for one cut than this times another.
constexpr double kQuickError = 1.5;
constexpr double kWorthwhileCombination = 0.99;

// With about a quarter more pieces.
int64_t next_size(int64_t extent, int64_t size, int64_t alignment) {
  if (size <= alignment) return size;
  for (int64_t parts = ceil_div(extent, size);;) {
    parts += std::max<int64_t>(parts / 4, 1);
    if (const int64_t next = round_up(ceil_div(extent, parts), alignment); next < size) return next;
  }
}

void copy_axes(const Shape& from, const AxisList& axes, Shape& to) {
  for (const int axis : axes) to[axis] = from[axis];
}

int64_t volume(const Shape& part, const AxisList& axes) {
  int64_t volume = 1;
  for (const int axis : axes) volume *= part[axis];
  return volume;
}

}  // namespace

bool ProductCuts::suits(const Kernel& kernel) {
  return kernel.core == Core::Mac && !kernel.routing && !kernel.inputs[0].preloaded;
}

ProductCuts::ProductCuts(const Kernel& kernel, const CutCost& cost, ComputeLibrary& library)
    : kernel_(kernel),
      cost_(cost),
      library_(library),
      target_(library.target()),
      model_(target_, kernel),
      depth_(axes_between(kernel.parallel_axes, kernel.rank())) {
  for (int axis = 0; axis < kernel.parallel_axes; ++axis) {
    (kernel.inputs[1].uses(axis) ? columns_ : rows_).push_back(axis);
  }
}

// Ever smaller parts. Each step cuts the axis that adds least to the halos of the first input, or else the outermost.
ProductCuts::Ladder ProductCuts::ladder(const AxisList& axes, bool is_outer_first) const {
  const auto read_bytes = [&](const Shape& part) {
    return real(kernel_.inputs[0].patch_bytes(part)) / real(volume(part, axes));
  };
  Ladder parts = {kernel_.extents};
  while (true) {
    Shape best;
    double least = kDoesNotFitNs;
    for (const int axis : axes) {
      Shape part = parts.back();
      if (kernel_.can_cut(axis)) part[axis] = next_size(kernel_.extents[axis], part[axis], model_.alignment(axis));
      if (part == parts.back()) continue;
      const double shrinkage = std::log(real(parts.back()[axis]) / real(part[axis]));
      const double growth = is_outer_first ? 0 : std::log(read_bytes(part) / read_bytes(parts.back())) / shrinkage;
      // Long rows suit transfers and programs, so an inner axis must be much better.
      if (growth >= least / 2 - 1e-9) continue;
      least = growth;
      best = std::move(part);
    }
    if (best.empty()) return parts;
    parts.push_back(std::move(best));
  }
}

// With the best division of the engines between rows and columns. Infinite if the weights fit in none.
double ProductCuts::quick_piece_ns(const Shape& part, int64_t weights_limit_bytes) const {
  MacShape whole;
  whole.rows = volume(part, rows_);
  whole.depth = volume(part, depth_);
  for (const int axis : columns_) (kernel_.inputs[0].uses(axis) ? whole.batch : whole.columns) *= part[axis];
  const auto weight_bytes = real(preloaded_bytes(kernel_, part));
  const auto first_bytes = real(kernel_.inputs[0].patch_bytes(part));
  const double second_bytes = kernel_.inputs[1].preloaded ? 0 : real(kernel_.inputs[1].patch_bytes(part));
  const auto result_bytes = real(std::max(2 * cost_.partial_bytes(part), kernel_.output.patch_bytes(part)));
  const int64_t engines = target_.engines();
  const int64_t alignment = target_.engine.mac_columns;
  double best_ns = kDoesNotFitNs;
  for (int64_t down = engines; down > 0; down = engines / (engines / down + 1)) {
    const int64_t across = engines / down;
    MacShape share = whole;
    share.rows = ceil_div(whole.rows, down);
    share.batch = ceil_div(whole.batch, across);
    share.columns = ceil_div(whole.columns, std::max<int64_t>(across / whole.batch, 1));
    const double of_batch = real(share.batch) / real(whole.batch);
    const double of_columns = real(share.columns) / real(whole.columns) * of_batch;
    if (weight_bytes * of_columns > real(weights_limit_bytes)) continue;
    const double of_rows = real(share.rows) / real(whole.rows);
    const double port_ns =
        ((first_bytes * of_batch + result_bytes * of_columns) * of_rows + second_bytes * of_columns) /
        port_bytes_per_ns(target_, engines);
    share.columns = std::min(round_up(share.columns, alignment), whole.columns);
    const double core_ns = mac_ns(target_, share, mac_format(kernel_.inputs[0].format, kernel_.inputs[1].format));
    best_ns = std::min(best_ns, std::max(core_ns, port_ns) + std::min(core_ns, port_ns) / 8);
  }
  return startup_ns(target_, CommandKind::Engines) + 4 * target_.engine.port_latency_ns + best_ns;
}

// The last piece along an axis is often short, but starts as slowly as the others.
double ProductCuts::all_pieces_ns(const Shape& part, double piece_ns) const {
  double whole_pieces = 1;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    const int64_t alignment = model_.alignment(axis);
    const int64_t full = kernel_.extents[axis] / part[axis];
    const double rest =
        real(round_up(kernel_.extents[axis] % part[axis], alignment)) / real(round_up(part[axis], alignment));
    // It seldom keeps as many engines busy.
    whole_pieces *= real(full) + (rest > 0 ? (1 + 7 * rest) / 8 : 0);
  }
  const double startup = startup_ns(target_, CommandKind::Engines);
  return whole_pieces * (piece_ns - startup) + cost_.pieces(part) * (startup + target_.sync.local_ns);
}

bool ProductCuts::is_cramped() const {
  const Spread& spread = library_.spread(kernel_);
  if (wasted_dram_ns(target_, coalesced(kernel_), spread.share) > 0.03 * spread.time_ns) return true;
  return quick_piece_ns(kernel_.extents, std::numeric_limits<int64_t>::max()) <
         0.97 * quick_piece_ns(kernel_.extents, piece_limit_bytes(target_, kernel_));
}

Trial ProductCuts::with_best_rows(Shape part, const Ladder& rows, double bound_ns) const {
  const auto fitting = std::ranges::partition_point(rows, [&](const Shape& row_part) {
    copy_axes(row_part, rows_, part);
    return cost_.shared_excess(part) > 1;
  });
  Trial best;
  int misses = 0;
  for (auto row_part = fitting; row_part != rows.end() && misses < 2; ++row_part) {
    copy_axes(*row_part, rows_, part);
    if (cost_.pieces(part) * startup_ns(target_, CommandKind::Engines) > bound_ns) break;
    const double piece_ns = quick_piece_ns(part, piece_limit_bytes(target_, kernel_));
    Trial tried = piece_ns == kDoesNotFitNs ? Trial{} : cost_.with_transfers(part, all_pieces_ns(part, piece_ns));
    misses = tried.time_ns < best.time_ns ? 0 : misses + 1;
    if (misses == 0) best = std::move(tried);
  }
  return best;
}

// By the program of a piece in the middle of a sum, or at its end if it has no middle.
Trial ProductCuts::timed(const Shape& part) const {
  Op piece{restricted(kernel_, Box::whole(part)), TensorList(kernel_.inputs.size()), {TensorId{}}};
  if (cost_.cuts_sums(part)) {
    const Access partial = partial_access(kernel_, piece.kernel()->parallel_extents());
    if (2 * volume(part, depth_) < volume(kernel_.extents, depth_)) piece = writing_partial(piece, {}, partial);
    piece = resuming_from(std::move(piece), {}, partial);
  }
  const Kernel simple = coalesced(std::move(*piece.kernel()));
  const int64_t limit_bytes = piece_limit_bytes(target_, kernel_);
  if (library_.spread(restricted(kernel_, Box::whole(part))).preloaded_bytes > limit_bytes) return {};
  if (!library_.can_tile(simple)) return {};
  const Spread& spread = library_.tiling(simple)->spread;
  return cost_.with_transfers(part, all_pieces_ns(part, spread.time_ns), wasted_dram_ns(target_, simple, spread.share));
}

Cut ProductCuts::improve(const Trial& known) const {
  if (known.excess > 1) return known.cut;
  Trial best = timed(known.cut.part);
  best.cut = known.cut;
  best.time_ns *= kWorthwhileCombination;

  const Ladder rows = ladder(rows_, false);
  Ladder depths = ladder(depth_, false);
  for (Shape& part : ladder(depth_, true)) {
    if (std::ranges::find(depths, part) == depths.end()) depths.push_back(std::move(part));
  }
  std::vector<Trial> ranked;
  for (Shape part : ladder(columns_, true)) {
    for (const Shape& depth : depths) {
      copy_axes(depth, depth_, part);
      Trial tried = with_best_rows(part, rows, best.time_ns);
      if (tried.time_ns < best.time_ns) ranked.push_back(std::move(tried));
    }
  }
  std::ranges::stable_sort(ranked, {}, &Trial::time_ns);
  ranked.resize(std::min(ranked.size(), kCutsTimed));
  for (const Trial& hopeful : ranked) {
    if (hopeful.time_ns >= std::min(best.time_ns, kQuickError * ranked.front().time_ns)) break;
    if (Trial tried = timed(hopeful.cut.part); tried.time_ns < best.time_ns) best = std::move(tried);
  }
  return best.cut;
}

}  // namespace tilecast
