// Each primitive on bounded values, from the same primitive on whole tensors.
#include <algorithm>
#include <limits>
#include <utility>

#include "graph/bounded.h"
#include "graph/compositions/live_axes.h"
#include "graph/compositions/movement.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// Counts that differ at run time trap.
void add_count(Counts& counts, int64_t axis, const Value& count) {
  const auto [known, is_new] = counts.emplace(axis, count);
  if (!is_new) known->second = agreed_size(known->second, count);
}

class Carrier {
 public:
  Carrier(GraphBuilder& builder, Node node) : builder_(builder), node_(std::move(node)) {
    for (size_t at = 0; at < node_.inputs.size(); ++at) wholes_.push_back(padded(input(at)));
  }

  Value operator()(const primitive::Elementwise& /*elementwise*/) { return result(common_counts()); }

  Value operator()(const primitive::Transpose& transpose) {
    Counts counts;
    for (const auto& [axis, count] : counts_of(input(0))) counts.emplace(inverse_order(transpose.order)[axis], count);
    return result(counts);
  }

  Value operator()(const primitive::Broadcast& /*broadcast*/) {
    Counts counts;
    for (const auto& [axis, count] : counts_of(input(0))) counts.emplace(axis + rank() - input(0).rank(), count);
    return result(counts);
  }

  // A slice along such an axis may have been worked out from the bound.
  Value operator()(const primitive::Slice& slice) {
    for (const auto& [axis, count] : counts_of(input(0))) {
      if (slice.steps[axis] != 1 || node_.type.shape[axis] != input(0).extent(axis)) refuse();
    }
    return result(counts_of(input(0)));
  }

  Value operator()(const primitive::Pad& pad) {
    Counts counts = counts_of(input(0));
    Shape extended;
    for (auto& [axis, count] : counts) {
      const int64_t added = node_.type.shape[axis] - input(0).extent(axis);
      if (added > pad.before[axis]) extended.push_back(axis);
      if (added > 0) count = count + real(added);
    }
    wholes_[0] = padded(padded_along(input(0), extended, input(0).scalar(pad.fill)));
    return result(counts);
  }

  Value operator()(const primitive::Reduce& reduce) {
    Counts counts = counts_of(input(0));
    for (const int64_t axis : reduce.axes) counts.erase(axis);
    wholes_[0] = hidden_padding(input(0), reduce.axes, reduce.op);
    return result(counts);
  }

  // The builder's own convolutions and pools go through slide_bounded, which knows the padding at the far ends.
  Value operator()(const primitive::Conv& /*conv*/) {
    const Counts counts = counts_of(input(0));
    if (bounded_axis(input(1)) || counts.size() != counts.count(0)) refuse();
    return result(counts);
  }

  Value operator()(const primitive::MatMul& /*matmul*/) {
    if (is_bounded(input(0), -1) != is_bounded(input(1), -2)) refuse();
    Counts counts = counts_beside(0, rank() - 1);
    for (const auto& [axis, count] : counts_beside(1, rank() - 2)) add_count(counts, axis, count);
    if (!is_bounded(input(0), -1)) return result(counts);
    const Value depth = agreed_size(size_along(input(0), -1), size_along(input(1), -2));
    wholes_ = {hidden_padding(bounded(input(0), -1, depth), {-1}, Add),
               hidden_padding(bounded(input(1), -2, depth), {-2}, Add)};
    return result(counts);
  }

  Value operator()(const primitive::Attention& /*attention*/) {
    const int64_t rows = rank() - 2;
    if (is_bounded(input(0), -1) || is_bounded(input(1), -1)) refuse();
    if (is_bounded(input(1), rows) != is_bounded(input(2), rows)) refuse();
    Counts counts = counts_of(input(0));
    for (const size_t at : {1, 2}) {
      for (const auto& [axis, count] : counts_beside(at, rows)) add_count(counts, axis, count);
    }
    if (!is_bounded(input(1), rows)) return result(counts);
    const Value keys = agreed_size(size_along(input(1), rows), size_along(input(2), rows));
    for (const size_t at : {1, 2}) wholes_[at] = hidden_padding(bounded(input(at), rows, keys), {rows}, Add);
    const Value zero = input(0).scalar(0);
    const Value bias =
        select(compose::iota(builder_, input(1).extent(rows)).apply(Less, keys), wholes_.size() > 3 ? wholes_[3] : zero,
               zero.scalar(-std::numeric_limits<double>::infinity()));
    wholes_.erase(wholes_.begin() + 3, wholes_.end());
    wholes_.push_back(bias.broadcast(input(0).shape_with(-1, input(1).extent(rows))));
    return result(counts);
  }

  // An axis may take in those after it, or give some up, since its padding then still comes last.
  Value operator()(const primitive::Reshape& /*reshape*/) {
    const Shape from = input(0).shape();
    const Shape& to = node_.type.shape;
    Counts counts;
    for (const auto& [axis, count] : counts_of(input(0))) {
      const int64_t outer = element_count(std::span(from).first(axis));
      int64_t at = 0;
      while (at < rank() && (element_count(std::span(to).first(at)) != outer || to[at] <= 1)) ++at;
      if (at == rank()) refuse();
      const bool merges = to[at] % from[axis] == 0;
      if (!merges && (from[axis] % to[at] != 0 || known_size(count.apply(Rem, real(from[axis] / to[at]))) != 0))
        refuse();
      counts.emplace(at, merges ? count * real(to[at] / from[axis]) : count / real(from[axis] / to[at]));
    }
    return result(counts);
  }

  Value operator()(const primitive::Concat& concat) {
    const int64_t axis = concat.axis;
    Counts counts;
    Value total = size_along(input(0), axis).scalar(0);
    bool has_gaps = false;
    for (size_t at = 0; at < wholes_.size(); ++at) {
      for (const auto& [other, count] : counts_beside(at, axis)) add_count(counts, other, count);
      has_gaps = has_gaps || (input(at).extent(axis) > 0 && !known_size(total));
      total = as_size(total + size_along(input(at), axis));
    }
    counts.emplace(axis, total);
    if (!has_gaps) return result(counts);
    // Sizes such as n and 100 - n need less room together than apart.
    const int64_t extent = node_.type.shape[axis];
    const auto needed = static_cast<int64_t>(std::min(ends_of(total).most, real(extent)));
    const Value positions = compose::iota(builder_, known_size(total) ? needed : extent);
    Value sources = positions;
    Value end = total.scalar(0);
    for (size_t at = 0; at + 1 < wholes_.size(); ++at) {
      const Value count = size_along(input(at), axis);
      end = as_size(end + count);
      if (known_size(count)) continue;
      sources = sources + select(positions.apply(Less, end), end.scalar(0), real(input(at).extent(axis)) - count);
    }
    return bounded(result({}).gather(select(positions.apply(Less, total), sources, total.scalar(0)), axis), counts);
  }

  Value operator()(const primitive::Gather& gather) {
    // A list of constant indices may have been worked out from the bound, as a resize's is.
    if (is_bounded(input(0), gather.axis) && builder_.contents(input(1)) && input(1).rank() > 0) refuse();
    return compose::pick(input(0), input(1), gather.axis);
  }

  Value operator()(const auto& /*other*/) { refuse(); }

 private:
  Value input(size_t at) const { return {builder_, node_.inputs[at]}; }
  int64_t rank() const { return std::ssize(node_.type.shape); }

  [[noreturn]] void refuse() const {
    const auto* call = std::get_if<primitive::HostOp>(&node_.primitive);
    refuse_bounded(builder_, call != nullptr ? call->name : name_of(node_.primitive));
  }

  Counts counts_beside(size_t at, int64_t axis) const {
    Counts counts = counts_of(input(at));
    counts.erase(axis);
    return counts;
  }

  Counts common_counts() const {
    Counts counts;
    for (size_t at = 0; at < node_.inputs.size(); ++at) {
      for (const auto& [axis, count] : counts_of(input(at))) add_count(counts, axis, count);
    }
    return counts;
  }

  Value result(const Counts& counts) const {
    return bounded({builder_, builder_.add(node_.primitive, {wholes_.begin(), wholes_.end()}, node_.type)}, counts);
  }

  GraphBuilder& builder_;
  Node node_;
  std::vector<Value> wholes_;
};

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

}  // namespace tilecast
