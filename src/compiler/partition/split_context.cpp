#include "compiler/partition/split_context.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/reduction.h"

namespace tilecast {
namespace {

using namespace attention;

// The axes before kValueWidth are rows, as in the attention. Then come these two.
constexpr int kColumns = kValueWidth;
constexpr int kParts = kColumns + 1;

// Of an access that ends in all of a carry's columns. One column is read at every index.
Access columns_of(Access access, int64_t first, int64_t count) {
  Dim& columns = access.dims.back();
  access.offset += first * columns.stride;
  columns.size = count;
  columns.axis = kColumns;
  if (count == 1) access.dims.pop_back();
  return access;
}

Kernel folding_parts(Shape extents, int64_t columns, int64_t parts, Arithmetic fold, Access from, Access to) {
  extents.insert(extents.end(), {columns, parts});
  return {.extents = std::move(extents),
          .parallel_axes = kParts,
          .core = Core::Reduce,
          .core_inputs = 1,
          .fold = fold,
          .inputs = {std::move(from)},
          .output = std::move(to),
          .body = {{Arithmetic::Convert, Format::F32, {Term{}}}}};
}

}  // namespace

Shape carries_shape(const Kernel& kernel, int32_t parts) {
  Shape shape = partial_shape(kernel, kernel.parallel_extents());
  shape.insert(shape.begin(), parts);
  return shape;
}

Shape rescaled_shape(const Kernel& kernel, int32_t parts) {
  Shape shape = partial_shape(kernel, kernel.parallel_extents());
  shape.insert(shape.end() - 1, parts);
  return shape;
}

std::vector<Shard> context_shards(const Op& op, const Sharding& sharding, const Partials& carries) {
  const Shape one(carries.shape.begin() + 1, carries.shape.end());
  Op whole = op;
  whole.outputs = {carries.tensor};
  whole.kernel()->output = partial_access(*op.kernel(), one);
  std::vector<Shard> shards = shards_of(whole, sharding);
  for (Shard& shard : shards) shard.op.kernel()->output.offset += shard.chiplet % sharding.copies * element_count(one);
  return shards;
}

std::vector<std::vector<Shard>> merging_shards(const Op& op, const Sharding& rows, const Partials& carries,
                                               TensorId rescaled) {
  const Kernel& attends = *op.kernel();
  const Shape extents(attends.extents.begin(), attends.extents.begin() + kColumns);
  const int64_t parts = carries.shape.front();
  const int64_t all = carries.shape.back();
  const int64_t width = all - kCarriedStatistics;
  const int64_t maximum = width;
  const int64_t sum = width + 1;
  const AxisList row_axes = axes_between(0, kColumns);
  const auto of_carries = [&](int part_axis, int column_axis) {
    return access_of(Format::F32, View::dense(carries.shape), AxisList{part_axis} + row_axes + AxisList{column_axis});
  };
  const View rescaled_view = View::dense(rescaled_shape(attends, static_cast<int32_t>(parts)));

  std::vector<std::vector<Shard>> merging;
  const auto add = [&](Kernel kernel, TensorList inputs, TensorId output) {
    Sharding sharding{kernel.extents, rows.copies};
    std::copy_n(rows.part.begin(), kColumns, sharding.part.begin());
    merging.push_back(shards_of({std::move(kernel), std::move(inputs), {output}, op.layer}, sharding));
  };
  // Only the maximum's column is kept, but reading them all brings the carries in one exchange.
  const TensorId result = op.outputs[0];
  add(folding_parts(extents, all, parts, Arithmetic::Max, of_carries(kParts, kColumns),
                    columns_of(attends.output, 0, all)),
      {carries.tensor}, result);

  // Its last two axes are the other way round, as in its result.
  const Access own = of_carries(kColumns, kParts);
  add({.extents = rescaled_view.shape,
       .parallel_axes = kParts + 1,
       .inputs = {own, columns_of(own, maximum, 1), columns_of(attends.output, maximum, 1)},
       .output = access_of(Format::F32, rescaled_view),
       .body = {{Arithmetic::Sub, Format::F32, {Term::input(1), Term::input(2)}},
                {Arithmetic::Exp, Format::F32, {Term::step(0)}},
                {Arithmetic::Mul, Format::F32, {Term::input(0), Term::step(1)}}}},
      {carries.tensor, carries.tensor, result}, rescaled);

  const Access terms = access_of(Format::F32, rescaled_view, row_axes + AxisList{kParts, kColumns});
  for (const auto& [first, count] : {std::pair<int64_t, int64_t>(0, width), {sum, 1}}) {
    add(folding_parts(extents, count, parts, Arithmetic::Add, columns_of(terms, first, count),
                      columns_of(attends.output, first, count)),
        {rescaled}, result);
  }
  return merging;
}

}  // namespace tilecast
