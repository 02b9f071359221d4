#include "graph/rules.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "graph/host_ops.h"
#include "graph/queries.h"
#include "support/error.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

bool all_within(const Shape& values, int64_t least, int64_t most) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= most; });
}

bool stays_inside(const Constant& constant) {
  const View& view = constant.view;
  if (!constant.source || view.strides.size() != view.shape.size()) return false;
  if (element_count(view.shape) == 0) return true;
  int64_t first = view.offset;
  int64_t last = view.offset;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    (view.strides[axis] < 0 ? first : last) += view.strides[axis] * (view.shape[axis] - 1);
  }
  const Constant::Source& source = *constant.source;
  const int64_t bytes = std::ssize(source.bytes.data);
  return first >= 0 && last < source.elements && (bytes == 0 || bytes == source.elements * size_bytes(source.format));
}

Shape with_last_two(Shape shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

class Rules {
 public:
  Rules(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), shape_(node.type.shape), rank_(std::ssize(shape_)) {}

  void operator()(const primitive::Input& /*input*/) const { takes(0); }

  void operator()(const primitive::Literal& literal) const {
    takes(0);
    const Constant& constant = literal.constant;
    require(constant.view.shape == shape_ && stays_inside(constant), "the data must match the shape");
    const Format stored = constant.source->format;
    require(stored == node_.type.format || (is_float(stored) && is_float(node_.type.format)),
            "the data must be of the value's format");
    if (const auto& scale = constant.scale) {
      require(is_float(stored) && !scale->scale && scale->view.shape == shape_ && stays_inside(*scale),
              "a scale must match its float constant");
    }
  }

  void operator()(const primitive::Elementwise& elementwise) const {
    const ArithmeticInfo& info = info_of(elementwise.op);
    require(std::ssize(node_.inputs) == info.sources, "the number of operands is wrong");
    const Format format = graph_[node_.inputs.back()].type.format;
    for (int at = 0; at < info.sources; ++at) {
      require(shape(at) == shape_, "the operands must have one shape");
      if (elementwise.op == Arithmetic::Select && at == 0) {
        require(type(at).format == Format::Bool, "the condition must be bool");
      } else {
        require(type(at).format == format, "the operands must have one type");
      }
    }
    require(info.domain != ArithmeticInfo::Floats || is_float(format), "the operands must be floats");
    require(info.domain != ArithmeticInfo::Integers || !is_float(format), "the operands must be integers or bool");
    require(elementwise.op == Arithmetic::Convert ||
                node_.type.format == (is_comparison(elementwise.op) ? Format::Bool : format),
            "the result's type is wrong");
  }

  void operator()(const primitive::Reshape& /*reshape*/) const {
    takes(1);
    require(element_count(shape(0)) == element_count(shape_), "the number of elements must stay the same");
  }

  void operator()(const primitive::Transpose& transpose) const {
    takes(1);
    Shape axes(shape(0).size());
    std::iota(axes.begin(), axes.end(), 0);
    require(std::ranges::is_permutation(transpose.order, axes), "the order must name each axis once");
    gives(permuted(shape(0), transpose.order));
  }

  void operator()(const primitive::Slice& slice) const {
    takes(1);
    per_axis({&shape(0), &slice.starts, &slice.steps});
    for (int64_t axis = 0; axis < rank_; ++axis) {
      if (shape_[axis] == 0) continue;
      const int64_t start = slice.starts[axis];
      const int64_t step = slice.steps[axis];
      require(start >= 0 && start < shape(0)[axis], "the start must lie inside the tensor");
      const int64_t room = step > 0 ? shape(0)[axis] - 1 - start : -start;
      require(step != 0 && room / step >= shape_[axis] - 1, "the slice must end inside the tensor");
    }
  }

  void operator()(const primitive::Broadcast& /*broadcast*/) const {
    takes(1);
    require(
        std::ssize(shape(0)) <= rank_ && std::equal(shape(0).rbegin(), shape(0).rend(), shape_.rbegin(),
                                                    [](int64_t from, int64_t to) { return from == to || from == 1; }),
        "only axes of size 1 can grow");
  }

  void operator()(const primitive::Concat& concat) const {
    takes(std::max<size_t>(node_.inputs.size(), 1));
    require(concat.axis >= 0 && concat.axis < rank_, "the axis is out of range");
    int64_t total = 0;
    for (size_t at = 0; at < node_.inputs.size(); ++at) {
      Shape part = shape(at);
      require(std::ssize(part) == rank_, "the parts must have one rank");
      total += std::exchange(part[concat.axis], shape_[concat.axis]);
      require(part == shape_, "the parts must agree on every other axis");
    }
    require(total == shape_[concat.axis], "the parts must add up to the result");
  }

  void operator()(const primitive::Pad& pad) const {
    takes(1);
    per_axis({&shape(0), &pad.before});
    for (int64_t axis = 0; axis < rank_; ++axis) {
      require(pad.before[axis] >= 0 && pad.before[axis] <= shape_[axis] - shape(0)[axis], "no amount may be negative");
    }
  }

  void operator()(const primitive::Gather& gather) const {
    require(node_.inputs.size() == 2 && type(0).format == node_.type.format, "it takes a table and indices");
    require(!is_float(type(1).format) && type(1).format != Format::Bool, "the indices must be integers");
    require(gather.axis >= 0 && gather.axis < std::ssize(shape(0)), "the axis is out of range");
    require(shape(0)[gather.axis] > 0 || element_count(shape_) == 0, "the table has no rows");
    Shape result = shape(0);
    result.insert(result.erase(result.begin() + gather.axis), shape(1).begin(), shape(1).end());
    gives(result);
  }

  void operator()(const primitive::Scatter& scatter) const {
    require(node_.inputs.size() == 3 && type(0) == node_.type && type(2).format == node_.type.format,
            "it takes a table, indices, and rows of the table's type");
    require(!is_float(type(1).format) && type(1).format != Format::Bool && shape(1).size() == 1,
            "the indices must be a list of integers");
    require(scatter.axis >= 0 && scatter.axis < rank_, "the axis is out of range");
    Shape rows = shape_;
    rows[scatter.axis] = shape(1)[0];
    require(shape(2) == rows, "there must be one row for each index");
  }

  void operator()(const primitive::State& state) const {
    takes(0);
    require(!state.name.empty(), "it must have a name");
    require(!state.spread_axis || all_within({*state.spread_axis}, 0, rank_ - 1), "the axis is out of range");
    require(!state.storage || (is_float(*state.storage) && is_float(node_.type.format)),
            "only floats choose a storage");
    if (state.initial) (*this)(primitive::Literal{*state.initial});
  }

  void operator()(const primitive::Update& /*update*/) const {
    takes(2);
    require(is_any_of<primitive::State>(graph_[node_.inputs[0]]), "only a state can be updated");
    require(shape(0) == shape_ && shape(1) == shape_, "the value must have the state's shape");
  }

  void operator()(const primitive::Reduce& reduce) const {
    takes(1);
    require(can_reduce(reduce.op), "this operation cannot reduce");
    require(all_within(reduce.axes, 0, std::ssize(shape(0)) - 1) &&
                std::ranges::adjacent_find(reduce.axes, std::greater_equal<>()) == reduce.axes.end(),
            "the axes must be in range and distinct");
    Shape result = shape(0);
    for (const int64_t axis : reduce.axes) result[axis] = 1;
    gives(result);
  }

  void operator()(const primitive::MatMul& /*matmul*/) const {
    takes_factors();
    matrices();
    require(shape(1) == with_last_two(shape(0), shape(0).back(), shape(1).back()),
            "the left's columns must match the right's rows");
    gives(with_last_two(shape(0), shape(0)[rank_ - 2], shape(1).back()));
  }

  void operator()(const primitive::GroupedMatMul& grouped) const {
    require(std::ssize(node_.inputs) == 3 + grouped.is_scaled + grouped.is_biased, "the number of operands is wrong");
    const bool is_by_bank = grouped.banks > 1 && shape(0).size() == 3 && shape(0)[1] == grouped.banks;
    require((shape(0).size() == 2 || is_by_bank) && shape(1).size() == 3 && shape(0).back() == shape(1)[1] &&
                shape(0).back() > 0,
            "the rows must be [R, K] and the weights [E, K, N]");
    const int64_t experts = shape(1)[0];
    require(grouped.banks >= 1 && experts % grouped.banks == 0, "the banks must divide the experts");
    require(type(2) == TensorType{Format::I32, {experts}}, "the sizes must be i32[E]");
    require(grouped.picks >= 1 && grouped.picks <= experts && shape(0)[0] % grouped.picks == 0,
            "each token must pick the same number of experts, from 1 to E");
    const Format left = type(0).format;
    const Format right = type(1).format;
    const Format result = node_.type.format;
    const bool on_codes = (right == Format::I8 || right == Format::F8) && (left == right || left == result);
    require(is_float(result) && (on_codes || (left == result && right == result)),
            "the factors must be of one float type");
    require(is_any_of<primitive::Literal, primitive::Unpack>(graph_[node_.inputs[1]]),
            "the weights must be a constant");
    for (size_t at = 3; at < node_.inputs.size(); ++at) {
      require(
          type(at) == TensorType{result, {experts, shape(1)[2]}} && constant_of(graph_[node_.inputs[at]]) != nullptr,
          "scales and a bias must be constants [E, N] of the result's type");
    }
    gives(grouped.banks > 1 ? Shape{shape(0)[0], grouped.banks, shape(1)[2]} : Shape{shape(0)[0], shape(1)[2]});
  }

  void operator()(const primitive::Conv& conv) const {
    takes_factors();
    matrices();
    check_window(conv.window, Shape(shape(1).begin(), shape(1).end() - 2), shape(0));
    require(conv.groups >= 1 && shape(0).back() % conv.groups == 0 && shape(1).back() % conv.groups == 0,
            "the groups must divide the input and output channels");
    require(shape(1)[rank_ - 2] == shape(0).back() / conv.groups,
            "the weights must have as many channels as one group of the input");
    require(shape_[0] == shape(0)[0] && shape_.back() == shape(1).back(), "the result's shape is wrong");
  }

  void operator()(const primitive::Pool& pool) const {
    takes(1);
    matrices();
    check_window(pool.window, pool.kernel, shape(0));
    require(pool.op == Arithmetic::Add || pool.op == Arithmetic::Max, "a pool is a sum or a maximum");
    require(shape_[0] == shape(0)[0] && shape_.back() == shape(0).back(), "the result's shape is wrong");
  }

  void operator()(const primitive::Attention& attention) const {
    takes(std::clamp<size_t>(node_.inputs.size(), 3, 4));
    matrices();
    require(is_float(node_.type.format) && std::isfinite(attention.scale), "it takes floats and a finite scale");
    const int64_t queries = shape(0)[rank_ - 2];
    const int64_t keys = shape(1)[rank_ - 2];
    require(shape(0).back() > 0 && shape(1) == with_last_two(shape(0), keys, shape(0).back()),
            "queries and keys must have one depth, above 0");
    require(shape(2) == with_last_two(shape(0), keys, shape(2).back()), "there must be one value for each key");
    require(node_.inputs.size() == 3 || shape(3) == with_last_two(shape(0), queries, keys),
            "the bias must have the scores' shape");
    gives(with_last_two(shape(0), queries, shape(2).back()));
  }

  void operator()(const primitive::PagedAttention& attention) const {
    using enum primitive::PagedAttention::Operand;
    const size_t count = node_.inputs.size();
    require(count >= Optional && count <= Optional + 3, "the number of operands is wrong");
    require(is_float(node_.type.format) && std::isfinite(attention.scale) && attention.soft_cap >= 0,
            "it takes floats, a finite scale and a cap that is not negative");
    require(shape(Queries).size() == 5 && shape(Values).size() == 4 && shape(Tables).size() == 2 &&
                shape(KeyPool).size() == 3 && element_count(shape(Queries)) > 0 && element_count(shape(Values)) > 0,
            "an operand has the wrong rank, or is empty");
    const auto [s, q, h, g, d] = std::tuple(shape(0)[0], shape(0)[1], shape(0)[2], shape(0)[3], shape(0)[4]);
    const auto [e, rows, blocks] = std::tuple(shape(Values)[3], shape(KeyPool)[0], shape(Tables)[1]);
    const auto floats = [&](const Shape& shape) { return TensorType{node_.type.format, shape}; };
    require(type(Queries) == floats({s, q, h, g, d}) && type(Keys) == floats({s, q, h, d}) &&
                type(Values) == floats({s, q, h, e}) && type(Bias) == floats({s, q, q}),
            "the new tokens' operands do not fit each other");
    require(is_pool(KeyPool, {rows, h, d}) && is_pool(ValuePool, {rows, h, e}),
            "each pool must be a state of [rows, heads, width] that is spread along its heads");
    require(type(Tables) == TensorType{Format::I32, {s, blocks}} && type(Lengths) == TensorType{Format::I32, {s}},
            "each sequence needs a table and a length, of i32");
    require(blocks > 0 && attention.block_rows > 0 && attention.block_rows <= rows / blocks,
            "the pools must hold a whole table's blocks");
    require(!attention.has_pool_bias(count) || type(Optional) == floats({s, q, blocks * attention.block_rows}),
            "the pooled keys' bias has the wrong type");
    require(!attention.has_factors(count) || (is_pool(count - 2, {rows, h}) && is_pool(count - 1, {rows, h})),
            "the factors must be pools of [rows, heads]");
    gives({s, q, h, g, e + 2});
  }

  void operator()(const primitive::Unpack& unpack) const {
    const size_t count = node_.inputs.size();
    const auto is_constant = [&](ValueId input) { return constant_of(graph_[input]) != nullptr; };
    require((count == 2 || count == 3) && std::ranges::all_of(node_.inputs, is_constant) && is_float(node_.type.format),
            "it takes two or three constants, and gives floats");
    const bool is_paired = unpack.codes == Format::I4Low || unpack.codes == Format::F4Low;
    require(is_paired ? type(0).format == Format::U8
                      : type(0).format == unpack.codes && (unpack.codes == Format::I8 || unpack.codes == Format::F8),
            "the codes must be i8, f8, or pairs of four bits in u8");
    require(is_float(type(1).format) || type(1).format == Format::U8, "the scales must be floats, or exponents in u8");
    require(count == 2 || type(2) == TensorType{Format::I8, shape(1)}, "each scale needs one zero point, of i8");
    matrices();
    const int64_t rows = shape(0)[rank_ - 2];
    const int64_t groups = shape(1)[rank_ - 2];
    require(groups > 0 && rows % groups == 0 && shape(1) == with_last_two(shape(0), groups, shape_.back()),
            "there must be one scale for each group");
    gives(with_last_two(shape(0), is_paired ? 2 * rows : rows, shape(0).back()));
  }

  void operator()(const primitive::HostOp& call) const {
    const std::vector<host::Array> results = signature_of(graph_, call, node_.inputs).results;
    require(call.result < results.size() && results[call.result].format == node_.type.format, "it has no such result");
    gives(results[call.result].shape);
  }

  void operator()(const primitive::Control& control) const {
    size_t next = control.is_loop() ? 0 : 1;
    for (const auto& body : control.bodies) {
      for (const Graph::Port& port : body->inputs) {
        require(next < node_.inputs.size() && type(next++) == (*body)[port.value].type, "an operand does not fit");
      }
      require(control.result < body->outputs.size() && (*body)[body->outputs[control.result].value].type == node_.type,
              "the result's type is wrong");
    }
    require(next == node_.inputs.size(), "the number of operands is wrong");
  }

 private:
  bool is_pool(size_t input, const Shape& wanted) const {
    const Node* pool = &graph_[node_.inputs[input]];
    if (const auto* slice = as<primitive::Slice>(*pool)) {
      if (!all_within(slice->starts, 0, 0) || !all_within(slice->steps, 1, 1)) return false;
      pool = &graph_[pool->inputs[0]];
    }
    const auto* state = as<primitive::State>(*pool);
    return state != nullptr && state->spread_axis == 1 && shape(input) == wanted &&
           std::equal(wanted.begin(), wanted.begin() + 2, pool->type.shape.begin()) &&
           (is_float(pool->type.format) || pool->type.format == Format::I8);
  }

  const TensorType& type(size_t input) const { return graph_[node_.inputs[input]].type; }
  const Shape& shape(size_t input) const { return type(input).shape; }

  void require(bool holds, std::string_view rule) const {
    if (holds) return;
    std::string operands;
    for (size_t at = 0; at < node_.inputs.size(); ++at) operands += (at == 0 ? " of " : " and ") + to_text(type(at));
    fail(ErrorKind::Model, "{}{} into {}: {}", name_of(node_.primitive), operands, to_text(node_.type), rule);
  }

  // So many inputs, all of the result's format.
  void takes(size_t count) const {
    require(node_.inputs.size() == count, "the number of operands is wrong");
    for (size_t at = 0; at < count; ++at)
      require(type(at).format == node_.type.format, "the operands must have one type");
  }

  void takes_factors() const {
    require(node_.inputs.size() == 2, "the number of operands is wrong");
    const Format left = type(0).format;
    const Format right = type(1).format;
    const Format result = node_.type.format;
    const bool on_integers = (left == Format::I8 || left == Format::U8) && right == Format::I8 && result == Format::I32;
    const bool on_floats = is_float(left) && (right == Format::I8 || right == Format::F8) && is_float(result);
    if (!on_integers && !on_floats) takes(2);
  }

  void gives(const Shape& result) const { require(result == shape_, "the result's shape is wrong"); }

  void per_axis(std::initializer_list<const Shape*> lists) const {
    for (const Shape* list : lists) require(std::ssize(*list) == rank_, "there must be one entry for each axis");
  }

  void matrices() const {
    for (size_t at = 0; at < node_.inputs.size(); ++at) {
      require(rank_ >= 2 && std::ssize(shape(at)) == rank_, "the operands must have one rank, at least 2");
    }
  }

  const Graph& graph_;
  const Node& node_;
  const Shape& shape_;
  int64_t rank_;
};

void verify_node(const Graph& graph, size_t at) {
  const Node& node = graph.nodes[at];
  for (const ValueId input : node.inputs) ensure(index_of(input) < at, "%{} reads a value made after it", at);
  for (const int32_t layer : node.layers) {
    ensure(layer >= 0 && layer < std::ssize(graph.layer_names), "%{} names a layer that does not exist", at);
  }
  try {
    check_node(graph, node);
  } catch (const Error& error) {
    throw InternalError(fmt::format("%{}: {}", at, error.what()));
  }
}

}  // namespace

void check_shape(const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) {
    fail(ErrorKind::Unsupported, "a tensor has {} axes, and the limit is {}", shape.size(), kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(ErrorKind::Model, "the shape {} has a negative size", shape_text(shape));
    if (extent > kMaxElements / count) {
      fail(ErrorKind::Unsupported, "the shape {} is beyond the limit of {} elements", shape_text(shape), kMaxElements);
    }
    count *= std::max<int64_t>(extent, 1);
  }
}

void check_window(const SlidingWindow& window, const Shape& kernel, const Shape& image) {
  if (image.size() < 3) fail(ErrorKind::Model, "the input {} has no spatial axis", shape_text(image));
  const auto check = [&](std::string_view name, const Shape& values, int64_t least) {
    if (values.size() != image.size() - 2 || !all_within(values, least, kMaxWindowStep)) {
      fail(ErrorKind::Model, "the {} {} must be {} numbers from {} to {}", name, shape_text(values), image.size() - 2,
           least, kMaxWindowStep);
    }
  };
  check("kernel", kernel, 1);
  check("strides", window.strides, 1);
  check("dilations", window.dilations, 1);
  check("pads", window.pads_before, 0);
}

void check_window(const SlidingWindow& window, const Shape& pads_after, const Shape& kernel, const Shape& image) {
  check_window(window, kernel, image);
  check_window({window.strides, window.dilations, pads_after}, kernel, image);
}

void check_node(const Graph& graph, const Node& node) {
  check_shape(node.type.shape);
  if (node.type.format == Format::Dlf16) fail(ErrorKind::Model, "dlf16 is a precision, not a type of the model's");
  std::visit(Rules(graph, node), node.primitive);
}

void verify(const Graph& graph) {
  std::vector<int32_t> ports(graph.nodes.size());
  for (const Graph::Port& port : graph.inputs) {
    ensure(index_of(port.value) < ports.size(), "input '{}' has no node", port.name);
    ++ports[index_of(port.value)];
  }
  for (const Graph::Port& port : graph.outputs) {
    ensure(index_of(port.value) < ports.size(), "output '{}' has no node", port.name);
  }
  std::unordered_set<ValueId> updated;
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    verify_node(graph, at);
    if (is_any_of<primitive::Update>(graph.nodes[at])) {
      ensure(updated.insert(graph.nodes[at].inputs[0]).second, "%{} updates a state again", at);
    }
    const bool is_input = std::holds_alternative<primitive::Input>(graph.nodes[at].primitive);
    ensure(ports[at] == (is_input ? 1 : 0), "%{} is listed as an input {} times", at, ports[at]);
  }
}

}  // namespace tilecast
