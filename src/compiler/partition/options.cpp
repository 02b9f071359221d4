#include "compiler/partition/options.h"

#include <algorithm>
#include <set>

#include "compiler/ir/box_copy.h"
#include "compiler/partition/paged_attention.h"
#include "compiler/partition/sorted_rows.h"
#include "compiler/partition/split_context.h"
#include "compute_library/programs.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Leaves room for a format: no graph has 2^28 distributions.
uint64_t pair_key(DistributionId first, DistributionId second) {
  return static_cast<uint64_t>(static_cast<int64_t>(first) + 1) << 28 | static_cast<uint64_t>(second);
}

Box empty_box(size_t rank) { return {Shape(rank, 0), Shape(rank, 0)}; }

// The elements of `box` that lie in any of `held`, whose boxes are equal or disjoint.
int64_t held_volume(const Box& box, std::span<const Box> held) {
  int64_t total = 0;
  for (const Box& own : std::set<Box>(held.begin(), held.end())) total += volume(intersection(box, own));
  return std::min(total, volume(box));
}

// The copies share out an axis, as far as that divides among them.
Sharding shared_along(Sharding sharding, int axis) {
  const int64_t extent = sharding.part[axis];
  int32_t parts = sharding.copies;
  while (sharding.copies % parts != 0 || ceil_div(extent, ceil_div(extent, parts)) != parts) --parts;
  sharding.part[axis] = ceil_div(extent, parts);
  sharding.copies /= parts;
  return sharding;
}

}  // namespace

ShardCost cost_of_shard(const OpGraph& graph, const Op& shard, ComputeLibrary& library) {
  const Kernel& kernel = *shard.kernel();
  const Target& target = library.target();
  ShardCost cost;
  int64_t weight_bytes = 0;
  for (size_t input = 0; input < kernel.inputs.size(); ++input) {
    const bool is_table = kernel.core == Core::Gather && input == 0;
    if (!kernel.inputs[input].preloaded && !(is_table && graph[shard.inputs[input]].constant)) continue;
    cost.stored_bytes += kernel.inputs[input].patch_bytes(kernel.extents);
    const int64_t bytes = (is_table ? kernel.output : kernel.inputs[input]).patch_bytes(kernel.extents);
    const Dim* experts = kernel.expert_dim(input);
    weight_bytes += experts != nullptr ? bytes / experts->size * kernel.most_groups() : bytes;
  }
  cost.engine_ns = !kernel.runs_on_engines() ? gather_program_ns(target, kernel.inputs[1].dims[0].size) +
                                                   link_ns(target, LinkKind::Dram, real(weight_bytes))
                                             : library.spread(kernel.paging ? over_new_keys(kernel) : kernel).time_ns;
  if (weight_bytes == 0) return cost;
  cost.fetch_ns = transfer_ns(target, CommandKind::NeuralDma, LinkKind::Dram, real(weight_bytes));
  return cost;
}

double prefetch_lead_ns(const Target& target) {
  return link_ns(target, LinkKind::Dram, real(target.scratchpad_bytes() * target.engines()) / 2);
}

ShardingOptions::ShardingOptions(const OpGraph& graph, ComputeLibrary& library, int32_t chiplets)
    : graph_(graph),
      library_(library),
      target_(library.target()),
      chiplets_(chiplets),
      width_(std::min(chiplets, static_cast<int32_t>(target_.chiplets))),
      devices_(chiplets / width_) {}

DistributionId ShardingOptions::intern(Distribution distribution) {
  const auto [entry, is_new] =
      numbers_.try_emplace(std::move(distribution), static_cast<DistributionId>(distributions_.size()));
  if (is_new) distributions_.push_back(&entry->first);
  return entry->second;
}

DistributionId ShardingOptions::home(const DenseTensor& state) {
  Distribution boxes = home_of(state, chiplets_);
  boxes.resize(chiplets_, empty_box(state.shape.size()));
  return intern(std::move(boxes));
}

std::vector<Sharding> ShardingOptions::shardings(const Kernel& kernel, bool few) const {
  std::set<std::pair<Shape, int32_t>> found = {{kernel.extents, 1}, {kernel.extents, chiplets_}};
  const auto cut = [](Shape part, int axis, int64_t parts) {
    part[axis] = ceil_div(part[axis], parts);
    return part;
  };
  std::vector<int> axes;
  for (int axis = 0; axis < kernel.parallel_axes; ++axis) {
    if (kernel.can_cut(axis) && kernel.extents[axis] > 1) axes.push_back(axis);
  }
  if (!few && (kernel.core == Core::Mac || kernel.core == Core::Reduce) && kernel.rank() > kernel.parallel_axes) {
    auto reduction = std::span(kernel.extents).subspan(kernel.parallel_axes);
    // Packed weights are shared out by whole groups.
    if (kernel.unpacks()) reduction = reduction.first(reduction.size() - 2);
    axes.push_back(kernel.parallel_axes + static_cast<int>(std::ranges::max_element(reduction) - reduction.begin()));
  }
  for (size_t at = 0; at < axes.size(); ++at) {
    const int axis = axes[at];
    found.emplace(cut(kernel.extents, axis, chiplets_), 1);
    for (const int64_t parts : {int64_t{2}, int64_t{devices_}, int64_t{width_}, kernel.extents[axis]}) {
      if (parts == 1 || parts >= chiplets_ || chiplets_ % parts != 0) continue;
      const Shape part = cut(kernel.extents, axis, parts);
      const auto rest = static_cast<int32_t>(chiplets_ / parts);
      if (axis < kernel.parallel_axes) found.emplace(part, rest);
      if (parts == width_) found.emplace(part, 1);
      for (size_t next = at + 1; next < axes.size(); ++next) found.emplace(cut(part, axes[next], rest), 1);
    }
  }
  // Copies would read an expert more than once.
  if (kernel.routing && kernel.core == Core::Mac) std::erase_if(found, [](const auto& way) { return way.second > 1; });
  std::vector<Sharding> result;
  // Coarser first, so that a tie leaves an op unsharded.
  for (auto entry = found.rbegin(); entry != found.rend(); ++entry) result.push_back({entry->first, entry->second});
  std::ranges::stable_sort(result, {}, &Sharding::copies);
  return result;
}

std::vector<Shape> ShardingOptions::operand_shapes(const Op& op) const {
  std::vector<Shape> shapes;
  for (size_t index = 0; index < op.operands(); ++index) shapes.push_back(graph_[op.operand(index)].shape);
  return shapes;
}

DistributionId ShardingOptions::distribution(const std::vector<Shard>& shards, size_t operand, const Shape& shape) {
  Distribution boxes(chiplets_, empty_box(shape.size()));
  for (const Shard& shard : shards) boxes[shard.chiplet] = footprint(shard.op.kernel()->operand(operand), shape);
  return intern(std::move(boxes));
}

// `shapes` has the shape of each of the op's operands, and for the output that of what its shards write.
ShardingOption ShardingOptions::measure(const Op& op, const Sharding& sharding, const std::vector<Shape>& shapes,
                                        Format partials) {
  const std::vector<Shard> shards = shards_of(op, sharding, {.format = partials});
  const Kernel& first = *shards.front().op.kernel();
  ShardingOption option{.choice = {sharding}, .gives = distribution(shards, first.inputs.size(), shapes.back())};
  for (size_t input = 0; input < first.inputs.size(); ++input)
    option.needs.push_back(distribution(shards, input, shapes[input]));
  const ShardCost cost = cost_of_shard(graph_, shards.front().op, library_);
  option.engine_ns = cost.engine_ns;
  option.fetch_ns = cost.fetch_ns;
  option.stored_bytes = cost.stored_bytes;
  return option;
}

// It runs where its pools live. Chiplets that hold the same heads share out the queries, the sequences or the context.
// Each option is charged for the pooled keys only what they cost it more than they do the best.
void ShardingOptions::add_paged(const Op& op, std::vector<ShardingOption>& options) {
  const Kernel& kernel = *op.kernel();
  const std::vector<Shape> shapes = operand_shapes(op);
  const Sharding by_heads = spread_along(kernel.extents, attention::kHeads, chiplets_);
  const Sharding by_groups = shared_along(by_heads, attention::kGroup);
  options.push_back(measure(op, by_groups, shapes));
  if (by_heads.copies == 1) return;

  const Sharding by_sequences = shared_along(by_heads, attention::kSequences);
  if (by_sequences.copies < by_heads.copies) {
    options.push_back(measure(op, shared_along(by_sequences, attention::kGroup), shapes));
  }
  ShardingOption split = measure(op, by_heads, shapes);
  const Partials carries{op.outputs[0], Format::F32, carries_shape(kernel, by_heads.copies)};
  const auto merging = merging_shards(op, by_groups, carries, op.outputs[0]);
  split.choice.finish = by_groups;
  split.gives = options.front().gives;
  split.exchange = fetch(distribution(context_shards(op, by_heads, carries), op.inputs.size(), carries.shape),
                         distribution(merging.front(), 0, carries.shape), carries.format)
                       .cost;
  for (const std::vector<Shard>& shards : merging) split.engine_ns += library_.spread(*shards[0].op.kernel()).time_ns;
  options.push_back(std::move(split));

  std::vector<double> pooled_ns;
  for (const ShardingOption& option : options) {
    const Sharding& main = option.choice.main;
    pooled_ns.push_back(typical_pooled_ns(graph_, restricted(op, Box::whole(main.part)),
                                          option.choice.finish ? main.copies : 1, library_));
  }
  for (size_t at = 0; at < options.size(); ++at) options[at].engine_ns += pooled_ns[at] - std::ranges::min(pooled_ns);
}

void ShardingOptions::add_reduced(const Op& op, const Sharding& sharding, std::vector<ShardingOption>& options) {
  const Kernel& kernel = *op.kernel();
  const Shape partials = partials_shape(kernel, sharding);
  std::vector<Shape> shapes = operand_shapes(op);
  shapes.back() = partials;
  const int64_t width = width_;
  const Format travels = travelling_format(kernel, sharding, target_.chiplets);
  add_finished(op, measure(op, sharding, shapes, travels), {op.outputs[0], travels, partials}, options);

  const auto longest = std::max_element(partials.begin() + 1, partials.end());
  if (devices_ == 1 || width == 1 || partials.front() != chiplets_ || longest == partials.end() ||
      *longest % width != 0)
    return;
  const auto [grouped, sums] = shapes_by_device(partials, width);
  shapes.back() = grouped;
  ShardingOption main = measure(op, sharding, shapes, kernel.accumulator);
  const Partials by_device{op.outputs[0], travels, sums};
  const Op summing = device_summing_op(op, {op.outputs[0], kernel.accumulator, grouped}, by_device);
  Sharding within{summing.kernel()->extents};
  within.part.front() = 1;
  within.part[longest - partials.begin()] /= width;
  const ShardingOption local = measure(summing, within, {grouped, sums});
  main.choice.within_devices = within;
  main.engine_ns += local.engine_ns;
  main.exchange = fetch(main.gives, local.needs.front(), kernel.accumulator).cost;
  main.gives = local.gives;
  add_finished(op, main, by_device, options);
}

// Adds each way to sum up what `main` gives.
void ShardingOptions::add_finished(const Op& op, const ShardingOption& main, const Partials& partials,
                                   std::vector<ShardingOption>& options) {
  const Kernel& kernel = *op.kernel();
  std::vector<Shape> finish_shapes = operand_shapes(op);
  finish_shapes.erase(finish_shapes.begin(), finish_shapes.begin() + static_cast<int64_t>(kernel.core_inputs) - 1);
  finish_shapes.front() = partials.shape;
  const Op finish = finishing_op(op, partials);
  for (const Sharding& second : shardings(*finish.kernel(), true)) {
    ShardingOption option = measure(finish, second, finish_shapes);
    option.choice = {main.choice.main, second, main.choice.within_devices};
    option.exchange = main.exchange;
    option.exchange += fetch(main.gives, option.needs.front(), partials.format).cost;
    option.engine_ns += main.engine_ns;
    option.fetch_ns += main.fetch_ns;
    option.stored_bytes += main.stored_bytes;
    option.needs.erase(option.needs.begin());
    option.needs.insert(option.needs.begin(), main.needs.begin(),
                        main.needs.begin() + static_cast<int64_t>(kernel.core_inputs));
    options.push_back(std::move(option));
  }
}

// Its exchange is the least that it costs, with nothing to fetch from other chiplets.
ShardingOption ShardingOptions::by_transfer(const Op& op) {
  const Kernel& kernel = *op.kernel();
  ShardingOption option = measure(op, {kernel.extents, chiplets_}, operand_shapes(op));
  option.choice.by_transfer = true;
  option.engine_ns = 0;
  option.exchange.time_ns = exchange_ns(target_, LinkKind::Die, 0) +
                            link_ns(target_, LinkKind::SharedMemory, real(kernel.output.patch_bytes(kernel.extents)));
  return option;
}

const std::vector<ShardingOption>& ShardingOptions::of(const Op& op) {
  const Kernel& kernel = *op.kernel();
  const std::vector<Shape> shapes = operand_shapes(op);
  std::vector<int64_t> key = signature_of(kernel, true);
  for (size_t index = 0; index < shapes.size(); ++index) {
    key.insert(key.end(), shapes[index].begin(), shapes[index].end());
    key.push_back(graph_[op.operand(index)].constant ? -1 : -2);
  }
  // A scatter runs wherever its table lives.
  std::vector<Sharding> fixed;
  if (kernel.core == Core::Scatter) {
    fixed = {spread_along(kernel.extents, graph_[op.outputs[0]].state->spread_axis, chiplets_)};
    key.insert(key.end(), fixed[0].part.begin(), fixed[0].part.end());
    key.push_back(fixed[0].copies);
  }
  if (devices_ > 1 && makes_sorted_rows(graph_, op)) {
    fixed = {{kernel.extents, chiplets_}};
    key.push_back(chiplets_);
  }
  const bool may_transfer = devices_ == 1 && chiplets_ > 1 && copied_box(graph_, op, 0) && copied_box(graph_, op, 1) &&
                            !graph_[op.inputs[0]].constant;
  key.push_back(may_transfer ? 1 : 0);
  auto [entry, is_new] = options_.try_emplace(std::move(key));
  if (is_new && kernel.paging) add_paged(op, entry->second);
  if (!is_new || kernel.paging) return entry->second;
  for (const Sharding& sharding : fixed.empty() ? shardings(kernel, false) : fixed) {
    if (partials_shape(kernel, sharding).front() > 1) {
      add_reduced(op, sharding, entry->second);
    } else {
      entry->second.push_back(measure(op, sharding, shapes));
    }
  }
  if (may_transfer) entry->second.push_back(by_transfer(op));
  return entry->second;
}

// What no chiplet of a device holds crosses to that device once, and then spreads over its die links.
ExchangeCost ShardingOptions::price(const Distribution* held, const Distribution& needed, Format format) const {
  const auto width = static_cast<size_t>(width_);
  int64_t most_far = 0;
  int64_t all_far = 0;
  int64_t most_near = 0;
  int64_t all_near = 0;
  int64_t most_relayed = 0;  // by one chiplet, of what came from the host
  for (size_t first = 0; first < needed.size(); first += width) {
    Box wanted = needed[first];
    int64_t near = 0;
    int64_t entrances = 0;
    for (size_t chiplet = first; chiplet < first + width; ++chiplet) {
      const int64_t before = chiplet == first ? 0 : volume(wanted);
      wanted = hull(wanted, needed[chiplet]);
      entrances += volume(wanted) > before ? 1 : 0;
      const int64_t own = held != nullptr ? volume(intersection(needed[chiplet], (*held)[chiplet])) : 0;
      most_near = std::max(most_near, volume(needed[chiplet]) - own);
      near += volume(needed[chiplet]) - own;
    }
    all_near += near;
    const int64_t far =
        volume(wanted) - (held != nullptr ? held_volume(wanted, std::span(*held).subspan(first, width)) : 0);
    most_far = std::max(most_far, std::min(far, all_near));
    all_far += far;
    if (entrances > 0) most_relayed = std::max(most_relayed, (near - far) / entrances);
  }
  const double bytes = real(size_bytes(format));
  if (held == nullptr) {
    const int64_t crossing = std::max(most_far, all_far * target_.host_link.devices / devices_);
    return {link_ns(target_, LinkKind::Host, real(crossing) * bytes) +
            (most_relayed > 0 ? exchange_ns(target_, LinkKind::Die, real(most_relayed) * bytes) : 0)};
  }
  if (all_near == 0) return {};
  const int64_t holders = std::ranges::count_if(*held, [](const Box& box) { return volume(box) > 0; });
  const double near_ns =
      width > 1 ? exchange_ns(target_, LinkKind::Die, real(std::max(most_near, all_near / holders)) * bytes) : 0;
  // A distribution can leave out boxes that its chiplets hold, but on one device those are never far.
  if (most_far == 0 || devices_ == 1) return {near_ns};
  const double busiest = real(std::max(most_far, all_far / ceil_div(holders, int64_t{width_}))) * bytes;
  return {near_ns + exchange_ns(target_, LinkKind::Device, busiest), link_ns(target_, LinkKind::Device, busiest)};
}

ShardingOptions::Fetch ShardingOptions::fetch(DistributionId held, DistributionId needed, Format format) {
  if (held == needed) return {{}, held};
  auto [entry, is_new] = fetches_.try_emplace(pair_key(held, needed) * kFormatCount + static_cast<uint64_t>(format));
  if (is_new) {
    // An op that reads only padding has brought nothing from the host.
    const auto is_empty = [](const Box& box) { return volume(box) == 0; };
    const bool is_on_host = held == DistributionId::OnHost || std::ranges::all_of((*this)[held], is_empty);
    entry->second = {price(is_on_host ? nullptr : &(*this)[held], (*this)[needed], format), joined(held, needed)};
  }
  return entry->second;
}

bool ShardingOptions::is_replicated(DistributionId id) const {
  return id != DistributionId::OnHost && std::ranges::count((*this)[id], (*this)[id].front()) == chiplets_;
}

// While every chiplet makes every part, it is taken to hold those between them too, which have yet to be written.
DistributionId ShardingOptions::written(DistributionId held, DistributionId added) {
  if (!is_replicated(held)) return joined(held, added);
  const Box before = (*this)[held].front();
  const Distribution& parts = (*this)[added];
  if (is_replicated(added)) return intern(Distribution(chiplets_, hull(before, parts.front())));
  return std::ranges::any_of(parts, [&](const Box& part) { return overlap(part, before); }) ? added
                                                                                            : joined(added, held);
}

DistributionId ShardingOptions::joined(DistributionId held, DistributionId added) {
  if (held == added || held == DistributionId::OnHost) return added;
  if (const auto known = joins_.find(pair_key(held, added)); known != joins_.end()) return known->second;
  Distribution boxes = (*this)[held];
  for (size_t chiplet = 0; chiplet < boxes.size(); ++chiplet) {
    const Box& more = (*this)[added][chiplet];
    const Box both = hull(boxes[chiplet], more);
    if (volume(both) <= volume(boxes[chiplet]) + volume(more) - volume(intersection(boxes[chiplet], more))) {
      boxes[chiplet] = both;
    }
  }
  return joins_[pair_key(held, added)] = intern(std::move(boxes));
}

}  // namespace tilecast
