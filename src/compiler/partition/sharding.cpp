#include "compiler/partition/sharding.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/reduction.h"
#include "graph/elements.h"

namespace tilecast {

Sharding spread_along(Shape extents, std::optional<int64_t> axis, int32_t chiplets) {
  if (!axis) return {extents};
  const int64_t whole = std::exchange(extents[*axis], ceil_div(extents[*axis], chiplets));
  const auto copies = static_cast<int32_t>(chiplets / ceil_div(whole, extents[*axis]));
  return {extents, copies};
}

bool has_spread_state(const OpGraph& graph) {
  return std::ranges::any_of(graph.tensors,
                             [](const DenseTensor& tensor) { return tensor.state && tensor.state->spread_axis; });
}

std::vector<Box> home_of(const DenseTensor& state, int32_t chiplets) {
  const Sharding sharding = spread_along(state.shape, state.state->spread_axis, chiplets);
  std::vector<Box> boxes;
  for (const Box& box : cover(state.shape, sharding.part)) boxes.insert(boxes.end(), sharding.copies, box);
  return boxes;
}

Constant part_of(const Constant& constant, const Box& box) {
  const Shape steps(box.begin.size(), 1);
  return with_view(constant, [&](const View& view) { return view.sliced(box.begin, steps, box.extents); });
}

// F16 lacks the range: a partial sum may be far larger than the result, which the body can still scale.
Format travelling_format(const Kernel& kernel, const Sharding& sharding, int64_t chiplets_per_device) {
  const Format result = kernel.output.format;
  const bool leaves_device = chiplets_per_device % partials_shape(kernel, sharding).front() != 0;
  const bool may_round = kernel.core == Core::Mac && kernel.accumulator == Format::F32 &&
                         (result == Format::Bf16 || result == Format::Dlf16);
  return leaves_device && may_round ? result : kernel.accumulator;
}

Shape partials_shape(const Kernel& kernel, const Sharding& sharding) {
  Shape shape = kernel.parallel_extents();
  int64_t parts = 1;
  for (int axis = kernel.parallel_axes; axis < kernel.rank(); ++axis) {
    parts *= ceil_div(kernel.extents[axis], sharding.part[axis]);
  }
  shape.insert(shape.begin(), parts);
  return shape;
}

std::vector<Shard> shards_of(const Op& op, const Sharding& sharding, const Partials& partials) {
  const Kernel& kernel = *op.kernel();
  const int64_t parts = partials_shape(kernel, sharding).front();
  Op whole = op;
  if (parts > 1) {
    whole = writing_partial(op, partials.tensor, access_of(partials.format, View::dense(kernel.parallel_extents())));
    whole.kernel()->body.back().format = partials.format;
  }
  std::vector<Shard> shards;
  int64_t number = 0;
  std::vector<Box> boxes = cover(kernel.extents, sharding.part);
  // Paged attention runs where its heads' pools live.
  if (kernel.paging) std::ranges::stable_sort(boxes, {}, [](const Box& box) { return box.begin[attention::kHeads]; });
  for (const Box& box : boxes) {
    Op part = restricted(whole, box);
    part.kernel()->output.offset += number++ % parts * element_count(kernel.parallel_extents());
    shards.push_back({static_cast<int32_t>(shards.size()), std::move(part)});
    for (int32_t copy = 1; copy < sharding.copies; ++copy) {
      shards.push_back({static_cast<int32_t>(shards.size()), shards.back().op});
      shards.back().op.macs = 0;
    }
  }
  return shards;
}

Op finishing_op(const Op& op, const Partials& partials) {
  Op finish = op;
  Kernel& kernel = *finish.kernel();
  const auto dropped = static_cast<int64_t>(kernel.core_inputs) - 1;
  kernel.inputs.erase(kernel.inputs.begin(), kernel.inputs.begin() + dropped);
  finish.inputs.erase(finish.inputs.begin(), finish.inputs.begin() + dropped);
  for (Step& step : kernel.body) {
    for (Term& term : step.sources) {
      if (term.kind == Term::Kind::Input) term.value -= dropped;
    }
  }
  kernel.core = Core::Reduce;
  kernel.core_inputs = 1;
  kernel.extents = kernel.parallel_extents();
  kernel.extents.push_back(partials.shape.front());
  kernel.inputs[0] = access_of(partials.format, View::dense(partials.shape),
                               AxisList{kernel.parallel_axes} + axes_between(0, kernel.parallel_axes));
  finish.inputs[0] = partials.tensor;
  finish.macs = 0;
  return finish;
}

std::pair<std::vector<Shard>, std::vector<Shard>> sliced_shards(const Op& op, const ShardingChoice& choice,
                                                                const Partials& partials) {
  const int columns = op.kernel()->parallel_axes - 1;
  const auto sliced = [&](Box box) {
    const int64_t begin = box.extents[columns] * choice.slice / choice.slices;
    box.extents[columns] = box.extents[columns] * (choice.slice + 1) / choice.slices - begin;
    box.begin[columns] += begin;
    return box;
  };
  std::vector<Shard> main = shards_of(op, choice.main, partials);
  for (Shard& shard : main) shard.op = restricted(shard.op, sliced(Box::whole(shard.op.kernel()->extents)));

  const Op finish = finishing_op(op, partials);
  const auto parts = static_cast<int32_t>(partials.shape.front());
  Shape part = finish.kernel()->extents;
  std::copy_n(choice.main.part.begin(), columns + 1, part.begin());
  std::vector<Shard> finishing;
  int32_t first = 0;
  for (const Box& box : cover(finish.kernel()->extents, part)) {
    const Op slice = restricted(finish, sliced(box));
    for (Shard& shard : shards_of(slice, {spread_along(slice.kernel()->extents, columns, parts).part})) {
      finishing.push_back({first + shard.chiplet, std::move(shard.op)});
    }
    first += parts;
  }
  return {std::move(main), std::move(finishing)};
}

Op device_summing_op(const Op& op, const Partials& partials, const Partials& sums) {
  const Shape& shape = partials.shape;
  const Format format = op.kernel()->accumulator;
  Kernel kernel{.extents = shape, .parallel_axes = static_cast<int>(shape.size()) - 1};
  kernel.extents.erase(kernel.extents.begin() + 1);
  kernel.output = access_of(sums.format, View::dense(kernel.extents));
  kernel.extents.push_back(shape[1]);
  kernel.core = Core::Reduce;
  kernel.core_inputs = 1;
  kernel.fold = op.kernel()->fold;
  kernel.accumulator = format;
  kernel.inputs = {
      access_of(format, View::dense(shape), AxisList{0, kernel.parallel_axes} + axes_between(1, kernel.parallel_axes))};
  kernel.body = {{Arithmetic::Convert, sums.format, {Term{}}}};
  return {std::move(kernel), {partials.tensor}, {sums.tensor}, op.layer};
}

std::pair<Shape, Shape> shapes_by_device(const Shape& partials, int64_t chiplets_per_device) {
  Shape sums = partials;
  sums.front() /= chiplets_per_device;
  Shape grouped = sums;
  grouped.insert(grouped.begin() + 1, chiplets_per_device);
  return {grouped, sums};
}

}  // namespace tilecast
