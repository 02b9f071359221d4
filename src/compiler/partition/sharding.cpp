#include "compiler/partition/sharding.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/reduction.h"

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

Shape partials_shape(const Kernel& kernel, const Sharding& sharding) {
  Shape shape = kernel.parallel_extents();
  int64_t parts = 1;
  for (int axis = kernel.parallel_axes; axis < kernel.rank(); ++axis) {
    parts *= ceil_div(kernel.extents[axis], sharding.part[axis]);
  }
  shape.insert(shape.begin(), parts);
  return shape;
}

std::vector<Shard> shards_of(const Op& op, const Sharding& sharding, TensorId partials) {
  const Kernel& kernel = *op.kernel();
  const int64_t parts = partials_shape(kernel, sharding).front();
  Op whole = op;
  if (parts > 1) whole = writing_partial(op, partials, partial_access(kernel, kernel.parallel_extents()));
  std::vector<Shard> shards;
  int64_t number = 0;
  for (const Box& box : cover(kernel.extents, sharding.part)) {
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

Op finishing_op(const Op& op, TensorId partials, const Shape& shape) {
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
  kernel.extents.push_back(shape.front());
  kernel.inputs[0] = access_of(kernel.accumulator, View::dense(shape),
                               AxisList{kernel.parallel_axes} + axes_between(0, kernel.parallel_axes));
  finish.inputs[0] = partials;
  finish.macs = 0;
  return finish;
}

Op device_summing_op(const Op& op, TensorId partials, const Shape& shape, TensorId sums) {
  const Format format = op.kernel()->accumulator;
  Kernel kernel{.extents = shape, .parallel_axes = static_cast<int>(shape.size()) - 1};
  kernel.extents.erase(kernel.extents.begin() + 1);
  kernel.output = access_of(format, View::dense(kernel.extents));
  kernel.extents.push_back(shape[1]);
  kernel.core = Core::Reduce;
  kernel.core_inputs = 1;
  kernel.fold = op.kernel()->fold;
  kernel.accumulator = format;
  kernel.inputs = {
      access_of(format, View::dense(shape), AxisList{0, kernel.parallel_axes} + axes_between(1, kernel.parallel_axes))};
  kernel.body = {{Arithmetic::Convert, format, {Term{}}}};
  return {std::move(kernel), {partials}, {sums}, op.layer};
}

std::pair<Shape, Shape> shapes_by_device(const Shape& partials, int64_t chiplets_per_device) {
  Shape sums = partials;
  sums.front() /= chiplets_per_device;
  Shape grouped = sums;
  grouped.insert(grouped.begin() + 1, chiplets_per_device);
  return {grouped, sums};
}

}  // namespace tilecast
