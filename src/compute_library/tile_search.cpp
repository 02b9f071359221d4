#include "compute_library/tile_search.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "isa/cost.h"
#include "support/error.h"

namespace tilecast {
namespace {

constexpr size_t kSpreadsTried = 4;
// Of two tiles about as fast, the squarer reads its operands less often, which is most of what simulating it costs.
constexpr double kOperandReadPrice = 2;
// Among large tiles, whose times differ little, the price is double.
constexpr double kReadsOfLargeTile = 0.04;
// An op would rather take this much longer than fill the room for kept weights by itself.
constexpr double kKeptWeightsPrice = 2;
// A smaller tile must gain this much, since it also makes the program slower to simulate.
constexpr double kWorthwhileGain = 0.995;
// Likewise for a trade between axes, which is sought only for tiles that are not near their share's ideal time.
constexpr double kWorthwhileTrade = 0.98;
constexpr double kNearIdeal = 1.15;

int64_t aligned_part(int64_t extent, int64_t parts, int64_t alignment) {
  const int64_t size = ceil_div(extent, parts);
  return size * 2 > alignment ? std::min(round_up(size, alignment), extent) : size;
}

// Weights that every engine holds take the room of weights that could be fetched ahead.
double score(const TileCostModel& model, const Spread& spread) {
  const auto bytes = static_cast<double>(spread.preloaded_bytes);
  const double kept_share =
      model.kernel().keeps_weights ? bytes / static_cast<double>(keep_limit_bytes(model.target())) : 0;
  return spread.time_ns * (1 + kKeptWeightsPrice * kept_share) + link_ns(model.target(), LinkKind::Scratchpad, bytes) +
         wasted_dram_ns(model.target(), model.kernel(), spread.share);
}

int64_t preload_overflow(const Target& target, const Spread& spread) {
  return std::max<int64_t>(spread.preloaded_bytes - preload_limit_bytes(target), 0);
}

// Of the narrowest weights.
int64_t burst_elements(const TileCostModel& model) {
  int64_t elements = 1;
  for (const Access& input : model.kernel().inputs) {
    if (input.preloaded) elements = std::max(elements, model.target().dram.burst_bytes / size_bytes(input.format));
  }
  return elements;
}

void add_spreads(const TileCostModel& model, int axis, Spread spread, std::vector<Spread>& found) {
  const Kernel& kernel = model.kernel();
  if (axis == kernel.parallel_axes) {
    found.push_back(std::move(spread));
    return;
  }
  const int64_t extent = kernel.extents[axis];
  const int64_t used = spread.engines;
  const int64_t most = kernel.can_cut(axis) ? std::min(extent, model.target().engines() / used) : 1;
  Shape sizes;
  for (int64_t parts = 1; parts <= most; ++parts) {
    // Only the finest cut that leaves the same number of engines for the other axes is of interest.
    const int64_t left = model.target().engines() / used;
    if (parts > 1 && parts < most && left / parts == left / (parts + 1)) continue;
    sizes.push_back(aligned_part(extent, parts, model.alignment(axis)));
    sizes.push_back(ceil_div(extent, parts));
    if (axis + 1 == kernel.parallel_axes) sizes.push_back(aligned_part(extent, parts, burst_elements(model)));
  }
  std::ranges::sort(sizes, std::greater<>());
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  for (int64_t size : sizes) {
    spread.share[axis] = size;
    spread.engines = used * ceil_div(extent, size);
    add_spreads(model, axis + 1, spread, found);
  }
}

TileCost priced(const TileCostModel& model, const Spread& spread, const Shape& tile) {
  TileCost cost = model.cost(spread, tile);
  const double reads = model.reads_per_mac(tile);
  cost.time_ns *= 1 + kOperandReadPrice * (std::min(reads, 0.25) + std::min(reads, kReadsOfLargeTile));
  return cost;
}

// Shrinks the tile one axis at a time, but for `kept_axis`: first until it fits, then while that saves time.
std::pair<Shape, TileCost> descend(const TileCostModel& model, const Spread& spread, Shape tile,
                                   int kept_axis = kNoAxis) {
  const auto merit = [](const TileCost& cost) { return cost.time_ns * std::max(cost.excess, 1.0); };
  TileCost cost = priced(model, spread, tile);
  while (true) {
    double best = cost.excess > 1 ? std::numeric_limits<double>::infinity() : merit(cost) * kWorthwhileGain;
    std::pair<int, int64_t> move{kNoAxis, 0};
    TileCost moved;
    for (int axis = 0; axis < model.kernel().rank(); ++axis) {
      if (axis == kept_axis || !model.kernel().can_cut(axis)) continue;
      const int64_t size = tile[axis];
      for (int64_t finer : finer_sizes(spread.share[axis], size, model.alignment(axis))) {
        tile[axis] = finer;
        const TileCost tried = priced(model, spread, tile);
        if (merit(tried) >= best) continue;
        best = merit(tried);
        move = {axis, finer};
        moved = tried;
      }
      tile[axis] = size;
    }
    if (move.first == kNoAxis) return {tile, cost};
    tile[move.first] = move.second;
    cost = moved;
  }
}

Shape largest_tile(const Kernel& kernel, Shape share) {
  if (kernel.paging) share[attention::kSequences] = 1;
  return share;
}

// A descent can starve one axis to spare another. So each in turn is given more, at the others' cost.
std::pair<Shape, TileCost> best_tile(const TileCostModel& model, const Spread& spread) {
  const Shape largest = largest_tile(model.kernel(), spread.share);
  auto best = descend(model, spread, largest);
  for (bool has_gained = best.second.excess <= 1; std::exchange(has_gained, false);) {
    if (best.second.time_ns < kNearIdeal * priced(model, spread, largest).ideal_ns) break;
    for (int axis = 0; axis < model.kernel().rank(); ++axis) {
      for (const int64_t factor : {2, 8}) {
        if (best.first[axis] * factor >= 4 * largest[axis] || best.first[axis] == largest[axis]) continue;
        Shape tile = best.first;
        tile[axis] = aligned_part(largest[axis], ceil_div(largest[axis], tile[axis] * factor), model.alignment(axis));
        auto tried = descend(model, spread, std::move(tile), axis);
        if (tried.second.excess > 1 || tried.second.time_ns >= best.second.time_ns * kWorthwhileTrade) continue;
        best = std::move(tried);
        has_gained = true;
      }
    }
  }
  return best;
}

}  // namespace

Shape finer_sizes(int64_t extent, int64_t size, int64_t alignment) {
  Shape sizes;
  const int64_t parts = ceil_div(extent, size);
  for (int64_t more : {parts + ceil_div(parts, 3), parts * 2, parts * 3}) {
    const int64_t finer = aligned_part(extent, more, alignment);
    if (finer < size && (sizes.empty() || finer < sizes.back())) sizes.push_back(finer);
  }
  if (sizes.empty() && size > 1) sizes.push_back(ceil_div(size, 2));
  return sizes;
}

int64_t preloaded_bytes(const Kernel& kernel, const Shape& share) {
  int64_t bytes = 0;
  for (const Access& input : kernel.inputs) bytes += input.preloaded ? input.patch_bytes(share) : 0;
  return bytes;
}

double wasted_dram_ns(const Target& target, const Kernel& kernel, const Shape& share) {
  double wasted_bytes = 0;
  for (const Access& input : kernel.inputs) {
    if (!input.preloaded) continue;
    // A row of the weights goes to the engines in so many equal runs, and a shorter one.
    int64_t run = 1;
    int64_t row = 1;
    for (auto dim = input.dims.rbegin(); dim != input.dims.rend() && dim->stride == run && run == row; ++dim) {
      row = run * std::max(dim->size, dim->span(share));
      run *= dim->span(share);
    }
    const int64_t bytes = size_bytes(input.format);
    const int64_t burst = target.dram.burst_bytes;
    const double moved =
        real(burst_bytes(row / run, run * bytes, burst) + burst_bytes(1, row % run * bytes, burst)) / real(row * bytes);
    wasted_bytes += (moved - 1) * real(input.patch_bytes(kernel.extents));
  }
  return link_ns(target, LinkKind::Dram, wasted_bytes);
}

std::vector<Spread> rank_spreads(const TileCostModel& model) {
  const Target& target = model.target();
  std::vector<Spread> spreads;
  add_spreads(model, 0, {.share = model.kernel().extents}, spreads);
  const int64_t most_engines = std::ranges::max(spreads, {}, &Spread::engines).engines;
  // Few engines can be the best only if they already take all of shared memory's rate.
  std::erase_if(spreads, [&](const Spread& spread) {
    return spread.engines * 4 <= most_engines &&
           port_bytes_per_ns(target, spread.engines) >= target.engine.port_gb_per_s;
  });
  std::vector<std::tuple<int64_t, double, size_t>> ranks;
  for (Spread& spread : spreads) {
    spread.preloaded_bytes = preloaded_bytes(model.kernel(), spread.share);
    spread.time_ns = model.cost(spread, spread.share).ideal_ns;
    ranks.emplace_back(preload_overflow(target, spread), score(model, spread), ranks.size());
  }
  std::ranges::sort(ranks);
  std::vector<Spread> best;
  for (const auto& [overflow, ignored, at] : ranks) {
    if (best.size() == kSpreadsTried || overflow > std::get<0>(ranks.front())) break;
    best.push_back(std::move(spreads[at]));
  }
  return best;
}

std::optional<Shape> choose_tile(const TileCostModel& model, const Shape& share) {
  const Kernel& kernel = model.kernel();
  Spread spread{.share = share, .preloaded_bytes = preloaded_bytes(kernel, share)};
  if (preload_overflow(model.target(), spread) > 0) return std::nullopt;
  for (int axis = 0; axis < kernel.rank(); ++axis) spread.engines *= ceil_div(kernel.extents[axis], share[axis]);
  auto [tile, cost] = best_tile(model, spread);
  return cost.excess > 1 ? std::nullopt : std::optional(std::move(tile));
}

Tiling choose_tiles(const TileCostModel& model) {
  Tiling best;
  bool is_found = false;
  for (Spread& spread : rank_spreads(model)) {
    auto [tile, cost] = best_tile(model, spread);
    spread.time_ns = cost.time_ns;
    if (cost.excess > 1 || (is_found && score(model, spread) >= score(model, best.spread))) continue;
    best = {.spread = std::move(spread), .tile = std::move(tile)};
    is_found = true;
  }
  ensure(is_found, "no tile of a kernel over {} fits the workspace", shape_text(model.kernel().extents));
  return best;
}

}  // namespace tilecast
