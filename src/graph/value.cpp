#include "graph/value.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tilecast {

int64_t Value::rank() const { return std::ssize(builder_->node(id_).type.shape); }
int64_t Value::axis(int64_t axis) const { return builder_->axis_index(axis, rank()); }
int64_t Value::extent(int64_t axis) const { return builder_->node(id_).type.shape[this->axis(axis)]; }

Shape Value::shape_with(int64_t axis, int64_t extent) const {
  Shape result = shape();
  result[this->axis(axis)] = extent;
  return result;
}

Value Value::scalar(double value) const { return with(builder_->full({format(), {}}, value)); }

Value Value::indices(const Shape& values) const {
  return with(builder_->integers({Format::I64, {std::ssize(values)}}, {values.begin(), values.end()}));
}

Value Value::convert(Format format) const { return with(builder_->convert(id_, format)); }
Value Value::reshape(Shape shape) const { return with(builder_->reshape(id_, std::move(shape))); }
Value Value::transpose(Shape order) const { return with(builder_->transpose(id_, std::move(order))); }
Value Value::broadcast(Shape shape) const { return with(builder_->broadcast(id_, std::move(shape))); }

Value Value::move_axis(int64_t from, int64_t to) const {
  Shape order = axis_range(0, rank());
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return transpose(order);
}

Value Value::squeeze(int64_t axis) const {
  Shape result = shape();
  result.erase(result.begin() + this->axis(axis));
  return reshape(result);
}

Value Value::unsqueeze(int64_t axis) const {
  Shape result = shape();
  result.insert(result.begin() + builder_->axis_index(axis, rank() + 1), 1);
  return reshape(result);
}

Value Value::slice(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Shape starts(rank(), 0);
  Shape steps(rank(), 1);
  starts[this->axis(axis)] = start;
  steps[this->axis(axis)] = step;
  return with(builder_->slice(id_, starts, steps, shape_with(axis, count)));
}

Value Value::pad(int64_t axis, int64_t before, int64_t after, double fill) const {
  Shape befores(rank(), 0);
  Shape afters(rank(), 0);
  befores[this->axis(axis)] = before;
  afters[this->axis(axis)] = after;
  return with(builder_->pad(id_, befores, afters, fill));
}

Value Value::gather(const Value& indices, int64_t axis) const { return with(builder_->gather(id_, indices, axis)); }
Value Value::reduce(Arithmetic op, Shape axes) const { return with(builder_->reduce(op, id_, std::move(axes))); }
Value Value::apply(Arithmetic op) const { return with(builder_->elementwise(op, {id_})); }
Value Value::apply(Arithmetic op, const Value& other) const { return with(builder_->elementwise(op, {id_, other})); }
Value Value::apply(Arithmetic op, double other) const { return apply(op, scalar(other)); }

Value operator+(const Value& a, const Value& b) { return a.apply(Arithmetic::Add, b); }
Value operator-(const Value& a, const Value& b) { return a.apply(Arithmetic::Sub, b); }
Value operator*(const Value& a, const Value& b) { return a.apply(Arithmetic::Mul, b); }
Value operator/(const Value& a, const Value& b) { return a.apply(Arithmetic::Div, b); }
Value operator+(const Value& a, double b) { return a + a.scalar(b); }
Value operator-(const Value& a, double b) { return a - a.scalar(b); }
Value operator*(const Value& a, double b) { return a * a.scalar(b); }
Value operator/(const Value& a, double b) { return a / a.scalar(b); }
Value operator-(double a, const Value& b) { return b.scalar(a) - b; }
Value operator/(double a, const Value& b) { return b.scalar(a) / b; }

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  return condition.with(condition.builder().elementwise(Arithmetic::Select, {condition, if_true, if_false}));
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::Model, "there is nothing to concatenate");
  return parts[0].with(parts[0].builder().concat({parts.begin(), parts.end()}, axis));
}

Shape axis_range(int64_t first, int64_t last) {
  Shape axes(std::max<int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace tilecast
