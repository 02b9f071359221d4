// Small seeded graphs of the primitives that compute, and inputs for them.
//
// They are numerically tame, so that a 16-bit run stays close to the interpreter: floats stay near 1, and steps
// (floor, comparisons, conversion to integers) act only on numbers that every precision holds exactly.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "graph/control_flow.h"
#include "graph/interpreter.h"
#include "graph/value.h"

namespace tilecast {

using enum Arithmetic;

struct RandomGraphOptions {
  int steps = 6;
  int64_t max_extent = 9;       // of a new axis
  int64_t max_elements = 4096;  // a value beyond this is cut down before it is used again
};

// Integer inputs lie in [-kMaxRandomInteger, kMaxRandomInteger]; float inputs are multiples of 1/32 in [-2, 2].
inline constexpr int64_t kMaxRandomInteger = 3;

class RandomGraphMaker {
 public:
  RandomGraphMaker(uint64_t seed, const RandomGraphOptions& options) : random_(seed), options_(options) {}

  Graph make() {
    values_.push_back(first_input());
    for (int step = 0; step < options_.steps; ++step) {
      builder().set_layer("step" + std::to_string(step));
      values_.push_back(plain_step(values_.back()));
    }
    output(values_.back());
    if (one_in(3)) output(pick(values_));
    return builder().finish();
  }

 protected:
  // Each draw is a statement of its own wherever the order of evaluation is open, so compilers agree on the graph.
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t extent() { return between(1, options_.max_extent); }
  int64_t axis_of(const Value& x) { return between(0, x.rank() - 1); }
  template <typename List>
  typename List::value_type pick(const List& list) {
    return list[between(0, std::ssize(list) - 1)];
  }

  GraphBuilder& builder() { return bodies_.empty() ? outermost_ : *bodies_.back()->builder(); }
  Value captured(Value outermost) {
    for (Body* body : bodies_) outermost = body->capture(outermost);
    return outermost;
  }
  Value input(Format format, const Shape& shape) {
    const std::string name = "x" + std::to_string(outermost_.graph().inputs.size());
    return captured({outermost_, outermost_.input(name, {format, shape})});
  }
  void output(const Value& x) {
    if (bodies_.empty()) builder().output("y" + std::to_string(builder().graph().outputs.size()), x);
  }

  Value first_input() {
    Shape shape(between(1, 4));
    for (int64_t& size : shape) size = extent();
    return cut_down(input(Format::F32, shape));
  }

  Value plain_step(const Value& x) {
    using Self = RandomGraphMaker;
    constexpr std::array kSteps{&Self::unary,     &Self::binary, &Self::residual,  &Self::affine,    &Self::reshape,
                                &Self::transpose, &Self::slice,  &Self::broadcast, &Self::join,      &Self::pad,
                                &Self::gather,    &Self::reduce, &Self::matmul,    &Self::matmul,    &Self::conv,
                                &Self::conv,      &Self::pool,   &Self::attention, &Self::normalise, &Self::integers,
                                &Self::staircase};
    return cut_down((this->*pick(kSteps))(x));
  }

  std::vector<double> numbers(const Shape& shape, double magnitude) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = magnitude * static_cast<double>(between(-1500, 1500)) / 1000;
    return values;
  }
  Value weights(const Shape& shape, double magnitude = 1) {
    return {builder(), builder().floats({Format::F32, shape}, numbers(shape, magnitude))};
  }
  Value operand(const Shape& shape, double magnitude = 1) {
    if (!one_in(3)) return weights(shape, magnitude);
    return magnitude == 1 ? input(Format::F32, shape) : input(Format::F32, shape) * magnitude;
  }
  static double inverse_root(int64_t count) { return 1 / std::sqrt(static_cast<double>(count)); }

  // A shape that broadcasts to this one.
  Shape thinned(Shape shape) {
    for (int64_t& size : shape) size = one_in(3) ? 1 : size;
    if (one_in(4)) shape.erase(shape.begin());
    return shape;
  }

  Value cut_down(Value x) {
    while (element_count(x.shape()) > options_.max_elements) {
      const Shape shape = x.shape();
      const int64_t axis = std::ranges::max_element(shape) - shape.begin();
      x = x.slice(axis, 0, (shape[axis] + 1) / 2);
    }
    return x;
  }

  Value with_rank(const Value& x, int64_t least, int64_t most) {
    Shape shape = x.shape();
    while (std::ssize(shape) < least) shape.insert(shape.begin() + between(0, std::ssize(shape)), 1);
    for (; std::ssize(shape) > most; shape.erase(shape.begin())) shape[1] *= shape[0];
    return x.reshape(shape);
  }

  Value unary(const Value& x) {
    const Arithmetic op = pick(std::array{Abs, Sqrt, Exp, Log, Tanh, Erf, Sigmoid, Gelu, Sin, Cos, Atan, Pow, Max});
    if (op == Sqrt || op == Log) return (x.apply(Abs) + 0.5).apply(op);
    if (op == Pow) return (x.apply(Sigmoid) + 0.5).apply(Pow, pick(std::array{2.0, 0.5, 1.7, -1.0}));
    if (op == Max) return x.apply(Max, 0);
    return (op == Exp || op == Sin || op == Cos ? x.apply(Tanh) : x).apply(op);
  }

  Value binary(const Value& x) {
    const Arithmetic op = pick(std::array{Add, Sub, Mul, Div, Max, Min});
    const Value other = operand(thinned(x.shape()));
    if (op == Div) return x / (other.apply(Abs) + 0.5);
    return one_in(2) ? x.apply(op, other) : other.apply(op, x);
  }

  Value residual(const Value& x) {
    const Value branch = one_in(2) ? unary(x) : product(with_rank(x, 2, 5), x.extent(-1));
    for (const Value& earlier : values_) {
      if (earlier.shape() == branch.shape()) return earlier + branch;
    }
    return branch;
  }

  Value affine(const Value& x) {
    Shape shape(x.rank(), 1);
    const int64_t axis = one_in(2) ? x.rank() - 1 : axis_of(x);
    shape[axis] = x.extent(axis);
    const Value scaled = x * weights(shape);
    return scaled + weights(shape);
  }

  Value reshape(const Value& x) {
    int64_t left = element_count(x.shape());
    Shape shape;
    for (int64_t axes = between(0, 3); axes > 0; --axes) {
      int64_t size = extent();
      while (left % size != 0) --size;
      shape.push_back(size);
      left /= size;
    }
    shape.insert(shape.begin() + between(0, std::ssize(shape)), left);
    return x.reshape(shape);
  }

  Value transpose(const Value& x) {
    Shape order = axis_range(0, x.rank());
    for (int64_t axis = 1; axis < x.rank(); ++axis) std::swap(order[axis], order[between(0, axis)]);
    return x.transpose(order);
  }

  Value slice(const Value& x) {
    const int64_t axis = axis_of(x);
    const int64_t step = pick(std::array{1, 1, 2, 3, -1, -2});
    const int64_t skipped = between(0, (x.extent(axis) - 1) / 2);
    const int64_t count = ceil_div(x.extent(axis) - skipped, std::abs(step));
    const int64_t start = step > 0 ? skipped : x.extent(axis) - 1 - skipped;
    return x.slice(axis, start, between((count + 1) / 2, count), step);
  }

  Value broadcast(const Value& x) {
    const int64_t axis = axis_of(x);
    const Value thin = x.rank() < 5 ? x.unsqueeze(axis) : x.slice(axis, 0, 1);
    return thin.broadcast(thin.shape_with(axis, between(2, 4)));
  }

  Value join(const Value& x) {
    const int64_t axis = axis_of(x);
    std::vector<Value> parts{operand(x.shape_with(axis, extent()))};
    if (one_in(2)) parts.push_back(unary(x));
    parts.insert(parts.begin() + between(0, std::ssize(parts)), x);
    return concat(parts, axis);
  }

  Value pad(const Value& x) {
    Shape before(x.rank());
    Shape after(x.rank());
    for (Shape* amounts : {&before, &after}) {
      for (int64_t& amount : *amounts) amount = one_in(2) ? 0 : between(0, 2);
    }
    return x.with(builder().pad(x, before, after, one_in(2) ? 0 : -0.75));
  }

  Value gather(const Value& x) {
    const int64_t axis = axis_of(x);
    const Format format = one_in(2) ? Format::I64 : Format::I32;
    if (one_in(3)) {
      const Value rows = weights({kMaxRandomInteger + extent(), x.extent(-1)});
      Shape shape = x.shape();
      shape.pop_back();
      return x + rows.gather(input(format, shape));
    }
    if (x.extent(axis) > kMaxRandomInteger && one_in(2)) return x.gather(input(format, {extent()}), axis);
    Shape indices(extent());
    for (int64_t& index : indices) index = between(-x.extent(axis), x.extent(axis) - 1);
    return x.gather(x.indices(indices), axis);
  }

  Value reduce(const Value& x) {
    const Arithmetic op = pick(std::array{Add, Add, Max, Min, Mul});
    Shape axes{axis_of(x)};
    if (one_in(3)) axes.push_back(axis_of(x));
    if (op == Max || op == Min) return x.reduce(op, axes);
    const int64_t count = element_count(x.shape()) / element_count(x.reduce(op, axes).shape());
    if (op == Add) return x.reduce(Add, axes) / static_cast<double>(count);
    return count > 16 ? x : (x.apply(Tanh) * 0.25 + 1).reduce(Mul, axes);
  }

  Value product(const Value& x, int64_t columns) {
    Shape shape = x.shape();
    shape.resize(one_in(2) ? 0 : shape.size() - 2);
    const bool transposed = one_in(3);
    const int64_t depth = x.extent(-1);
    shape.insert(shape.end(), {transposed ? columns : depth, transposed ? depth : columns});
    const Value right = operand(shape, inverse_root(depth));
    return x.with(builder().matmul(x, transposed ? right.move_axis(-1, -2) : right));
  }

  Value matmul(const Value& x) {
    const Value left = with_rank(x, 2, 5);
    const Value result = product(left, extent());
    return one_in(2) ? affine(result) : result;
  }

  struct Sliding {
    Shape kernel;
    SlidingWindow window;
    Shape pads_after;
  };

  // Every window holds at least one element of the image.
  Sliding sliding(const Value& image) {
    Sliding made;
    for (int64_t axis = 1; axis < image.rank() - 1; ++axis) {
      const int64_t size = image.extent(axis);
      const int64_t kernel = between(1, 3);
      const int64_t dilation = size > 2 && one_in(4) ? 2 : 1;
      const int64_t reach = (kernel - 1) * dilation;
      const int64_t before = between(0, reach);
      made.kernel.push_back(kernel);
      made.window.strides.push_back(pick(std::array{1, 1, 2, 3}));
      made.window.dilations.push_back(dilation);
      made.window.pads_before.push_back(before);
      made.pads_after.push_back(between(std::max<int64_t>(reach + 1 - size - before, 0), reach));
    }
    return made;
  }

  Value conv(const Value& x) {
    const bool channels_first = one_in(2);
    Value image = with_rank(x, pick(std::array{3, 4, 4, 5}), 5);
    if (one_in(5)) image = image.pad(-2, 1, 2);
    if (channels_first) image = image.move_axis(1, -1);
    const int64_t channels = image.extent(-1);
    int64_t groups = pick(std::array<int64_t, 5>{1, 1, 2, 3, channels});
    if (channels % groups != 0) groups = 1;
    const Sliding slide = sliding(image);
    Shape shape = slide.kernel;
    shape.push_back(channels / groups);
    const double magnitude = inverse_root(element_count(shape));
    shape.push_back(groups * (groups == 1 ? extent() : between(1, 2)));
    const Value filters = one_in(6) ? operand(shape, magnitude) : weights(shape, magnitude);
    Value result = x.with(builder().conv(image, filters, slide.window, slide.pads_after, groups));
    if (channels_first) result = result.move_axis(-1, 1);
    return one_in(2) ? affine(result).apply(Max, 0) : result;
  }

  Value pool(const Value& x) {
    const Value image = with_rank(x, between(3, 4), 5);
    const Arithmetic op = one_in(2) ? Max : Add;
    const Sliding slide = sliding(image);
    const Value result = x.with(builder().pool(op, image, slide.kernel, slide.window, slide.pads_after));
    return op == Max ? result : result / static_cast<double>(element_count(slide.kernel));
  }

  Value attention(const Value& x) {
    const Value q = with_rank(x, 2, 4);
    const int64_t keys = one_in(2) && q.extent(-2) <= 64 ? q.extent(-2) : extent();
    const Value k = keys == q.extent(-2) ? q.apply(Tanh) : operand(q.shape_with(-2, keys));
    const Value v = one_in(3) ? k : operand(k.shape_with(-1, extent()));
    std::optional<Value> bias;
    if (one_in(2)) bias = operand(thinned(q.shape_with(-1, keys)));
    if (bias && one_in(2)) {
      const Value masked = q.scalar(-std::numeric_limits<double>::infinity());
      bias = select(input(Format::Bool, thinned(q.shape_with(-1, keys))), *bias, masked);
    }
    return x.with(builder().attention(q, k, v, bias, inverse_root(q.extent(-1))));
  }

  Value normalise(const Value& x) {
    const int64_t axis = one_in(4) ? axis_of(x) : -1;
    if (one_in(2)) {
      const Value exponentials = (x - x.reduce(Max, {axis})).apply(Exp);
      return exponentials / exponentials.reduce(Add, {axis});
    }
    const auto count = static_cast<double>(x.extent(axis));
    const Value centred = x - x.reduce(Add, {axis}) / count;
    return affine(centred / ((centred * centred).reduce(Add, {axis}) / count + 0.1).apply(Sqrt));
  }

  Value integers(const Value& x) {
    const Format format = pick(std::array{Format::I64, Format::I32, Format::I16, Format::I8});
    const Value a = input(format, x.shape());
    const Value b = input(format, thinned(x.shape()));
    const Arithmetic op = pick(std::array{Add, Sub, Mul, Div, Rem, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight, Pow});
    Value result = a.apply(op, op == ShiftLeft || op == ShiftRight || op == Pow ? b.apply(Abs) : b);
    if (one_in(4)) result = result.reduce(Max, {axis_of(x)});
    if (one_in(4) && x.rank() >= 2) {
      const Value right = input(format, {x.extent(-1), 2}).convert(Format::I32);
      output(x.with(builder().matmul(a.convert(Format::I32), right)));
    }
    // Beyond 2^24, where a detour through fp32 would show.
    if (one_in(3)) output((result.convert(Format::I64) * 1'000'000'007.0).reduce(Add, {axis_of(x)}));
    if (one_in(2)) return x + result.convert(Format::F32) * 0.125;
    const Value condition = result.apply(pick(std::array{Equal, Less, LessEqual}), b);
    if (one_in(3)) output(condition.reduce(Max, {axis_of(x)}));
    return select(condition, x, operand(thinned(x.shape())));
  }

  Value staircase(const Value& x) {
    const Value exact = input(Format::F32, thinned(x.shape()));
    const Arithmetic op = pick(std::array{Floor, Round, Rem, Less, Convert});
    if (op == Less) return select(exact.apply(Less, 0.25), x, exact);
    if (op == Convert) return x + exact.convert(Format::I32).convert(Format::F32);
    return x + (op == Rem ? exact.apply(Rem, 0.75) : exact.apply(op));
  }

  std::mt19937_64 random_;
  RandomGraphOptions options_;
  GraphBuilder outermost_;
  std::vector<Body*> bodies_;  // those being built, from the outside in
  std::vector<Value> values_;
};

inline Graph random_graph(uint64_t seed, const RandomGraphOptions& options = {}) {
  return RandomGraphMaker(seed, options).make();
}

inline std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Tensor> inputs;
  for (const Graph::Port& port : graph.inputs) {
    const TensorType& type = graph[port.value].type;
    std::vector<double> values(element_count(type.shape));
    for (double& value : values) {
      value = is_float(type.format) ? static_cast<double>(random() % 129) / 32 - 2
                                    : static_cast<double>(random() % (2 * kMaxRandomInteger + 1)) - kMaxRandomInteger;
    }
    inputs.push_back(Tensor::of_floats(type, values));
  }
  return inputs;
}

// The root mean square of the difference, over that of `expected` or over 0.1 if that is larger, since a result that
// cancels to nearly 0 has no relative accuracy. Infinite if integers differ at all, or if NaNs are in different places.
inline double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.type != expected.type) return kInfinity;
  if (!is_float(expected.type.format)) return actual.integers() == expected.integers() ? 0 : kInfinity;
  const std::vector<double> got = actual.floats();
  const std::vector<double> wanted = expected.floats();
  double error = 0;
  double size = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    if (std::isfinite(got[at]) && std::isfinite(wanted[at])) {
      error += (got[at] - wanted[at]) * (got[at] - wanted[at]);
      size += wanted[at] * wanted[at];
    } else if (got[at] != wanted[at] && !(std::isnan(got[at]) && std::isnan(wanted[at]))) {
      return kInfinity;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / std::max(size, 0.01 * static_cast<double>(got.size())));
}

}  // namespace tilecast
