#include "graph/bounded.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "graph/compositions/indexing.h"
#include "graph/compositions/movement.h"
#include "graph/elements.h"
#include "graph/interpreter.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// Gives each primitive's result, from the same primitive on whole tensors.
class Carrier {
 public:
  Carrier(GraphBuilder& builder, Node node) : builder_(builder), node_(std::move(node)) {}

  Value operator()(const primitive::Elementwise& /*elementwise*/) { return result(common_axis()); }
  Value operator()(const primitive::Transpose& transpose) { return result(inverse_order(transpose.order)[axis()]); }
  Value operator()(const primitive::Broadcast& /*broadcast*/) { return result(axis() + rank() - input(0).rank()); }
  Value operator()(const primitive::Slice& slice) { return beside_if(slice.steps[axis()] == 1); }
  Value operator()(const primitive::Pad& /*pad*/) { return beside_if(true); }
  Value operator()(const primitive::Reduce& /*reduce*/) { return beside_if(true); }
  Value operator()(const primitive::Conv& /*conv*/) { return beside_if(!bounded_axis(input(1)) && axis() == 0); }
  Value operator()(const primitive::Pool& /*pool*/) { return beside_if(axis() == 0); }

  Value operator()(const primitive::MatMul& /*matmul*/) {
    if (bounded_axis(input(0)) == rank() - 1 || bounded_axis(input(1)) == rank() - 2) refuse();
    return result(common_axis());
  }

  // The axis may take in those after it, since its padding then still comes last.
  Value operator()(const primitive::Reshape& /*reshape*/) {
    const Shape from = input(0).shape();
    const int64_t outer = element_count(std::span(from).first(axis()));
    const Shape& to = node_.type.shape;
    for (int64_t at = 0; at < rank(); ++at) {
      if (element_count(std::span(to).first(at)) != outer || to[at] == 0 || to[at] % from[axis()] != 0) continue;
      const int64_t merged = to[at] / from[axis()];
      const Value count = size_along(input(0), axis());
      return bounded(whole(), at, merged == 1 ? count : count * static_cast<double>(merged));
    }
    refuse();
  }

  Value operator()(const primitive::Concat& concat) {
    const int64_t axis = common_axis();
    if (axis != concat.axis) return result(axis);
    const Value positions = compose::iota(builder_, node_.type.shape[axis]);
    Value sources = positions;
    Value total = positions.scalar(0);
    for (size_t at = 0; at < node_.inputs.size(); ++at) {
      const Value count = size_along(input(at), axis);
      total = total + count;
      const Value gap = static_cast<double>(input(at).extent(axis)) - count;
      sources = sources + select(positions.apply(Less, total), gap.scalar(0), gap);
    }
    return bounded(whole().gather(select(positions.apply(Less, total), sources, total.scalar(0)), axis), axis, total);
  }

  Value operator()(const primitive::Gather& gather) {
    const std::optional<int64_t> table_axis = bounded_axis(input(0));
    const Value indices = table_axis == gather.axis ? within_count(gather.axis) : input(1);
    const Value rows = padded(input(0)).gather(padded(indices, indices.scalar(0)), gather.axis);
    const std::optional<int64_t> index_axis = bounded_axis(indices);
    if (table_axis && table_axis != gather.axis) {
      if (index_axis) refuse();
      return bounded(rows, *table_axis + (*table_axis > gather.axis ? indices.rank() - 1 : 0),
                     size_along(input(0), *table_axis));
    }
    return index_axis ? bounded(rows, gather.axis + *index_axis, size_along(indices, *index_axis)) : rows;
  }

  Value operator()(const auto& /*other*/) { refuse(); }

 private:
  Value input(size_t at) const { return {builder_, node_.inputs[at]}; }
  int64_t rank() const { return std::ssize(node_.type.shape); }
  int64_t axis() const { return bounded_axis(input(0)).value(); }

  [[noreturn]] void refuse() const {
    const auto* call = std::get_if<primitive::HostOp>(&node_.primitive);
    builder_.refuse(ErrorKind::Unsupported,
                    fmt::format("{} cannot work along an axis whose size depends on data; cut the model before this "
                                "layer, and do the rest on its outputs",
                                call != nullptr ? call->name : name_of(node_.primitive)));
  }

  Value whole() const {
    std::vector<ValueId> inputs;
    for (size_t at = 0; at < node_.inputs.size(); ++at) inputs.push_back(padded(input(at)));
    return {builder_, builder_.add(node_.primitive, std::move(inputs), node_.type)};
  }

  int64_t common_axis() const {
    std::optional<int64_t> common;
    for (size_t at = 0; at < node_.inputs.size(); ++at) {
      const std::optional<int64_t> own = bounded_axis(input(at));
      if (own && common && own != common) refuse();
      if (own) common = own;
    }
    return common.value();
  }

  // Counts that differ at run time trap, as an index out of range.
  Value result(int64_t axis) const {
    std::optional<Value> count;
    for (const ValueId input : node_.inputs) {
      const GraphBuilder::Bound* bound = builder_.bound_of(input);
      if (bound == nullptr) continue;
      const Value own(builder_, bound->count);
      if (!count) count = own;
      if (ValueId{*count} == bound->count) continue;
      count = count->reshape({1}).gather(select(count->apply(Equal, own), own.scalar(0), own.scalar(1)));
    }
    return bounded(whole(), axis, count.value());
  }

  // For a primitive that works on the other axes.
  Value beside_if(bool holds) const {
    if (!holds || node_.type.shape[axis()] != input(0).extent(axis())) refuse();
    return result(axis());
  }

  // Negative indices count from the real end, and those in the padding trap.
  Value within_count(int64_t axis) const {
    // A list of constant indices may have been worked out from the bound, as a resize's is.
    if (builder_.contents(input(1)) && input(1).rank() > 0) refuse();
    const Value count = size_along(input(0), axis);
    const Value position = compose::from_front(input(1), count);
    const Value inside = compose::is_inside(position, count);
    return select(inside, position, count.scalar(static_cast<double>(input(0).extent(axis))));
  }

  GraphBuilder& builder_;
  Node node_;
};

// Whether sizes are followed through the node.
bool is_simple(const Node& node) {
  using namespace primitive;
  return is_view(node) || is_any_of<Elementwise, Concat, Gather, Reduce>(node);
}

// Empty if the sizes depend on anything but constants, and counts to which `given` gives a number.
std::optional<Shape> with_counts(const Value& sizes, const std::function<std::optional<int64_t>(ValueId)>& given) {
  const GraphBuilder& builder = sizes.builder();
  std::map<ValueId, Constant> known;
  for (std::vector<ValueId> pending = {sizes}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!known.try_emplace(value).second || given(value)) continue;
    const Node& node = builder.node(value);
    if (builder.bound_of(value) != nullptr || (!is_simple(node) && !builder.contents(value))) return std::nullopt;
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  for (auto& [value, constant] : known) {
    if (const auto count = given(value)) {
      constant = store(Format::I64, {}, Shape{*count});
      continue;
    }
    std::vector<Constant> operands;
    for (const ValueId input : builder.node(value).inputs) operands.push_back(known.at(input));
    constant = evaluate(builder.node(value), operands);
  }
  return read_integers(known.at(sizes));
}

std::optional<Shape> with_counts_at_most(const Value& sizes, int64_t most) {
  return with_counts(sizes, [&](ValueId value) -> std::optional<int64_t> {
    const std::optional<int64_t> largest = sizes.builder().largest_count(value);
    return largest ? std::optional<int64_t>(std::min(*largest, most)) : std::nullopt;
  });
}

// The sizes with one count at its bound and the rest at 0, for each count that does not follow from others.
std::vector<Shape> with_each_count_alone(const Value& sizes) {
  const GraphBuilder& builder = sizes.builder();
  std::set<ValueId> counts;
  const auto with_only = [&](std::optional<ValueId> full) -> std::optional<Shape> {
    try {
      return with_counts(sizes, [&](ValueId value) -> std::optional<int64_t> {
        const std::optional<int64_t> largest = builder.largest_count(value);
        if (!largest || is_simple(builder.node(value))) return std::nullopt;
        counts.insert(value);
        return full == value ? *largest : 0;
      });
    } catch (const Error&) {
      return std::nullopt;  // counts that must be equal trap when they differ
    }
  };
  with_only(std::nullopt);
  std::vector<Shape> results;
  for (const ValueId count : std::vector<ValueId>(counts.begin(), counts.end())) {
    if (const std::optional<Shape> result = with_only(count)) results.push_back(*result);
  }
  return results;
}

}  // namespace

ValueId add_bounded(GraphBuilder& builder, Node node) {
  try {
    return std::visit(Carrier(builder, node), node.primitive);
  } catch (const Error& error) {
    // An empty result keeps its count where it can, but has no element that padding could reach.
    if (error.kind() != ErrorKind::Unsupported || element_count(node.type.shape) > 0) throw;
    return builder.constant(node.type, {});
  }
}

Value bounded(const Value& x, int64_t axis, const Value& count) {
  GraphBuilder& builder = x.builder();
  if (bounded_axis(x)) builder.refuse(ErrorKind::Unsupported, "only one axis's size may depend on data");
  const Value size = count.reshape({}).convert(Format::I64);
  if (const auto known = builder.contents(size)) return x.slice(axis, 0, read_integers(*known)[0]);
  if (x.extent(axis) == 0) return x;
  // An extent of 1 would be squeezed and broadcast as if it were the real one.
  const Value whole = x.extent(axis) == 1 ? x.pad(axis, 0, 1) : x;
  return x.with(builder.with_bound({whole, x.axis(axis), size}, x.extent(axis)));
}

Value padded(const Value& x) {
  const GraphBuilder::Bound* bound = x.builder().bound_of(x);
  return bound != nullptr ? x.with(bound->whole) : x;
}

Value padded(const Value& x, const Value& fill) {
  const std::optional<int64_t> axis = bounded_axis(x);
  if (!axis) return x;
  return select(compose::positions_along(padded(x), *axis).apply(Less, size_along(x, *axis)), padded(x), fill);
}

Value neutrally_padded(const Value& x, Arithmetic op) {
  return padded(x, x.with(x.builder().identity({x.format(), {}}, op)));
}

std::optional<int64_t> bounded_axis(const Value& x) {
  const GraphBuilder::Bound* bound = x.builder().bound_of(x);
  return bound != nullptr ? std::optional(bound->axis) : std::nullopt;
}

Value size_along(const Value& x, int64_t axis) {
  if (bounded_axis(x) == x.axis(axis)) return x.with(x.builder().bound_of(x)->count);
  return x.with(x.builder().integers({Format::I64, {}}, {x.extent(axis)}));
}

Value shape_of(const Value& x, int64_t first_axis, int64_t end_axis) {
  std::vector<Value> sizes{x.indices({})};
  for (int64_t axis = first_axis; axis < end_axis; ++axis) sizes.push_back(size_along(x, axis).reshape({1}));
  return concat(sizes, 0);
}

std::optional<SizeRange> range_of(const Value& sizes) {
  const std::optional<Shape> at_zero = is_float(sizes.format()) ? std::nullopt : with_counts_at_most(sizes, 0);
  if (!at_zero) return std::nullopt;
  SizeRange range{with_counts_at_most(sizes, INT64_MAX).value(), *at_zero};
  std::vector<Shape> samples = with_each_count_alone(sizes);
  samples.push_back(with_counts_at_most(sizes, 1).value());
  for (size_t at = 0; at < at_zero->size(); ++at) {
    const auto [least, most] = std::minmax(range.at_zero[at], range.at_bounds[at]);
    for (const Shape& sample : samples) {
      if (sample[at] < least || sample[at] > most) return std::nullopt;
    }
    range.varies.push_back(least != most);
  }
  return range;
}

}  // namespace tilecast
