#include "graph/control_flow.h"

#include <algorithm>
#include <span>

#include "graph/bounded.h"
#include "graph/elements.h"
#include "graph/queries.h"
#include "graph/size_table.h"

namespace tilecast {
namespace {

Value as_flag(const Value& condition) {
  condition.builder().require(element_count(condition.shape()) == 1, "a condition must be one element, not of shape {}",
                              shape_text(condition.shape()));
  return condition.reshape({}).convert(Format::Bool);
}

bool is_always_true(const Value& condition) {
  const std::optional<Constant> known = condition.builder().contents(as_flag(condition));
  return known && read_integers(*known)[0] != 0;
}

Value negated(const Value& condition) { return as_flag(condition).apply(Arithmetic::Equal, 0); }

int64_t nesting(const Graph& graph) {
  int64_t deepest = 0;
  for (const Node& node : graph.nodes) {
    const auto* control = std::get_if<primitive::Control>(&node.primitive);
    if (control != nullptr) deepest = std::max(deepest, control->nesting);
  }
  return deepest;
}

std::vector<Value> add_results(GraphBuilder& builder, primitive::Control control, const std::vector<Value>& operands) {
  for (const auto& body : control.bodies) control.nesting = std::max(control.nesting, nesting(*body) + 1);
  if (control.nesting > kMaxFlowNesting) {
    builder.refuse(ErrorKind::Unsupported,
                   fmt::format("branches and loops nest beyond the limit of {} levels", kMaxFlowNesting));
  }
  std::vector<Value> results;
  for (const Graph::Port& port : control.bodies[0]->outputs) {
    const TensorType& type = (*control.bodies[0])[port.value].type;
    results.emplace_back(builder, builder.add(control, {operands.begin(), operands.end()}, type));
    ++control.result;
  }
  return results;
}

// A value as it crosses a body's edge: whole and of one shape, and then its counts along some axes.
struct Crossing {
  Shape shape;
  std::map<int64_t, Interval> counts;

  void take_apart(const Value& x, std::vector<Value>& parts) const {
    Value whole = padded(x);
    for (const auto& [axis, ends] : counts) whole = with_extent(whole, axis, shape[axis]);
    parts.push_back(whole);
    for (const auto& [axis, ends] : counts) parts.push_back(limited_size(size_along(x, axis), shape[axis]));
  }

  // Takes its own from the front of `parts`.
  Value put_together(std::span<const Value>& parts) const {
    const Value whole = parts.front();
    Counts sizes;
    for (const auto& [axis, ends] : counts) {
      const Value& count = parts[1 + sizes.size()];
      count.builder().sizes().assume(count, ends);
      sizes.emplace(axis, count);
    }
    parts = parts.subspan(1 + counts.size());
    return bounded(whole, sizes);
  }
};

std::vector<Value> put_together(const std::vector<Crossing>& crossings, std::span<const Value> parts) {
  std::vector<Value> values;
  values.reserve(crossings.size());
  for (const Crossing& crossing : crossings) values.push_back(crossing.put_together(parts));
  return values;
}

Crossing crossing_of(const Value& x) {
  Crossing crossing{x.shape()};
  for (const auto& [axis, count] : counts_of(x)) crossing.counts[axis] = {0, real(x.extent(axis))};
  return crossing;
}

Crossing crossing_of(const Value& a, const Value& b) {
  Crossing crossing{a.shape()};
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (!is_bounded(a, axis) && !is_bounded(b, axis) && a.extent(axis) == b.extent(axis)) continue;
    crossing.shape[axis] = std::max(a.extent(axis), b.extent(axis));
    crossing.counts[axis] = hull(ends_of(size_along(a, axis)), ends_of(size_along(b, axis)));
  }
  return crossing;
}

bool can_follow(const Value& carried, const Value& next) {
  if (carried.format() != next.format() || carried.rank() != next.rank()) return false;
  return std::ranges::all_of(axis_range(0, next.rank()), [&](int64_t axis) {
    return is_bounded(carried, axis) || (!is_bounded(next, axis) && next.extent(axis) == carried.extent(axis));
  });
}

}  // namespace

Body::Body(GraphBuilder& outer, const std::string& layer)
    : outer_(outer.weak_from_this().lock(), &outer), inner_(std::make_shared<GraphBuilder>()) {
  inner_->set_layer(layer);
}

Value Body::add_input(const Value& operand) {
  operands_.push_back(operand);
  return {*inner_, inner_->input(std::to_string(operands_.size() - 1), outer_->type(operand))};
}

// What is known of sizes outside holds inside too.
Value Body::capture_whole(const Value& x) {
  if (constant_of(outer_->node(x)) != nullptr) return adopt(*inner_, x);
  const Interval ends = ends_of(x);
  const int64_t elements = element_count(x.shape());
  const bool may_be_shape =
      x.format() == Format::I64 && elements <= SizeTable::kMaxElements && ends.most <= real(kMaxBound);
  if (may_be_shape && x.rank() == 1) {
    std::vector<Value> sizes;
    for (int64_t at = 0; at < elements; ++at) sizes.push_back(capture(as_size(x.slice(0, at, 1))).reshape({1}));
    return concat(sizes, 0);
  }
  if (may_be_shape && x.rank() == 0 && ValueId{as_size(x)} != ValueId{x}) return capture(as_size(x));
  Value input = add_input(x);
  inner_->sizes().assume(input, ends);
  return input;
}

Value Body::capture(const Value& x) {
  if (&x.builder() != outer_.get()) return x;
  if (!captured_.contains(x)) {
    Counts counts = counts_of(x);
    for (auto& [axis, count] : counts) count = capture(count);
    const Value inner = bounded(capture_whole(padded(x)), counts);
    captured_[x] = inner;
  }
  return {*inner_, captured_[x]};
}

Value Body::add_carried(const Value& initial) {
  carried_.push_back(operands_.size());
  return add_input(initial);
}

Value Body::carry(const Value& initial, const std::map<int64_t, int64_t>& room) {
  Crossing crossing = crossing_of(initial);
  for (const auto& [axis, extent] : room) {
    crossing.shape[initial.axis(axis)] = std::max<int64_t>(extent, 2);
    crossing.counts[initial.axis(axis)] = {0, real(extent)};
  }
  std::vector<Value> parts;
  crossing.take_apart(initial, parts);
  for (Value& part : parts) part = add_carried(part);
  std::span<const Value> inputs = parts;
  return carried_values_.emplace_back(crossing.put_together(inputs));
}

std::shared_ptr<const Graph> Body::finish(const std::vector<Value>& results) {
  for (size_t at = 0; at < results.size(); ++at) inner_->output(std::to_string(at), capture(results[at]));
  return std::make_shared<const Graph>(inner_->finish());
}

std::vector<Value> branch(const Value& condition, Body& then, const std::vector<Value>& then_results, Body& otherwise,
                          const std::vector<Value>& other_results) {
  GraphBuilder& builder = condition.builder();
  builder.require(then_results.size() == other_results.size(), "its branches give {} and {} results",
                  then_results.size(), other_results.size());
  std::vector<Crossing> crossings;
  std::vector<Value> then_parts;
  std::vector<Value> other_parts;
  for (size_t at = 0; at < then_results.size(); ++at) {
    const Value one = then.capture(then_results[at]);
    const Value other = otherwise.capture(other_results[at]);
    if (one.format() != other.format() || one.rank() != other.rank()) {
      builder.refuse(ErrorKind::Unsupported,
                     fmt::format("its branches give {} and {}; make them give one type and rank",
                                 to_text(one.builder().type(one)), to_text(other.builder().type(other))));
    }
    crossings.push_back(crossing_of(one, other));
    crossings.back().take_apart(one, then_parts);
    crossings.back().take_apart(other, other_parts);
  }
  const primitive::Control control{.bodies = {then.finish(then_parts), otherwise.finish(other_parts)}};
  std::vector<Value> operands{as_flag(condition)};
  for (const Body* body : {&then, &otherwise}) {
    operands.insert(operands.end(), body->operands_.begin(), body->operands_.end());
  }
  return put_together(crossings, add_results(builder, control, operands));
}

std::vector<Value> loop(Body& body, const Value& first, const Value& again, const std::vector<Value>& next,
                        std::optional<int64_t> max_trips) {
  GraphBuilder& builder = *body.outer_;
  builder.require(next.size() == body.carried_values_.size(),
                  "its body takes {} values from trip to trip, but gives {}", body.carried_values_.size(), next.size());
  std::vector<Crossing> crossings;
  std::vector<Value> results;
  for (size_t at = 0; at < next.size(); ++at) {
    const Value& before = body.carried_values_[at];
    const Value after = body.capture(next[at]);
    if (!can_follow(before, after)) {
      builder.refuse(ErrorKind::Unsupported,
                     fmt::format("a trip turns {} into {}; keep each value's type and shape",
                                 to_text(body.inner_->type(before)), to_text(body.inner_->type(after))));
    }
    crossings.push_back(crossing_of(before));
    crossings.back().take_apart(after, results);
  }
  primitive::Control control{.may_stop = !is_always_true(first) || !is_always_true(again)};
  // Exporters write a while loop as one of very many trips.
  if (max_trips && *max_trips <= kMaxLoopTrips) control.max_trips = std::max<int64_t>(*max_trips, 0);
  if (!control.may_stop && !control.max_trips) {
    builder.refuse(ErrorKind::Unsupported, fmt::format("the loop goes beyond the limit of {} trips", kMaxLoopTrips));
  }
  if (control.may_stop) {
    body.add_carried(negated(first));
    results.push_back(negated(again));
  }
  control.bodies = {body.finish(results)};
  control.carried = body.carried_;
  return put_together(crossings, add_results(builder, control, body.operands_));
}

Value adopt(GraphBuilder& builder, const Value& constant) {
  if (&constant.builder() == &builder) return constant;
  const Constant* elements = constant_of(constant.builder().node(constant));
  ensure(elements != nullptr, "only a constant can be adopted");
  return {builder, builder.literal(*elements, constant.format())};
}

}  // namespace tilecast
