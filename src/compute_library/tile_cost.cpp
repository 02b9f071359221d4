#include "compute_library/tile_cost.h"

#include <algorithm>
#include <cstdlib>

#include "compute_library/flat_steps.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Scalar instructions, as counted in typical programs.
constexpr double kPrologueCycles = 90;
constexpr double kStageCycles = 30;
constexpr double kHiddenCycles = 60;  // of the first and last stages, behind the units' work

int64_t volume(const Shape& tile, int begin, int end) {
  return element_count(std::span(tile).subspan(begin, std::max(end - begin, 0)));
}

int innermost_axis(const Shape& tile, int end) {
  int axis = end - 1;
  while (axis >= 0 && tile[axis] == 1) --axis;
  return axis;
}

double tile_count(const Shape& share, const Shape& tile, int begin, int end) {
  double count = 1;
  for (int axis = begin; axis < end; ++axis) count *= real(ceil_div(share[axis], tile[axis]));
  return count;
}

MacShape mac_of(const std::vector<int64_t MacShape::*>& roles, const Shape& tile) {
  MacShape shape;
  for (size_t axis = 0; axis < roles.size(); ++axis) {
    if (roles[axis] != nullptr) shape.*roles[axis] *= tile[axis];
  }
  return shape;
}

double row_fold_ns(const Target& target, const Shape& tile, int end) {
  return cross_lane_ns(target, volume(tile, 0, end - 1), tile[end - 1]);
}

bool is_strided(const Access& access, const Shape& tile, int lanes) {
  if (lanes < 0 || !access.uses(lanes)) return false;
  const auto last =
      std::find_if(access.dims.rbegin(), access.dims.rend(), [&](const Dim& dim) { return dim.span(tile) > 1; });
  return last != access.dims.rend() && !(last->axis == lanes && last->step == 1) &&
         !(last->tap == lanes && last->dilation == 1);
}

}  // namespace

bool changes_between_tiles(const Access& access, const Shape& share, const Shape& tile) {
  const auto is_cut = [&](int axis) { return axis != kNoAxis && tile[axis] < share[axis]; };
  return std::ranges::any_of(access.dims, [&](const Dim& dim) { return is_cut(dim.axis) || is_cut(dim.tap); });
}

int lane_axis(const Kernel& kernel) {
  if (kernel.inputs.empty() || kernel.inputs[0].dims.empty()) return kNoAxis;
  const Dim& dim = kernel.inputs[0].dims.back();
  return dim.tap != kNoAxis && kernel.extents[dim.axis] == 1 ? dim.tap : dim.axis;
}

struct TileCostModel::Loads {
  double each_ns = 0;
  double once_ns = 0;
};

TileCostModel::TileCostModel(const Target& target, const Kernel& kernel)
    : target_(target), kernel_(kernel), temporaries_(assign_temporaries(kernel)), alignments_(kernel.rank(), 1) {
  const int parallel = kernel.parallel_axes;
  const auto align = [&](int axis, int64_t multiple) {
    if (axis >= 0) alignments_[axis] = multiple;
  };
  if (kernel.core == Core::Attention) {
    attention_ = outline_attention(kernel);
    // The scores are indexed by the rows and the keys.
    Access scores;
    for (int axis = 0; axis <= parallel; ++axis) {
      if (axis != parallel - 1) scores.dims.push_back({.axis = axis});
    }
    macs_ = {roles_of(kernel.inputs[0], kernel.inputs[1], parallel - 1, parallel + 1, parallel + 2),
             roles_of(scores, kernel.inputs[2], parallel + 1, parallel, parallel + 1)};
    align(parallel, std::max(target.engine.mac_columns, target.engine.mac_depth));
  } else if (kernel.core == Core::Mac) {
    macs_ = {roles_of(kernel.inputs[0], kernel.inputs[1], kNoAxis, parallel, kernel.rank())};
    const int inner = innermost_axis(kernel.extents, parallel);
    const bool holds_results = target.engine.dataflow == Dataflow::OutputStationary;
    align(innermost_axis(kernel.extents, holds_results ? inner : kernel.rank()), target.engine.mac_depth);
    if (inner >= 0) align(inner, macs_[0][inner] == &MacShape::columns ? target.engine.mac_columns : 1);
  } else {
    align(kernel.core == Core::Reduce ? lane_axis(kernel) : innermost_axis(kernel.extents, parallel),
          target.engine.vector_alignment);
  }
}

TileCostModel::Roles TileCostModel::roles_of(const Access& first, const Access& second, int skipped_axis,
                                             int depth_begin, int depth_end) const {
  Roles roles;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    roles.push_back(axis == skipped_axis                      ? nullptr
                    : axis >= depth_begin && axis < depth_end ? &MacShape::depth
                    : !second.uses(axis)                      ? &MacShape::rows
                    : !first.uses(axis)                       ? &MacShape::columns
                                                              : &MacShape::batch);
  }
  return roles;
}

double TileCostModel::port_ns(const Access& access, const Spread& spread, const Shape& tile) const {
  int64_t run = 1;
  for (auto dim = access.dims.rbegin(); dim != access.dims.rend() && dim->stride == run; ++dim) {
    run *= dim->span(tile);
    if (dim->span(tile) != dim->size) break;
  }
  const int64_t run_bytes = run * size_bytes(access.format);
  return real(burst_bytes(access.patch_bytes(tile) / run_bytes, run_bytes, target_.shared_memory.burst_bytes)) /
         port_bytes_per_ns(target_, spread.engines);
}

TileCostModel::Loads TileCostModel::loads(size_t begin, size_t end, const Spread& spread, const Shape& tile) const {
  Loads total;
  for (size_t index = begin; index < end; ++index) {
    const Access& access = kernel_.inputs[index];
    if (access.preloaded) continue;
    (changes_between_tiles(access, spread.share, tile) ? total.each_ns : total.once_ns) +=
        port_ns(access, spread, tile);
  }
  return total;
}

double TileCostModel::pass_ns(const Shape& tile, int end_axis, Arithmetic op, bool strided, bool wide) const {
  const int lanes = innermost_axis(tile, end_axis);
  return vector_ns(target_, volume(tile, 0, lanes), lanes < 0 ? 1 : tile[lanes], op, strided, wide);
}

double TileCostModel::body_ns(const Shape& tile) const {
  double total_ns = 0;
  for (const Step& step : kernel_.body) {
    const int end_axis = kernel_.parallel_axes - (step.per_row && !step.folds_rows ? 1 : 0);
    const bool strided = std::ranges::any_of(step.sources, [&](const Term& term) {
      return term.kind == Term::Kind::Input &&
             is_strided(kernel_.inputs[term.value], tile, innermost_axis(tile, end_axis));
    });
    const bool wide = is_wide(&step == &kernel_.body.back() ? kernel_.output.format : step.format) ||
                      std::ranges::any_of(step.sources, [&](const Term& term) {
                        return term.kind != Term::Kind::Immediate && is_wide(format_of(kernel_, term));
                      });
    if (const int outer = merged_axis(target_, kernel_, step, tile); outer != kNoAxis) {
      total_ns += vector_ns(target_, volume(tile, 0, outer), volume(tile, outer, end_axis), step.op, strided, wide);
      continue;
    }
    total_ns += pass_ns(tile, end_axis, step.op, strided, wide);
    if (step.folds_rows) total_ns += row_fold_ns(target_, tile, end_axis);
  }
  return total_ns;
}

double TileCostModel::core_ns(const Shape& tile) const {
  if (kernel_.core == Core::Reduce) {
    int lanes = lane_axis(kernel_);
    if (lanes == kNoAxis || tile[lanes] == 1) lanes = innermost_axis(tile, kernel_.rank());
    const int64_t row = lanes < 0 ? 1 : tile[lanes];
    const double folding_ns =
        lanes >= kernel_.parallel_axes ? cross_lane_ns(target_, element_count(tile) / row, row) : 0;
    return folding_ns + vector_ns(target_, element_count(tile) / row, row, kernel_.fold,
                                  is_strided(kernel_.inputs[0], tile, lanes), is_wide(kernel_.accumulator));
  }
  double total_ns = 0;
  for (const Roles& roles : macs_) {
    total_ns += mac_ns(target_, mac_of(roles, tile), mac_format(kernel_.inputs[0].format, kernel_.inputs[1].format));
  }
  return total_ns;
}

double TileCostModel::unpack_ns(const Shape& tile) const {
  if (!kernel_.unpacks()) return 0;
  const std::vector<Dim>& dims = kernel_.inputs[1].dims;
  const bool by_columns = !dims.empty() && dims.back().axis == kernel_.parallel_axes - 1 && tile[dims.back().axis] > 1;
  const int64_t row = by_columns ? tile[dims.back().axis] : tile.back();
  const int64_t rows = kernel_.inputs[1].patch_bytes(tile) / row;
  const Format scales = kernel_.inputs[2].format;
  const bool wide = is_wide(kernel_.inputs[0].format);
  const bool looks_up = is_looked_up(target_, kernel_.codes) || is_looked_up(target_, scales);
  const double scaling_ns = vector_ns(target_, rows, row, Arithmetic::Mul, false, wide || is_wide(scales), looks_up);
  const double shift_ns = kernel_.has_zero_points() ? vector_ns(target_, rows, row, Arithmetic::Sub, false, wide) : 0;
  return real(tile[kernel_.rank() - 2]) * (shift_ns + scaling_ns) + cycles_ns(target_, kStageCycles);
}

TileCost TileCostModel::contraction_cost(const Spread& spread, const Shape& tile) const {
  const double tiles = tile_count(spread.share, tile, 0, kernel_.parallel_axes);
  const double turns = tile_count(spread.share, tile, kernel_.parallel_axes, kernel_.rank());
  const Loads core_loads = loads(0, kernel_.core_inputs, spread, tile);
  const Loads body_loads = loads(kernel_.core_inputs, kernel_.inputs.size(), spread, tile);
  const double core = core_ns(tile);
  const double body = body_ns(tile);
  const double unpack = unpack_ns(tile);
  const double store = port_ns(kernel_.output, spread, tile);
  const double stage = cycles_ns(target_, kStageCycles);
  const double lag = target_.engine.port_latency_ns + stage;
  const double array_fill = kernel_.core == Core::Mac ? fill_ns(target_) : 0;
  const Format format =
      kernel_.core == Core::Mac ? mac_format(kernel_.inputs[0].format, kernel_.inputs[1].format) : Format::F32;
  const bool core_is_vector = kernel_.core == Core::Reduce || mac_unit(target_, format) == Unit::Vector;

  const auto round_ns = [&](double port, double vector) {
    const double units =
        core_is_vector ? core + unpack + vector : std::max(core, array_fill + unpack + vector + 2 * stage);
    return std::max({units, array_fill + port + lag, 4 * stage});
  };
  const double load = core_loads.each_ns;
  const double plain_round = round_ns(load, 0);
  const double steady = turns == 1   ? round_ns(load + body_loads.each_ns + store, body)
                        : turns == 2 ? round_ns(load + body_loads.each_ns + store, 0) + round_ns(load, body)
                                     : round_ns(load + body_loads.each_ns, 0) + round_ns(load, body) +
                                           round_ns(load + store, 0) + (turns - 3) * plain_round;
  const double fill = std::max(load + core_loads.once_ns, unpack) + lag;
  const double last_tile = (turns - 1) * plain_round + std::max(core, body_loads.each_ns + body_loads.once_ns);
  const double drain = array_fill + body + store + lag;

  const double port = load + core_loads.once_ns + body_loads.each_ns + body_loads.once_ns + store;
  const double busiest = std::max({port, core_is_vector ? core + body : core, unpack + body});
  return {fill + (tiles - 1) * steady + last_tile + drain,
          busiest + (port + core + unpack + body - busiest) / 4 + 3 * lag + array_fill};
}

TileCost TileCostModel::attention_cost(const Spread& spread, const Shape& tile) const {
  const int parallel = kernel_.parallel_axes;
  const double turns_per_tile = tile_count(spread.share, tile, parallel, kernel_.rank());
  const double turns = tile_count(spread.share, tile, 0, parallel) * turns_per_tile;
  const bool merges = turns_per_tile > 1 || kernel_.resumes || kernel_.suspends;
  double vector = fill_ns(target_);
  for (const auto& [op, axes, folds] : merges ? attention_.merging_turn : attention_.only_turn) {
    const Shape extents = permuted(tile, Shape(axes.begin(), axes.end()));
    vector += pass_ns(extents, static_cast<int>(extents.size()), op, false, true);
    if (folds) vector += row_fold_ns(target_, extents, static_cast<int>(extents.size()));
  }
  const Loads inputs = loads(0, kernel_.inputs.size(), spread, tile);
  const double port = inputs.each_ns + port_ns(kernel_.output, spread, tile) / turns_per_tile;
  const double tensor = core_ns(tile);
  const double stage = cycles_ns(target_, kStageCycles);

  const double all = port + inputs.once_ns + tensor + vector;
  const double busiest = std::max({port + 4 * stage, tensor, vector + stage, 8 * stage});
  // Filling and draining the six stages leaves the vector unit idle for part of two turns.
  const double time_ns = (turns - 1) * busiest + all + std::min(turns - 1, 2.0) * vector / 2 + 6 * stage;
  return {time_ns, busiest + (all - busiest) / 2 + 12 * stage};
}

double TileCostModel::excess(const Spread& spread, const Shape& tile) const {
  const int parallel = kernel_.parallel_axes;
  const int64_t elements = volume(tile, 0, parallel);
  const int64_t rows = volume(tile, 0, parallel - 1);
  const auto buffer = [](int64_t copies, int64_t count, Format format) {
    return copies * round_up(count * size_bytes(format), kTileAlignmentBytes);
  };
  int64_t workspace = 0;
  int64_t longest = 1;
  for (size_t index = 0; index < kernel_.operands(); ++index) {
    const Access& access = kernel_.operand(index);
    if (access.preloaded) continue;
    workspace +=
        buffer(changes_between_tiles(access, spread.share, tile) ? 2 : 1, access.patch_bytes(tile), Format::U8);
    for (const Dim& dim : access.dims) longest = std::max(longest, dim.span(tile));
  }
  if (kernel_.core == Core::Attention) {
    for (const auto& [format, axes, copies, spare] : attention_.buffers) {
      int64_t count = tile[axes.back()] + spare;
      for (const int axis : std::span(axes).first(axes.size() - 1)) count *= tile[axis];
      workspace += buffer(copies, count, format);
    }
  } else if (kernel_.core != Core::None) {
    workspace += buffer(2, elements, kernel_.accumulator);
    if (kernel_.unpacks()) {
      workspace += buffer(2, tile[kernel_.rank() - 2] * kernel_.inputs[1].patch_bytes(tile), kernel_.inputs[0].format);
    }
  }
  for (const Temporaries::Slot& slot : temporaries_.slots) {
    workspace += buffer(1, slot.per_row ? rows : elements, slot.format);
  }
  double excess = real(workspace) / real(workspace_limit_bytes(target_));
  for (const Roles& roles : macs_) {
    excess = std::max(excess, real(mac_of(roles, tile).macs()) / real(target_.engine.max_tile_macs));
  }
  for (int64_t extent : tile) longest = std::max(longest, extent);
  excess = std::max(excess, real(longest) / real(target_.engine.max_tile_extent));
  const auto spare_axes = std::ranges::count_if(tile, [](int64_t extent) { return extent > 1; }) - kMaxAxes;
  return spare_axes > 0 ? std::max(excess, 1.0) * real(1 + spare_axes) : excess;
}

double TileCostModel::reads_per_mac(const Shape& tile) const {
  if (macs_.empty()) return 0;
  const MacShape shape = mac_of(macs_.front(), tile);
  // Totals need no converting, so they count half.
  return 1 / real(shape.rows) + 1 / real(shape.columns) + 0.5 / real(std::max<int64_t>(shape.depth, 32));
}

TileCost TileCostModel::cost(const Spread& spread, const Shape& tile) const {
  TileCost cost = kernel_.core == Core::Attention ? attention_cost(spread, tile) : contraction_cost(spread, tile);
  // The last tile along an axis is often short.
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    const int64_t full = spread.share[axis] / tile[axis];
    const int64_t rest = spread.share[axis] % tile[axis];
    if (rest == 0) continue;
    const double part = real(round_up(rest, alignments_[axis])) / real(round_up(tile[axis], alignments_[axis]));
    cost.time_ns *= (real(full) + (1 + 3 * part) / 4) / real(full + 1);
  }
  const double fixed_ns = startup_ns(target_, CommandKind::Engines) + cycles_ns(target_, kPrologueCycles);
  return {cost.time_ns + fixed_ns - cycles_ns(target_, kHiddenCycles), cost.ideal_ns + fixed_ns, excess(spread, tile)};
}

}  // namespace tilecast
