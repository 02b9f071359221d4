// Making constants, viewing them without a copy, and reading their elements in row-major order.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/constant.h"

namespace tilecast {

// Borrows the bytes, which may be none at all for a model that is compiled for timing only.
Constant dense_constant(Format format, const Shape& shape, Bytes bytes);
Constant store(Format format, const Shape& shape, std::span<const double> values);
Constant store(Format format, const Shape& shape, std::span<const int64_t> values);

// The format in which computed values are held. 16-bit floats round only where a Convert or an output says so.
constexpr Format working_format(Format format) {
  return is_float(format) && format != Format::F64 ? Format::F32 : format;
}

bool has_data(const Constant& constant);
std::vector<double> read_floats(const Constant& constant);
std::vector<int64_t> read_integers(const Constant& constant);
// A dense constant of this format and without a scale. It shares the bytes if they are already so.
Constant materialise(const Constant& constant, Format format);
// The value that all elements share, if there is one and a short look can tell.
std::optional<double> uniform_value(const Constant& constant);

// The constant with `change` applied to its view, and to its scale's.
template <typename Change>
Constant with_view(Constant constant, const Change& change) {
  constant.view = change(constant.view);
  if (constant.scale) {
    constant.scale = std::make_shared<const Constant>(Constant{constant.scale->source, change(constant.scale->view)});
  }
  return constant;
}

// Empty if no strides can give the result without a copy.
std::optional<Constant> reshaped(const Constant& constant, const Shape& shape);
// The shape with 1 on each axis along which the constant repeats.
Shape compact_shape(const Constant& constant);
// The part of this shape that starts at the first element.
Constant leading_part(const Constant& constant, const Shape& shape);
// The product of two float constants of one shape, leaving the first one's bytes alone. Empty if the factors cannot
// be held as one scale.
std::optional<Constant> scaled(const Constant& constant, const Constant& factor);

// Steps to the next index in row-major order. Returns false after the last.
bool step_index(std::span<int64_t> index, std::span<const int64_t> shape);

// Calls visit(position in the source) for each element of the view, in row-major order.
template <typename Visit>
void for_each_position(const View& view, const Visit& visit) {
  if (element_count(view.shape) == 0) return;
  if (view.shape.empty()) return static_cast<void>(visit(view.offset));
  Shape row(view.shape.size() - 1, 0);
  do {
    int64_t start = view.offset;
    for (size_t axis = 0; axis < row.size(); ++axis) start += row[axis] * view.strides[axis];
    for (int64_t column = 0; column < view.shape.back(); ++column) visit(start + column * view.strides.back());
  } while (step_index(row, view.shape));
}

}  // namespace tilecast
