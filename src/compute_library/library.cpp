#include "compute_library/library.h"

#include <algorithm>

#include "compute_library/flat_steps.h"
#include "compute_library/programs.h"
#include "compute_library/routed.h"
#include "compute_library/tile_cost.h"
#include "compute_library/tile_search.h"
#include "isa/script.h"
#include "support/error.h"

namespace tilecast {
namespace {

int64_t parameter_value(const ParameterSpec& spec, const Kernel& kernel, const Box& share) {
  if (spec.kind == ParameterSpec::Kind::Extent) return share.extents[spec.index];
  if (spec.kind == ParameterSpec::Kind::FirstSequence) return share.begin[attention::kSequences];
  if (spec.kind == ParameterSpec::Kind::Keys) return share.extents[attention::kKeys];
  const Access& access = kernel.operand(spec.operand);
  if (spec.kind == ParameterSpec::Kind::Address) {
    if (access.preloaded) return 0;
    int64_t offset = access.offset;
    for (const Dim& dim : access.dims) offset += dim.position(share.begin) * dim.stride;
    return offset * size_bytes(access.format);
  }
  const Dim& dim = access.dims[spec.index];
  if (spec.kind == ParameterSpec::Kind::Stride) return dim.stride * size_bytes(access.format);
  return (spec.kind == ParameterSpec::Kind::WindowEnd ? dim.size : 0) - dim.position(share.begin);
}

EngineWork::Launch launch_of(const Tiling& tiling, const Kernel& kernel, const Box& share, size_t engine) {
  EngineWork::Launch launch{.engine = static_cast<int32_t>(engine)};
  launch.parameters.reserve(tiling.parameters.size());
  for (const ParameterSpec& spec : tiling.parameters) launch.parameters.push_back(parameter_value(spec, kernel, share));
  return launch;
}

// The first engine has a full share. Its operands are not placed yet, so they are packed densely for the occasion.
double time_first_engine(const Target& target, const Tiling& tiling, const Kernel& whole) {
  const Box share = Box::whole(tiling.spread.share);
  Kernel kernel = whole;
  for (size_t index = 0; index < kernel.operands(); ++index) {
    Access& access = kernel.operand(index);
    access.offset = 0;
    int64_t stride = access.dims.empty() || std::abs(access.dims.back().stride) == 1 ? 1 : 2;
    for (auto dim = access.dims.rbegin(); dim != access.dims.rend(); ++dim) {
      dim->stride = stride;
      stride *= std::max<int64_t>(dim->size, 1);
    }
  }
  Target roomy = target;
  roomy.shared_memory.size_kib *= 4;
  Script script;
  write_script(roomy, tiling.program, launch_of(tiling, kernel, share, 0).parameters, script);
  return quiet_ns(target, script, tiling.spread.engines);
}

}  // namespace

int64_t engine_room_bytes(const Target& target) {
  return target.has_scratchpads() ? target.scratchpad_bytes() : target.shared_bytes() / 2;
}

int64_t tensor_room_bytes(const Target& target) {
  return target.shared_bytes() - (target.has_scratchpads() ? 0 : engine_room_bytes(target) * 3 / 4);
}

int64_t workspace_limit_bytes(const Target& target) {
  // Large scratchpads gain more from weights fetched ahead than from larger tiles.
  constexpr int64_t kAmpleBytes = int64_t{384} * 1024;
  const int64_t bytes = engine_room_bytes(target);
  return std::min(bytes * 3 / 8, std::max(kAmpleBytes, bytes / 8));
}

int64_t preload_limit_bytes(const Target& target) {
  return (engine_room_bytes(target) - workspace_limit_bytes(target)) * 3 / 8;
}

int64_t piece_limit_bytes(const Target& target, const Kernel& kernel) {
  return kernel.unpacks() ? preload_limit_bytes(target) * 2 / 3 : preload_limit_bytes(target);
}

int64_t keep_limit_bytes(const Target& target) {
  return (engine_room_bytes(target) - workspace_limit_bytes(target)) / 2;
}

TeamLibraries& ComputeLibrary::teams() {
  if (!teams_) teams_ = std::make_shared<TeamLibraries>(target_, overlap_units_);
  return *teams_;
}

const Spread& ComputeLibrary::spread(const Kernel& kernel) {
  const Kernel simple = coalesced(kernel);
  auto [entry, is_new] = spreads_.try_emplace(signature_of(simple, false));
  if (is_new)
    entry->second = simple.routing ? teams().spread(simple) : rank_spreads(TileCostModel(target_, simple)).front();
  return entry->second;
}

std::shared_ptr<const Tiling> ComputeLibrary::with_program(const Kernel& kernel, Tiling tiling) const {
  for (const Step& step : kernel.body) tiling.merged_axes.push_back(merged_axis(target_, kernel, step, tiling.tile));
  (kernel.core == Core::Attention ? write_attention : write_contraction)(kernel, overlap_units_, tiling);
  ensure(tiling.workspace_bytes <= workspace_limit_bytes(target_), "a program takes more workspace than was predicted");
  tiling.spread.time_ns = time_first_engine(target_, tiling, kernel);
  return std::make_shared<const Tiling>(std::move(tiling));
}

std::shared_ptr<const Tiling> ComputeLibrary::tiling(const Kernel& kernel) {
  std::shared_ptr<const Tiling>& known = tilings_[signature_of(kernel, false)];
  if (known) return known;
  if (kernel.routing) return known = std::make_shared<const Tiling>(teams().tiling(kernel, spread(kernel)));
  return known = with_program(kernel, choose_tiles(TileCostModel(target_, kernel)));
}

std::shared_ptr<const Tiling> ComputeLibrary::tiling(const Kernel& kernel, const Shape& share, const Shape& tile) {
  std::vector<int64_t> key = signature_of(kernel, false);
  for (const Shape* sizes : {&share, &tile}) key.insert(key.end(), sizes->begin(), sizes->end());
  std::shared_ptr<const Tiling>& known = tilings_[std::move(key)];
  if (known) return known;
  Spread spread{.share = share, .preloaded_bytes = preloaded_bytes(kernel, share)};
  for (int axis = 0; axis < kernel.rank(); ++axis) spread.engines *= ceil_div(kernel.extents[axis], share[axis]);
  if (spread.engines > target_.engines()) {
    fail(ErrorKind::Capacity, "shares of {} take {} engines, and a chiplet has {}", shape_text(share), spread.engines,
         target_.engines());
  }
  if (spread.preloaded_bytes > preload_limit_bytes(target_)) {
    fail(ErrorKind::Capacity, "a share of {} has {} of weights, and a scratchpad has {} for them", shape_text(share),
         bytes_text(spread.preloaded_bytes), bytes_text(preload_limit_bytes(target_)));
  }
  if (const double excess = TileCostModel(target_, kernel).cost(spread, tile).excess; excess > 1) {
    fail(ErrorKind::Capacity, "a tile of {} is {:.2f} times what the workspace and the instruction set allow",
         shape_text(tile), excess);
  }
  return known = with_program(kernel, {.spread = std::move(spread), .tile = tile});
}

bool ComputeLibrary::can_tile(const Kernel& kernel) const {
  return TileCostModel(target_, kernel).cost({.share = kernel.extents}, kernel.smallest_part()).excess <= 1;
}

std::vector<Box> cover(const Shape& extents, const Shape& part) {
  std::vector<Box> boxes;
  Box box = Box::whole(extents);
  for (size_t carry = 1; carry > 0;) {
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      box.extents[axis] = std::min(part[axis], extents[axis] - box.begin[axis]);
    }
    boxes.push_back(box);
    for (carry = extents.size(); carry > 0; --carry) {
      box.begin[carry - 1] += part[carry - 1];
      if (box.begin[carry - 1] < extents[carry - 1]) break;
      box.begin[carry - 1] = 0;
    }
  }
  return boxes;
}

Shape preloaded_strides(const Access& access, const Shape& share) {
  Shape spans;
  for (const Dim& dim : access.dims) spans.push_back(dim.span(share));
  Shape strides = dense_strides(spans);
  for (int64_t& stride : strides) stride *= size_bytes(access.format);
  return strides;
}

std::vector<EngineWork::Launch> launches_of(const Tiling& tiling, const Kernel& kernel) {
  std::vector<EngineWork::Launch> launches;
  for (const Box& share : cover(kernel.extents, tiling.spread.share)) {
    launches.push_back(launch_of(tiling, kernel, share, launches.size()));
  }
  return launches;
}

}  // namespace tilecast
