#include "compiler/tile/end_piece.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "compiler/ir/reduction.h"
#include "compute_library/tile_search.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kLongestLadder = 6;
constexpr auto kGrowths = std::to_array({1 / 7.0, 1 / 3.0, 1 / 1.7, 1.0, 1.3, 1.7, 3.0, 7.0});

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

}  // namespace

void EndPiece::try_axes(bool may_cut_sums) {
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
    if (extra_ns == kDoesNotFitNs) continue;
    axes_.push_back({axis, unit, std::max(extra_ns, startup_ns(library_.target(), CommandKind::Engines))});
  }
}

std::vector<std::vector<Slice>> EndPiece::cuts_of(const Slice& slice, size_t most_parts) {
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

Stint EndPiece::stint_of(const Slice& slice) const {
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

bool EndPiece::starts_sums(const Box& box) const {
  return std::all_of(box.begin.begin() + kernel_.parallel_axes, box.begin.end(), [](int64_t at) { return at == 0; });
}

bool EndPiece::time(Slice& slice) {
  const auto [entry, is_new] = made_.try_emplace(slice.box);
  if (is_new) entry->second = make(slice.box);
  slice.engines_ns = entry->second ? entry->second->tiling->spread.time_ns : kDoesNotFitNs;
  return is_new;
}

std::optional<Instalment> EndPiece::make(const Box& box) const {
  Op part = restricted(op_, box);
  const Access sums = restricted(partial_access(kernel_, kernel_.parallel_extents()), box);
  if (!ends_sums(box)) part = writing_partial(std::move(part), partial_, sums);
  if (!starts_sums(box)) part = resuming_from(std::move(part), partial_, sums);
  Kernel& kernel = *part.kernel();
  kernel = coalesced(std::move(kernel));
  if (kernel.extents != box.extents || kernel.inputs.size() > kMaxKernelInputs || kernel.body.size() > kMaxKernelSteps)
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

double EndPiece::least_ns(const Box& box) const {
  constexpr double kIdealError = 0.85;
  Spread spread = tiling_.spread;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    spread.share[axis] = ceil_div(box.extents[axis], ceil_div(kernel_.extents[axis], spread.share[axis]));
  }
  return kIdealError * model_.value().cost(spread, spread.share).ideal_ns;
}

bool EndPiece::ends_sums(const Box& box) const {
  for (int axis = kernel_.parallel_axes; axis < kernel_.rank(); ++axis) {
    if (box.begin[axis] + box.extents[axis] < kernel_.extents[axis]) return false;
  }
  return true;
}

bool EndPiece::leaves_gaps(int axis) const {
  Shape thinnest = kernel_.extents;
  thinnest[axis] = 1;
  return std::ranges::any_of(kernel_.inputs, [&](const Access& input) {
    return std::ranges::any_of(input.dims, [&](const Dim& dim) {
      return dim.tap == axis || (dim.axis == axis && (dim.step < 1 || dim.step > dim.span(thinnest)));
    });
  });
}

bool EndPiece::lies_alike(const Access& all, const Access& part, const Shape& share) const {
  const auto role = [](const Dim& dim) { return std::array<int64_t, 3>{dim.axis, dim.tap, dim.stride}; };
  if (!std::ranges::equal(all.dims, part.dims, {}, role, role)) return false;
  if (!all.preloaded) return true;
  const Shape& whole_share = tiling_.spread.share;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    if (all.uses(axis) && share[axis] != whole_share[axis] && whole_share[axis] < kernel_.extents[axis]) return false;
  }
  return !all.padded(kernel_.extents) && preloaded_strides(all, whole_share) == preloaded_strides(part, share);
}

}  // namespace tilecast
