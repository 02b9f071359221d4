// States, call after call, against the reference interpreter.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "compiled.h"
#include "error_text.h"
#include "graph/control_flow.h"
#include "model_builder.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

using enum Arithmetic;

constexpr int64_t kRows = 48;
const Shape kShape = {6, kRows, 40};

// Every model takes a tensor of the states' shape and two rows' numbers, and has the states a and b.
struct Stateful {
  explicit Stateful(std::optional<int64_t> spread_axis) {
    GraphBuilder& builder = model.next_layer();
    std::vector<double> start(element_count(kShape));
    for (size_t at = 0; at < start.size(); ++at) start[at] = static_cast<double>(at % 17) / 16;
    const Constant initial = builder.contents(builder.floats({Format::F32, kShape}, start)).value();
    a = x.with(builder.state({"a", initial, spread_axis}, {Format::F32, kShape}));
    b = x.with(builder.state({"b", std::nullopt, spread_axis}, {Format::F32, kShape}));
  }

  Value scatter(const Value& table, const Value& from) const {
    return x.with(x.builder().scatter(table, rows, from.slice(1, 3, 2), 1));
  }
  void update(const Value& state, const Value& value) const { x.builder().update(state, value); }

  ModelBuilder model;
  Value x = model.input(kShape);
  Value rows = model.input({2}, Format::I32);
  Value a = x;
  Value b = x;
};

using Body = std::function<Value(Stateful&)>;

const std::vector<std::pair<const char*, Body>> kBodies = {
    {"accumulates",
     [](Stateful& m) {
       m.update(m.a, m.a * 0.5 + m.x);
       return m.a;
     }},
    {"swaps",
     [](Stateful& m) {
       m.update(m.a, m.b);
       m.update(m.b, m.a);
       return m.a + m.x;
     }},
    {"feeds_each_from_the_other",
     [](Stateful& m) {
       m.update(m.a, m.b + m.x);
       m.update(m.b, m.a * 2);
       return m.b;
     }},
    {"shifts",
     [](Stateful& m) {
       m.update(m.a, concat({m.a.slice(1, 1, kRows - 1), m.x.slice(1, 0, 1)}, 1));
       m.update(m.b, m.b.slice(2, 39, 40, -1) + m.x);
       return m.a + m.b;
     }},
    {"recurs",
     [](Stateful& m) {
       const Value weights = m.x.slice(1, 0, 40);
       m.update(m.a, m.x.with(m.x.builder().matmul(m.a, weights * 0.1)).apply(Tanh));
       return m.a;
     }},
    {"appends",
     [](Stateful& m) {
       const Value next = m.scatter(m.a, m.x);
       m.update(m.a, next);
       return next.reduce(Add, {1});
     }},
    {"mixes_old_and_new_rows",
     [](Stateful& m) {
       const Value early = m.a * 3;
       const Value next = m.scatter(m.a, m.x);
       m.update(m.a, next);
       return early - next;
     }},
    {"reads_old_rows_late",
     [](Stateful& m) {
       const Value next = m.scatter(m.scatter(m.a, m.x), m.a);
       m.update(m.a, next);
       return next + m.a * 3;
     }},
    {"moves_its_own_rows",
     [](Stateful& m) {
       m.update(m.a, m.scatter(m.a, m.a));
       m.update(m.b, m.scatter(m.b, m.a.apply(Exp)));
       return m.b.gather(m.rows, 1);
     }},
    {"scatters_without_updating", [](Stateful& m) { return m.scatter(m.a, m.x) + m.scatter(m.x * 2, m.x); }},
    {"loops",
     [](Stateful& m) {
       tilecast::Body body(m.x.builder(), "loop");
       const Value carried = body.carry(m.a);
       const Value next =
           carried.with(body.builder()->scatter(carried, body.capture(m.rows), carried.slice(1, 0, 2) + 1, 1));
       const Value yes = m.x.scalar(1).convert(Format::Bool);
       const Value last = loop(body, yes, body.capture(yes), {next}, 3)[0];
       m.update(m.a, last * 0.5);
       return last + m.a;
     }},
};

Graph graph_of(const Body& body, std::optional<int64_t> spread_axis) {
  Stateful made(spread_axis);
  return made.model.finish(body(made));
}

// Each body is an entry, so every one also meets the states as all the others leave them.
void expect_same_as_interpreter(const Target& target, int32_t devices, std::optional<int64_t> spread_axis,
                                Io io = Io::Host) {
  Module module;
  for (const auto& [name, body] : kBodies) module.entries.push_back({name, graph_of(body, spread_axis)});
  const auto executable = std::make_shared<const Executable>(
      compile(module, target, {.precision = Format::F32, .devices = devices, .io = io}));
  verify(*executable);
  Runtime runtime(executable, {.shuffle_seed = 1});
  States states;
  for (int32_t call = 0; call < 3 * std::ssize(kBodies); ++call) {
    const auto entry = static_cast<int32_t>(call * (call < std::ssize(kBodies) ? 1 : 7) % std::ssize(kBodies));
    if (call == 2 * std::ssize(kBodies)) {
      runtime.reset_state();
      states = {};
    }
    const Graph& graph = module.entries[entry].graph;
    std::vector<Tensor> inputs = random_inputs(graph, call);
    inputs[1] = Tensor::of_integers(inputs[1].type, {call % kRows, -1 - call % 5});
    const Tensor expected = interpret(graph, inputs, states)[0];
    std::vector<std::byte> result(expected.bytes.data.size());
    runtime.run(entry, std::vector{inputs[0].bytes.data, inputs[1].bytes.data}, std::vector{std::span(result)});
    ASSERT_LT(relative_error({expected.type, Bytes::own(std::move(result))}, expected), 1e-5) << kBodies[entry].first;
  }
}

const Target& small() {
  static const Target kTarget =
      load_target("atom", {{"shared_memory.size_kib", int64_t{32}}, {"engine.scratchpad_kib", int64_t{32}}});
  return kTarget;
}

TEST(State, OnOneChiplet) { expect_same_as_interpreter(load_target("atom"), 1, std::nullopt); }
TEST(State, InManyPieces) { expect_same_as_interpreter(small(), 1, std::nullopt); }
TEST(State, OnTheFirstOfFourChiplets) { expect_same_as_interpreter(load_target("rebel100"), 1, std::nullopt); }
TEST(State, SpreadOverFiveDevices) { expect_same_as_interpreter(small(), 5, 0); }
TEST(State, SpreadInCopies) {
  expect_same_as_interpreter(
      load_target("rebel100", {{"shared_memory.size_kib", int64_t{1024}}, {"engine.scratchpad_kib", int64_t{64}}}), 3,
      0);
}
TEST(State, SpreadAlongTheScatteredAxis) { expect_same_as_interpreter(load_target("rebel100"), 1, 1); }
TEST(State, WithInputsAndOutputsInDram) { expect_same_as_interpreter(load_target("rebel100"), 1, 2, Io::Device); }

TEST(State, AScatterWritesOnlyItsRows) {
  const Executable executable = compile(graph_of(kBodies[5].second, std::nullopt), load_target("atom"));
  const DramLayout& dram = executable.chiplets[0];
  int64_t written_bytes = 0;
  for (const Command& command : executable.entries[0].blocks[0].commands) {
    const auto* transfer = std::get_if<Transfer>(&command.work);
    for (const Segment& segment : transfer != nullptr ? transfer->segments.items() : std::vector<Segment>()) {
      const Address& to = segment.destination;
      if (to.space == Space::Dram && to.offset < dram.work_offset) written_bytes += segment.bytes();
    }
  }
  EXPECT_EQ(written_bytes, 6 * 2 * 40 * 2);
}

TEST(State, EntriesMustAgree) {
  const Module module{{{"one", graph_of(kBodies[0].second, 0)}, {"two", graph_of(kBodies[0].second, 1)}}};
  EXPECT_THAT(error_text(ErrorKind::Model, [&] { compile(module, load_target("atom")); }),
              testing::HasSubstr("the state 'a'"));
}

TEST(State, TheCheckerFindsAnEntryThatLaysStatesOutOtherwise) {
  Executable executable = compile(graph_of(kBodies[1].second, std::nullopt), load_target("atom"));
  verify(executable);
  executable.chiplets[0].states[1].address += 64;
  executable.chiplets[0].states[1].size_bytes -= 64;
  EXPECT_THAT(error_text(ErrorKind::Hazard, [&] { verify(executable); }), testing::HasSubstr("within one state"));
}

TEST(State, TheCheckerFindsAReadOfWhatAnEarlierCallLeftInAVariable) {
  Executable executable = compile(graph_of(kBodies[1].second, std::nullopt), load_target("atom"));
  executable.chiplets[0].states[1].outlasts_call = false;
  EXPECT_THAT(error_text(ErrorKind::Hazard, [&] { verify(executable); }),
              testing::HasSubstr("before they are written"));
}

}  // namespace
}  // namespace tilecast
