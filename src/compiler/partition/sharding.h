// The ways to share one op among the chiplets of all devices, and the search that picks one for each op.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compute_library/library.h"

namespace tilecast {

// The op's axes are cut into boxes of size `part`. Each box runs on `copies` neighbouring chiplets.
struct Sharding {
  Shape part;
  int32_t copies = 1;
};

// If `main` cuts a reduction axis, its shards give partial sums, and a second op, sharded as `finish`, adds them up.
// Paged attention with a `finish` shares out the context among its copies, whose carries are then merged.
struct ShardingChoice {
  Sharding main;
  std::optional<Sharding> finish;
  // If given, each device first adds up its own chiplets' partial sums, so that fewer cross the slow links.
  std::optional<Sharding> within_devices;
  // Only one of so many slices of each shard's columns is done. The chiplets that make a slice also finish it.
  int32_t slice = 0;
  int32_t slices = 1;
  // The op only copies a box, and the transfer that would bring the chiplets its input puts that in place instead.
  bool by_transfer = false;
};

struct Shard {
  int32_t chiplet = 0;
  Op op;
};

// Along one axis, if any, and in copies where that axis is too short for all the chiplets.
Sharding spread_along(Shape extents, std::optional<int64_t> axis, int32_t chiplets);
// If so, the graph needs every device.
bool has_spread_state(const OpGraph& graph);
// The box of a state that each chiplet holds, for as many chiplets as hold one.
std::vector<Box> home_of(const DenseTensor& state, int32_t chiplets);

Constant part_of(const Constant& constant, const Box& box);

// A tensor of partial sums.
struct Partials {
  TensorId tensor{};
  Format format = Format::F32;
  Shape shape;
};

// The format of the partial sums that the finishing op reads. Between devices they are as narrow as the result.
Format travelling_format(const Kernel& kernel, const Sharding& sharding, int64_t chiplets_per_device);
// Partial sums go to `partials`, laid out as partials_shape says.
std::vector<Shard> shards_of(const Op& op, const Sharding& sharding, const Partials& partials = {});
Shape partials_shape(const Kernel& kernel, const Sharding& sharding);
// Folds `partials` along its first axis, then runs the op's body.
Op finishing_op(const Op& op, const Partials& partials);
// The shards of the op, and of its finishing op, for the choice's slice.
std::pair<std::vector<Shard>, std::vector<Shard>> sliced_shards(const Op& op, const ShardingChoice& choice,
                                                                const Partials& partials);
// Folds `partials` [devices, chiplets, rest...] into `sums` [devices, rest...].
Op device_summing_op(const Op& op, const Partials& partials, const Partials& sums);
// The shapes of those two, given the usual one: [all chiplets, rest...].
std::pair<Shape, Shape> shapes_by_device(const Shape& partials, int64_t chiplets_per_device);

struct ShardingContext {
  int32_t devices = 1;
  bool spare_dram = false;  // spread the weights as thinly as they can be, whatever that costs in time
  // How the graphs so far have spread each constant, as a box per chiplet. Later ones keep to that, to share them.
  std::map<ConstantKey, std::set<std::vector<Box>>> weights;
  std::map<ConstantKey, std::set<std::vector<Box>>> tables;  // the same for what gathers read
};

// The numbers of chiplets that a graph may run on, from all of them downwards.
std::vector<int32_t> chiplet_counts(const OpGraph& graph, const Target& target, int32_t devices);

// One choice for each op. Adds the graph's weights to the context.
std::vector<ShardingChoice> choose_shardings(const OpGraph& graph, ComputeLibrary& library, ShardingContext& context);

}  // namespace tilecast
