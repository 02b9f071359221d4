// A value together with its builder, so that compositions read like formulas. A number takes the other operand's
// format.
#pragma once

#include <memory>
#include <vector>

#include "graph/builder.h"

namespace tilecast {

class Value {
 public:
  // Keeps the builder alive if a shared_ptr owns it.
  Value(GraphBuilder& builder, ValueId id) : builder_(builder.weak_from_this().lock(), &builder), id_(id) {}

  operator ValueId() const { return id_; }  // NOLINT(google-explicit-constructor)
  GraphBuilder& builder() const { return *builder_; }
  // Another value of the same graph.
  Value with(ValueId id) const { return {*builder_, id}; }

  Shape shape() const { return builder_->shape(id_); }
  Format format() const { return builder_->format(id_); }
  int64_t rank() const;
  int64_t axis(int64_t axis) const;
  int64_t extent(int64_t axis) const;
  Shape shape_with(int64_t axis, int64_t extent) const;

  // Constants: one of this value's format, and a list of I64.
  Value scalar(double value) const;
  Value indices(const Shape& values) const;

  Value convert(Format format) const;
  Value reshape(Shape shape) const;
  Value transpose(Shape order) const;
  Value broadcast(Shape shape) const;
  Value move_axis(int64_t from, int64_t to) const;
  Value squeeze(int64_t axis) const;
  Value unsqueeze(int64_t axis) const;
  Value slice(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Value pad(int64_t axis, int64_t before, int64_t after, double fill = 0) const;
  Value gather(const Value& indices, int64_t axis = 0) const;
  Value reduce(Arithmetic op, Shape axes) const;
  Value apply(Arithmetic op) const;
  Value apply(Arithmetic op, const Value& other) const;
  Value apply(Arithmetic op, double other) const;

 private:
  std::shared_ptr<GraphBuilder> builder_;
  ValueId id_;
};

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value operator-(double a, const Value& b);
Value operator/(double a, const Value& b);

Value select(const Value& condition, const Value& if_true, const Value& if_false);
Value concat(const std::vector<Value>& parts, int64_t axis);

// first, first + 1, ..., up to but without last.
Shape axis_range(int64_t first, int64_t last);

}  // namespace tilecast
