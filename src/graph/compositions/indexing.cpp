#include "graph/compositions/indexing.h"

#include <algorithm>
#include <optional>

#include "graph/bounded.h"
#include "graph/compositions/live_axes.h"
#include "graph/compositions/movement.h"

namespace tilecast::compose {

using enum Arithmetic;

namespace {

// A row number in a flattened table, built up one axis at a time.
class FlatIndex {
 public:
  explicit FlatIndex(const Value& indices) : row_(indices.convert(Format::I64).scalar(0)) {}

  void add_position(const Value& position, int64_t extent) {
    row_ = row_ * static_cast<double>(extent) + position;
    rows_ *= extent;
  }

  void add_index(const Value& index, const Value& table, int64_t axis) {
    const Value size = size_along(table, axis);
    const Value position = from_front(index, size);
    const Value inside = is_inside(position, size);
    inside_ = inside_ ? inside_->apply(And, inside) : inside;
    add_position(position, table.extent(axis));
  }

  int64_t rows() const { return rows_; }
  // An index out of range must trap, and not land in a neighbouring row.
  Value row() const { return select(inside_.value(), row_, row_.scalar(static_cast<double>(rows_))); }

 private:
  Value row_;
  int64_t rows_ = 1;
  std::optional<Value> inside_;
};

}  // namespace

Value from_front(const Value& indices, const Value& extent) {
  const Value wide = indices.convert(Format::I64);
  return select(wide.apply(Less, 0), wide + extent, wide);
}

Value is_inside(const Value& position, const Value& extent) {
  return position.scalar(0).apply(LessEqual, position).apply(And, position.apply(Less, extent));
}

Value gather_elements(const Value& x, const Value& indices, int64_t axis) {
  bool fits = indices.rank() == x.rank() && !is_float(indices.format());
  for (int64_t other = 0; fits && other < x.rank(); ++other) {
    fits = other == x.axis(axis) || indices.extent(other) <= x.extent(other);
  }
  x.builder().require(fits && x.rank() > 0, "indices of shape {} do not fit data of shape {}",
                      shape_text(indices.shape()), shape_text(x.shape()));
  FlatIndex flat(indices);
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other == x.axis(axis)) {
      flat.add_index(indices, x, other);
    } else {
      const Value positions = positions_along(indices, other);
      is_bounded(x, other) ? flat.add_index(positions, x, other) : flat.add_position(positions, x.extent(other));
    }
  }
  return padded(x).reshape({flat.rows()}).gather(flat.row());
}

Value gather_slices(const Value& x, const Value& indices, int64_t batch_axes) {
  const int64_t coordinates = indices.extent(-1);
  Shape shape = x.shape();
  x.builder().require(
      batch_axes >= 0 && batch_axes < indices.rank() && coordinates >= 1 && batch_axes + coordinates <= x.rank() &&
          !is_float(indices.format()) && std::equal(shape.begin(), shape.begin() + batch_axes, indices.shape().begin()),
      "indices of shape {} do not fit data of shape {}", shape_text(indices.shape()), shape_text(shape));
  const auto coordinate = [&](int64_t which) { return indices.slice(-1, which, 1).squeeze(-1); };
  if (batch_axes == 0 && coordinates == 1) return pick(x, coordinate(0), 0);
  FlatIndex flat(indices);
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    flat.add_position(positions_along(coordinate(0), axis), shape[axis]);
  for (int64_t which = 0; which < coordinates; ++which) flat.add_index(coordinate(which), x, batch_axes + which);
  shape.insert(shape.erase(shape.begin(), shape.begin() + batch_axes + coordinates), flat.rows());
  return padded_along(x, axis_range(0, batch_axes + coordinates)).reshape(shape).gather(flat.row());
}

Value one_hot(const Value& indices, int64_t depth, int64_t axis) {
  const Value extent = indices.with(indices.builder().integers({Format::I64, {}}, {depth}));
  const Value positions = from_front(indices, extent).unsqueeze(axis);
  const Value spread = positions.broadcast(positions.shape_with(axis, depth));
  return spread.apply(Equal, positions_along(spread, axis));
}

Value triangle(const Value& x, const Value& diagonal, bool upper) {
  const Value offsets = positions_along(x, -1) - positions_along(x, -2);
  const Value limit = diagonal.reshape({});
  return select(upper ? limit.apply(LessEqual, offsets) : offsets.apply(LessEqual, limit), x, x.scalar(0));
}

}  // namespace tilecast::compose
