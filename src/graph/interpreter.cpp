#include "graph/interpreter.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>

#include "graph/control_flow.h"
#include "graph/elements.h"
#include "graph/host_ops.h"
#include "graph/paged_attention.h"
#include "graph/queries.h"
#include "graph/stack.h"
#include "support/counts.h"
#include "support/error.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

// The position, among an image's pixels, that a kernel tap reads for an output pixel. Empty in the padding.
std::optional<int64_t> pixel_under(const SlidingWindow& window, const Shape& image, const Shape& output,
                                   const Shape& tap) {
  int64_t pixel = output[0];
  for (size_t axis = 0; axis < tap.size(); ++axis) {
    const int64_t at =
        output[axis + 1] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_before[axis];
    if (at < 0 || at >= image[axis + 1]) return std::nullopt;
    pixel = pixel * image[axis + 1] + at;
  }
  return pixel;
}

// Calls visit(output pixel, tap, input pixel) for every tap that falls inside the image.
template <typename Visit>
void slide(const SlidingWindow& window, const Shape& kernel, const Shape& image, const Shape& result,
           const Visit& visit) {
  Shape output(result.size() - 1, 0);
  Shape tap(kernel.size(), 0);
  int64_t output_pixel = 0;
  do {
    int64_t tap_number = 0;
    do {
      if (const auto pixel = pixel_under(window, image, output, tap)) visit(output_pixel, tap_number, *pixel);
      ++tap_number;
    } while (step_index(tap, kernel));
    ++output_pixel;
  } while (step_index(output, result));
}

void softmax_in_place(std::vector<double>& scores) {
  double largest = float_identity(Arithmetic::Max);
  for (const double score : scores) largest = compute(Arithmetic::Max, Format::F64, largest, score);
  if (largest == float_identity(Arithmetic::Max)) return static_cast<void>(std::ranges::fill(scores, 0));
  for (double& score : scores) score = std::exp(score - largest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
}

Constant as_constant(const Tensor& tensor) {
  return dense_constant(tensor.type.format, tensor.type.shape, tensor.bytes);
}

std::vector<Tensor> inputs_for(const Graph& body, std::span<const Constant> operands) {
  std::vector<Tensor> inputs;
  for (size_t at = 0; at < body.inputs.size(); ++at) {
    inputs.push_back(Tensor::of(operands[at], body[body.inputs[at].value].type.format));
  }
  return inputs;
}

Tensor run_branch(const primitive::Control& control, std::span<const Constant> operands) {
  const bool holds = read_integers(operands[0])[0] != 0;
  const Graph& body = *control.bodies[holds ? 0 : 1];
  const size_t first = 1 + (holds ? 0 : control.bodies[0]->inputs.size());
  return interpret(body, inputs_for(body, operands.subspan(first)))[control.result];
}

Tensor run_loop(const primitive::Control& control, std::span<const Constant> operands) {
  std::vector<Tensor> inputs = inputs_for(*control.bodies[0], operands);
  const auto stops = [&] { return control.may_stop && inputs[control.carried.back()].integers()[0] != 0; };
  for (int64_t trip = 0; trip != control.max_trips && !stops(); ++trip) {
    if (trip == kMaxLoopTrips) fail(ErrorKind::Run, "a loop has not ended after {} trips", kMaxLoopTrips);
    const std::vector<Tensor> next = interpret(*control.bodies[0], inputs);
    for (size_t at = 0; at < next.size(); ++at) inputs[control.carried[at]] = next[at];
  }
  return inputs[control.carried[control.result]];
}

// Evaluates one node on numbers of type T: double or int64_t.
template <typename T>
class Evaluator {
 public:
  Evaluator(const Node& node, std::span<const Constant> operands)
      : format_(node.type.format), shape_(node.type.shape), operands_(operands) {}

  Constant operator()(const primitive::Input& /*input*/) const { throw InternalError("an input has no value"); }
  Constant operator()(const primitive::PagedAttention& attention) const {
    return store(working_format(format_), shape_, attend_by_pages(attention, operands_));
  }
  Constant operator()(const primitive::State& /*state*/) const { throw InternalError("no state is given"); }
  // The operand may be a view of an input, whose bytes are the caller's.
  Constant operator()(const primitive::Update& /*update*/) const { return result(read(operands_[1])); }
  Constant operator()(const primitive::HostOp& call) const { return evaluate_on_host(call, format_, operands_); }
  Constant operator()(const primitive::Control& control) const {
    return as_constant(control.is_loop() ? run_loop(control, operands_) : run_branch(control, operands_));
  }
  Constant operator()(const primitive::Literal& literal) const { return literal.constant; }

  Constant operator()(const primitive::Elementwise& elementwise) const {
    if (elementwise.op == Arithmetic::Convert) return materialise(operands_[0], format_);
    if (elementwise.op == Arithmetic::Select) return select();
    std::vector<T> values = read(operands_[0]);
    const std::vector<T> others = read(operands_.back());
    const Format format = operands_[0].source->format;
    for (size_t at = 0; at < values.size(); ++at) values[at] = compute(elementwise.op, format, values[at], others[at]);
    return result(values);
  }

  Constant operator()(const primitive::Reshape& /*reshape*/) const {
    if (auto view = reshaped(operands_[0], shape_)) return *view;
    const Format format = operands_[0].scale ? working_format(format_) : operands_[0].source->format;
    return {materialise(operands_[0], format).source, View::dense(shape_)};
  }

  Constant operator()(const primitive::Transpose& transpose) const {
    return with_view(operands_[0], [&](const View& view) { return view.transposed(transpose.order); });
  }

  Constant operator()(const primitive::Slice& slice) const {
    return with_view(operands_[0], [&](const View& view) { return view.sliced(slice.starts, slice.steps, shape_); });
  }

  Constant operator()(const primitive::Broadcast& /*broadcast*/) const {
    return with_view(operands_[0], [&](const View& view) { return view.broadcast(shape_); });
  }

  Constant operator()(const primitive::Concat& concat) const {
    std::vector<T> values = filled(0);
    Shape starts(shape_.size(), 0);
    for (const Constant& part : operands_) {
      place(part, starts, shape_, values);
      starts[concat.axis] += part.view.shape[concat.axis];
    }
    return result(values);
  }

  Constant operator()(const primitive::Pad& pad) const {
    std::vector<T> values = filled(read(store(working_format(format_), {}, std::span(&pad.fill, 1)))[0]);
    place(operands_[0], pad.before, shape_, values);
    return result(values);
  }

  // Reads only the rows that are asked for, since the table may be huge.
  Constant operator()(const primitive::Gather& gather) const {
    const std::vector<int64_t> indices = read_integers(operands_[1]);
    Shape row_shape = shape_of(0);
    const int64_t rows = std::exchange(row_shape[gather.axis], 1);
    Shape flat_shape = row_shape;
    flat_shape[gather.axis] = std::ssize(indices);
    std::vector<T> values = filled(0);
    const Shape steps(row_shape.size(), 1);
    Shape from(row_shape.size(), 0);
    Shape to = from;
    for (const int64_t index : indices) {
      if (index < -rows || index >= rows) fail(ErrorKind::Run, "index {} is out of range for {} rows", index, rows);
      from[gather.axis] = index < 0 ? index + rows : index;
      const auto row = [&](const View& view) { return view.sliced(from, steps, row_shape); };
      place(with_view(operands_[0], row), to, flat_shape, values);
      ++to[gather.axis];
    }
    return result(values);
  }

  Constant operator()(const primitive::Scatter& scatter) const {
    std::vector<T> values = read(operands_[0]);
    Shape row_shape = shape_;
    const int64_t rows = std::exchange(row_shape[scatter.axis], 1);
    const Shape steps(shape_.size(), 1);
    Shape from(shape_.size(), 0);
    Shape to = from;
    for (const int64_t index : read_integers(operands_[1])) {
      if (index < -rows || index >= rows) fail(ErrorKind::Run, "index {} is out of range for {} rows", index, rows);
      to[scatter.axis] = index < 0 ? index + rows : index;
      const auto row = [&](const View& view) { return view.sliced(from, steps, row_shape); };
      place(with_view(operands_[2], row), to, shape_, values);
      ++from[scatter.axis];
    }
    return result(values);
  }

  Constant operator()(const primitive::Reduce& reduce) const {
    const std::vector<T> source = read(operands_[0]);
    std::vector<T> values = filled(identity(reduce.op));
    size_t next = 0;
    for_each_position(View::dense(shape_).broadcast(shape_of(0)),
                      [&](int64_t at) { values[at] = compute(reduce.op, format_, values[at], source[next++]); });
    return result(values);
  }

  Constant operator()(const primitive::MatMul& /*matmul*/) const {
    const std::vector<T> left = read(operands_[0]);
    const std::vector<T> right = read(operands_[1]);
    const int64_t rows = shape_[shape_.size() - 2];
    const int64_t depth = shape_of(0).back();
    const int64_t columns = shape_.back();
    std::vector<T> values = filled(0);
    for (int64_t row = 0; row * columns < std::ssize(values); ++row) {
      for (int64_t k = 0; k < depth; ++k) {
        accumulate(&values[row * columns], left[row * depth + k], &right[(row / rows * depth + k) * columns], columns);
      }
    }
    return result(values);
  }

  // Reads only the experts that have rows.
  Constant operator()(const primitive::GroupedMatMul& grouped) const {
    const std::vector<double> left = read_floats(operands_[0]);
    const std::vector<int64_t> sizes = read_integers(operands_[2]);
    if (std::ranges::min(sizes) < 0 || std::reduce(sizes.begin(), sizes.end()) != shape_[0]) {
      fail(ErrorKind::Run, "the experts' rows do not add up to {}: an expert's index is out of range", shape_[0]);
    }
    const int64_t depth = shape_of(0).back();
    const int64_t columns = shape_.back();
    std::vector<double> values(element_count(shape_));
    for (int64_t expert = 0, row = 0; expert < std::ssize(sizes); ++expert) {
      if (sizes[expert] == 0) continue;
      const auto own = [&](const Constant& operand) { return read_floats(part_at(operand, expert)); };
      const std::vector<double> right = own(operands_[1]);
      const std::vector<double> scales = grouped.is_scaled ? own(operands_[3]) : std::vector<double>(columns, 1);
      const std::vector<double> bias = grouped.is_biased ? own(operands_.back()) : std::vector<double>(columns, 0);
      for (const int64_t end = row + sizes[expert]; row < end; ++row) {
        const int64_t place = row * grouped.banks + expert * grouped.banks / std::ssize(sizes);
        const double* factors = &left[(shape_of(0).size() == 3 ? place : row) * depth];
        double* sums = &values[place * columns];
        for (int64_t k = 0; k < depth; ++k) accumulate(sums, factors[k], &right[k * columns], columns);
        for (int64_t column = 0; column < columns; ++column)
          sums[column] = sums[column] * scales[column] + bias[column];
      }
    }
    return store(working_format(format_), shape_, values);
  }

  Constant operator()(const primitive::Conv& conv) const {
    const std::vector<T> image = read(operands_[0]);
    const std::vector<T> weights = read(operands_[1]);
    const int64_t channels = shape_of(0).back();
    const int64_t filters = shape_.back();
    const int64_t group_channels = channels / conv.groups;
    const int64_t group_filters = filters / conv.groups;
    const Shape kernel(shape_of(1).begin(), shape_of(1).end() - 2);
    std::vector<T> values = filled(0);
    slide(conv.window, kernel, shape_of(0), shape_, [&](int64_t output, int64_t tap, int64_t pixel) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t first_filter = channel / group_channels * group_filters;
        accumulate(&values[output * filters + first_filter], image[pixel * channels + channel],
                   &weights[(tap * group_channels + channel % group_channels) * filters + first_filter], group_filters);
      }
    });
    return result(values);
  }

  Constant operator()(const primitive::Pool& pool) const {
    const std::vector<T> image = read(operands_[0]);
    const int64_t channels = shape_.back();
    std::vector<T> values = filled(identity(pool.op));
    slide(pool.window, pool.kernel, shape_of(0), shape_, [&](int64_t output, int64_t /*tap*/, int64_t pixel) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        T& value = values[output * channels + channel];
        value = compute(pool.op, format_, value, image[pixel * channels + channel]);
      }
    });
    return result(values);
  }

  Constant operator()(const primitive::Attention& attention) const {
    const std::vector<double> q = read_floats(operands_[0]);
    const std::vector<double> k = read_floats(operands_[1]);
    const std::vector<double> v = read_floats(operands_[2]);
    const std::vector<double> bias = operands_.size() > 3 ? read_floats(operands_[3]) : std::vector<double>();
    const int64_t queries = shape_[shape_.size() - 2];
    const int64_t keys = shape_of(1)[shape_.size() - 2];
    const int64_t depth = shape_of(0).back();
    const int64_t width = shape_.back();
    std::vector<double> values(element_count(shape_));
    std::vector<double> scores(keys);
    for (int64_t row = 0; row * width < std::ssize(values); ++row) {
      const int64_t first_key = row / queries * keys;
      const auto query = q.begin() + row * depth;
      for (int64_t key = 0; key < keys; ++key) {
        const double product = std::inner_product(query, query + depth, &k[(first_key + key) * depth], 0.0);
        const double score = attention.scale * product + (bias.empty() ? 0 : bias[row * keys + key]);
        // A huge mask swallows the product, as it does where attention is spelt out.
        scores[key] = format_ == Format::F64 ? score : static_cast<float>(score);
      }
      softmax_in_place(scores);
      for (int64_t key = 0; key < keys; ++key) {
        accumulate(&values[row * width], scores[key], &v[(first_key + key) * width], width);
      }
    }
    return store(working_format(format_), shape_, values);
  }

  Constant operator()(const primitive::Unpack& unpack) const {
    const auto read_byte = [](Format format, double number) {
      const auto byte = static_cast<std::byte>(static_cast<uint8_t>(number));
      return read_float(format, &byte);
    };
    const std::vector<double> codes = read_floats(operands_[0]);
    std::vector<double> scales = read_floats(operands_[1]);
    if (operands_[1].source->format == Format::U8) {
      for (double& scale : scales) scale = read_byte(Format::E8M0, scale);
    }
    const std::vector<double> zero_points =
        operands_.size() > 2 ? read_floats(operands_[2]) : std::vector<double>(scales.size());
    const int64_t columns = shape_.back();
    const int64_t stored_rows = std::ssize(codes) / std::ssize(scales);
    const int64_t group_rows = element_count(shape_) / std::ssize(scales);
    std::vector<double> values(element_count(shape_));
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const int64_t group = at / columns / group_rows;
      const int64_t row = at / columns % group_rows;
      double code = codes[(group * stored_rows + row % stored_rows) * columns + at % columns];
      if (is_half_byte(unpack.codes))
        code = read_byte(row < stored_rows ? unpack.codes : high_half(unpack.codes), code);
      values[at] = (code - zero_points[group * columns + at % columns]) * scales[group * columns + at % columns];
    }
    return store(working_format(format_), shape_, values);
  }

 private:
  static std::vector<T> read(const Constant& constant) {
    if constexpr (std::is_floating_point_v<T>) {
      return read_floats(constant);
    } else {
      return read_integers(constant);
    }
  }

  T identity(Arithmetic op) const {
    if constexpr (std::is_floating_point_v<T>) {
      return float_identity(op);
    } else {
      return integer_identity(op, format_);
    }
  }

  template <typename Number>
  static void accumulate(Number* sums, Number factor, const Number* row, int64_t count) {
    using Wrapping = std::conditional_t<std::is_floating_point_v<Number>, double, uint64_t>;
    for (int64_t at = 0; at < count; ++at) {
      sums[at] = static_cast<Number>(sums[at] + static_cast<Wrapping>(factor) * row[at]);
    }
  }

  static void place(const Constant& part, const Shape& starts, const Shape& whole, std::vector<T>& values) {
    const std::vector<T> source = read(part);
    size_t next = 0;
    for_each_position(View::dense(whole).sliced(starts, Shape(whole.size(), 1), part.view.shape),
                      [&](int64_t at) { values[at] = source[next++]; });
  }

  Constant select() const {
    const std::vector<int64_t> condition = read_integers(operands_[0]);
    std::vector<T> values = read(operands_[1]);
    const std::vector<T> others = read(operands_[2]);
    for (size_t at = 0; at < values.size(); ++at) {
      if (condition[at] == 0) values[at] = others[at];
    }
    return result(values);
  }

  const Shape& shape_of(size_t operand) const { return operands_[operand].view.shape; }
  std::vector<T> filled(T value) const { return std::vector<T>(element_count(shape_), value); }
  Constant result(const std::vector<T>& values) const { return store(working_format(format_), shape_, values); }

  Format format_;
  const Shape& shape_;
  std::span<const Constant> operands_;
};

void check_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail(ErrorKind::Input, "the model takes {} inputs, but got {}", graph.inputs.size(), inputs.size());
  }
  for (size_t at = 0; at < inputs.size(); ++at) {
    const TensorType& wanted = graph[graph.inputs[at].value].type;
    if (inputs[at].type != wanted) {
      fail(ErrorKind::Input, "input '{}' must be {}, but is {}", graph.inputs[at].name, to_text(wanted),
           to_text(inputs[at].type));
    }
    ensure(std::ssize(inputs[at].bytes.data) == element_count(wanted.shape) * size_bytes(wanted.format),
           "the bytes of input '{}' do not match its type", graph.inputs[at].name);
  }
}

Constant contents_of(const primitive::State& state, const TensorType& type, const States& states) {
  if (const auto known = states.find(state.name); known != states.end()) return known->second;
  if (state.initial) return *state.initial;
  const Constant zero = store(working_format(type.format), {}, std::vector<int64_t>{0});
  return with_view(zero, [&](const View& view) { return view.broadcast(type.shape); });
}

std::vector<Tensor> collect_outputs(const Graph& graph, const std::vector<Constant>& values) {
  std::vector<Constant> results;
  for (const Graph::Port& port : graph.outputs) results.push_back(values[index_of(port.value)]);
  const size_t own = results.size() - graph.counts.size();
  for (size_t at = 0; at < graph.counts.size(); ++at) {
    Constant& result = results[graph.counts[at].output];
    Shape shape = result.view.shape;
    const int64_t stored = read_integers(results[own + at])[0];
    const int64_t count = stored == kSqueezedCount ? 1 : stored;
    const int64_t bound = std::exchange(shape[graph.counts[at].axis], count);
    if (count < 0 || count > bound) {
      fail(ErrorKind::Run, "an output has size {} along axis {}, outside its bound of {}", count, graph.counts[at].axis,
           bound);
    }
    result = leading_part(result, shape);
    if (stored != kSqueezedCount) continue;
    shape.erase(shape.begin() + graph.counts[at].axis);
    result = reshaped(result, shape).value();
  }
  std::vector<Tensor> outputs;
  for (size_t at = 0; at < own; ++at)
    outputs.push_back(Tensor::of(results[at], graph[graph.outputs[at].value].type.format));
  return outputs;
}

}  // namespace

Tensor Tensor::of(const Constant& constant, Format format) {
  return {{format, constant.view.shape}, materialise(constant, format).source->bytes};
}

Tensor Tensor::of_floats(const TensorType& type, const std::vector<double>& values) {
  return of(store(type.format, type.shape, values), type.format);
}

Tensor Tensor::of_integers(const TensorType& type, const std::vector<int64_t>& values) {
  return of(store(type.format, type.shape, values), type.format);
}

std::vector<double> Tensor::floats() const { return read_floats(as_constant(*this)); }
std::vector<int64_t> Tensor::integers() const { return read_integers(as_constant(*this)); }

Constant evaluate(const Node& node, std::span<const Constant> operands) {
  const bool on_floats =
      std::ranges::any_of(operands, [](const Constant& operand) { return is_float(operand.source->format); });
  return on_floats ? std::visit(Evaluator<double>(node, operands), node.primitive)
                   : std::visit(Evaluator<int64_t>(node, operands), node.primitive);
}

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs) {
  States states;
  return interpret(graph, inputs, states);
}

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs, States& states) {
  check_inputs(graph, inputs);
  std::vector<int32_t> uses_left = count_uses(graph);
  std::vector<Constant> values(graph.nodes.size());
  std::map<std::string, Constant> updates;
  for (size_t at = 0; at < inputs.size(); ++at) values[index_of(graph.inputs[at].value)] = as_constant(inputs[at]);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    if (const auto* state = as<primitive::State>(node)) values[at] = contents_of(*state, node.type, states);
    if (is_any_of<primitive::Input, primitive::State>(node)) continue;
    std::vector<Constant> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(values[index_of(input)]);
      if (--uses_left[index_of(input)] == 0) values[index_of(input)] = {};
    }
    values[at] = evaluate(node, operands);
    if (is_any_of<primitive::Update>(node)) updates[as<primitive::State>(graph[node.inputs[0]])->name] = values[at];
  }
  for (auto& [name, value] : updates) states[name] = std::move(value);
  return collect_outputs(graph, values);
}

}  // namespace tilecast
