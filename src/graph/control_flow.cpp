#include "graph/control_flow.h"

#include <algorithm>

#include "graph/bounded.h"
#include "graph/elements.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

void refuse_bounded(const Value& x) {
  if (!bounded_axis(x)) return;
  x.builder().refuse(ErrorKind::Unsupported,
                     "a value whose size depends on data cannot enter or leave a branch or a loop; pad it first");
}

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

}  // namespace

Body::Body(GraphBuilder& outer, const std::string& layer)
    : outer_(outer.weak_from_this().lock(), &outer), inner_(std::make_shared<GraphBuilder>()) {
  inner_->set_layer(layer);
}

Value Body::add_input(const Value& operand) {
  refuse_bounded(operand);
  operands_.push_back(operand);
  return {*inner_, inner_->input(std::to_string(operands_.size() - 1), outer_->type(operand))};
}

Value Body::capture(const Value& x) {
  if (&x.builder() != outer_.get()) return x;
  if (!captured_.contains(x)) captured_[x] = constant_of(outer_->node(x)) != nullptr ? adopt(*inner_, x) : add_input(x);
  return {*inner_, captured_[x]};
}

Value Body::carry(const Value& initial) {
  carried_.push_back(operands_.size());
  return add_input(initial);
}

std::shared_ptr<const Graph> Body::finish(const std::vector<Value>& results) {
  for (size_t at = 0; at < results.size(); ++at) {
    refuse_bounded(results[at]);
    inner_->output(std::to_string(at), capture(results[at]));
  }
  return std::make_shared<const Graph>(inner_->finish());
}

std::vector<Value> branch(const Value& condition, Body& then, const std::vector<Value>& then_results, Body& otherwise,
                          const std::vector<Value>& other_results) {
  GraphBuilder& builder = condition.builder();
  builder.require(then_results.size() == other_results.size(), "its branches give {} and {} results",
                  then_results.size(), other_results.size());
  for (size_t at = 0; at < then_results.size(); ++at) {
    const TensorType one{then_results[at].format(), then_results[at].shape()};
    const TensorType other{other_results[at].format(), other_results[at].shape()};
    if (one == other) continue;
    builder.refuse(ErrorKind::Unsupported, fmt::format("its branches give {} and {}; make them give one type and shape",
                                                       to_text(one), to_text(other)));
  }
  const primitive::Control control{.bodies = {then.finish(then_results), otherwise.finish(other_results)}};
  std::vector<Value> operands{as_flag(condition)};
  for (const Body* body : {&then, &otherwise}) {
    operands.insert(operands.end(), body->operands_.begin(), body->operands_.end());
  }
  return add_results(builder, control, operands);
}

std::vector<Value> loop(Body& body, const Value& first, const Value& again, const std::vector<Value>& next,
                        std::optional<int64_t> max_trips) {
  GraphBuilder& builder = *body.outer_;
  builder.require(next.size() == body.carried_.size(), "its body takes {} values from trip to trip, but gives {}",
                  body.carried_.size(), next.size());
  for (size_t at = 0; at < next.size(); ++at) {
    const TensorType before = builder.type(body.operands_[body.carried_[at]]);
    const TensorType after{next[at].format(), next[at].shape()};
    if (before == after) continue;
    builder.refuse(ErrorKind::Unsupported, fmt::format("a trip turns {} into {}; keep each value's type and shape",
                                                       to_text(before), to_text(after)));
  }
  primitive::Control control{.may_stop = !is_always_true(first) || !is_always_true(again)};
  // Exporters write a while loop as one of very many trips.
  if (max_trips && *max_trips <= kMaxLoopTrips) control.max_trips = std::max<int64_t>(*max_trips, 0);
  if (!control.may_stop && !control.max_trips) {
    builder.refuse(ErrorKind::Unsupported, fmt::format("the loop goes beyond the limit of {} trips", kMaxLoopTrips));
  }
  std::vector<Value> results = next;
  if (control.may_stop) {
    body.carry(negated(first));
    results.push_back(negated(again));
  }
  control.bodies = {body.finish(results)};
  control.carried = body.carried_;
  results = add_results(builder, control, body.operands_);
  if (control.may_stop) results.pop_back();
  return results;
}

Value adopt(GraphBuilder& builder, const Value& constant) {
  if (&constant.builder() == &builder) return constant;
  const Constant* elements = constant_of(constant.builder().node(constant));
  ensure(elements != nullptr, "only a constant can be adopted");
  return {builder, builder.literal(*elements, constant.format())};
}

}  // namespace tilecast
