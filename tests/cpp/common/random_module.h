// Seeded modules whose entries fan out, branch, loop, call the host and share states. They are as tame as random
// graphs.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "graph/bounded.h"
#include "graph/compositions/on_host.h"
#include "graph/elements.h"
#include "graph/module.h"
#include "random_graph.h"

namespace tilecast {

using enum Arithmetic;

class RandomModuleMaker : RandomGraphMaker {
 public:
  using RandomGraphMaker::RandomGraphMaker;

  Module make_module() {
    for (int64_t count = between(0, 3); count > 0; --count) declare_state();
    Module module;
    for (int64_t count = states_.empty() ? 1 : between(1, 3); count > 0; --count) {
      module.entries.push_back({"entry" + std::to_string(count), make_entry()});
    }
    return module;
  }

 private:
  static constexpr size_t kDeepestNesting = 2;

  struct Declared {
    primitive::State state;
    TensorType type;
  };

  void declare_state() {
    Declared made{{.name = "state" + std::to_string(states_.size())}, {Format::F32, Shape(between(1, 3))}};
    for (int64_t& size : made.type.shape) size = std::min<int64_t>(extent(), 20);
    if (one_in(2)) made.state.spread_axis = between(0, std::ssize(made.type.shape) - 1);
    if (one_in(4)) made.state.storage = Format::F32;
    if (one_in(2)) made.state.initial = store(Format::F32, made.type.shape, numbers(made.type.shape, 1));
    states_.push_back(std::move(made));
  }

  Graph make_entry() {
    values_ = {first_input()};
    for (int step = 0; step < options_.steps; ++step) {
      builder().set_layer("step" + std::to_string(step));
      const bool fans_out = step > 0 && one_in(2);
      if (fans_out) output(values_.back());
      values_.push_back(any_step(fans_out ? values_[between(0, between(0, step - 1))] : values_.back()));
    }
    output(values_.back());
    for (const Declared& declared : states_) {
      if (!one_in(4)) update(read(declared));
    }
    return builder().finish();
  }

  Value any_step(const Value& x) {
    using Self = RandomModuleMaker;
    constexpr std::array kSteps{&Self::choose,  &Self::repeat,  &Self::sort,   &Self::scatter_on_host, &Self::warp,
                                &Self::compact, &Self::scatter, &Self::recall, &Self::recall,          &Self::margins};
    return one_in(2) ? plain_step(x) : cut_down((this->*pick(kSteps))(x));
  }

  // The same elements, as far as they go, in another shape.
  static Value fitted(const Value& x, const Shape& shape) {
    const int64_t own = element_count(x.shape());
    const int64_t wanted = element_count(shape);
    const Value list = x.reshape({own});
    return (own >= wanted ? list.slice(0, 0, wanted) : list.pad(0, 0, wanted - own, 0.25)).reshape(shape);
  }

  Value read(const Declared& declared) {
    return captured({outermost_, outermost_.state(declared.state, declared.type)});
  }

  Value recall(const Value& x) {
    if (states_.empty()) return x;
    const Value state = read(pick(states_));
    return one_in(2) ? state : x + fitted(state, x.shape());
  }

  void update(const Value& state) {
    const Value news = pick(values_).apply(Tanh);
    const int64_t way = between(0, 3);
    const Value next = way == 0   ? fitted(news, state.shape())
                       : way == 1 ? state * 0.5 + fitted(news, state.shape())
                       : way == 2 ? fitted(read(pick(states_)), state.shape())
                                  : scattered(state, news);
    builder().update(state, next);
    if (one_in(2)) output(plain_step(one_in(2) ? next : state));
  }

  Value scattered(const Value& table, const Value& news) {
    const int64_t axis = axis_of(table);
    if (table.extent(axis) <= kMaxRandomInteger) return table;
    const int64_t count = between(1, 4);
    const Value indices = input(Format::I32, {count});
    return table.with(builder().scatter(table, indices, fitted(news, table.shape_with(axis, count)), axis));
  }

  Value scatter(const Value& x) { return scattered(x, pick(values_)); }

  // Wide enough for some chiplet's whole share to be padding.
  Value margins(const Value& x) {
    const int64_t axis = axis_of(x);
    const int64_t before = between(0, 2) * x.extent(axis);
    return x.pad(axis, before, between(0, 1) * x.extent(axis));
  }

  Value sort(const Value& x) {
    const int64_t axis = axis_of(x);
    const int64_t count = between(1, x.extent(axis));
    return compose::top_k(x, count, axis, one_in(2))[0];
  }

  Value scatter_on_host(const Value& x) {
    const int64_t axis = axis_of(x);
    if (x.extent(axis) <= kMaxRandomInteger) return x;
    const Value updates = unary(x.slice(axis, 1, 2));
    const Value indices = input(Format::I64, updates.shape());
    return compose::scatter_elements(x, indices, updates, axis, one_in(2) ? Add : Convert);
  }

  Value warp(const Value& x) {
    const Value image = with_rank(x, 4, 4);
    const Value grid = input(Format::F32, {image.extent(0), 2, between(1, 4), 2}) * 0.45;
    return compose::grid_sample(image, grid, GridInterpolation::Linear, GridPadding::Border, one_in(2));
  }

  Value compact(const Value& x) {
    const int64_t axis = axis_of(x);
    const Value kept = compose::compress(x, input(Format::Bool, {x.extent(axis)}), axis);
    return x + padded(kept, x.scalar(0)).reduce(Add, {axis}) / static_cast<double>(x.extent(axis));
  }

  // Builds with the body as the graph, and with `first` as its only earlier value.
  Value within(Body& body, const Value& first, const Shape& shape) {
    bodies_.push_back(&body);
    std::vector<Value> outer = std::exchange(values_, {first});
    for (int64_t count = between(0, 2); count > 0; --count) values_.push_back(any_step(values_.back()));
    const Value result = fitted(values_.back(), shape);
    values_ = std::move(outer);
    bodies_.pop_back();
    return result;
  }

  Value choose(const Value& x) {
    if (bodies_.size() == kDeepestNesting) return x;
    Body then(builder(), "branch");
    Body otherwise(builder(), "branch");
    const Value one = within(then, then.capture(x), x.shape());
    const Value other = within(otherwise, otherwise.capture(pick(values_)), x.shape());
    return branch(input(Format::I32, {}).apply(Less, 0), then, {one}, otherwise, {other})[0];
  }

  // Two values are carried, and change places on each trip.
  Value repeat(const Value& x) {
    if (bodies_.size() == kDeepestNesting) return x;
    const Value limit = one_in(2) ? input(Format::I32, {}) : x.scalar(kMaxRandomInteger).convert(Format::I32);
    Body body(builder(), "loop");
    const Value newer = body.carry(x);
    const Value older = body.carry(fitted(pick(values_), x.shape()));
    const Value trips = body.carry(limit.scalar(0)) + 1;
    const Value next = within(body, newer, x.shape()).apply(Tanh) * 0.5 + older * 0.5;
    const Value again = trips.apply(Less, body.capture(limit));
    const std::vector<Value> last =
        loop(body, limit.scalar(0).apply(Less, limit), again, {next, newer, trips}, between(1, 3));
    return one_in(2) ? last[0] : last[0] + last[1];
  }

  std::vector<Declared> states_;
};

inline Module random_module(uint64_t seed, const RandomGraphOptions& options = {}) {
  return RandomModuleMaker(seed, options).make_module();
}

}  // namespace tilecast
