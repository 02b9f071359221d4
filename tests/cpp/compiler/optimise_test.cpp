#include "compiler/optimise/optimise.h"

#include <gmock/gmock.h>

#include <limits>
#include <numbers>

#include "compiler/optimise/passes.h"
#include "graph/compositions/activations.h"
#include "graph/compositions/math.h"
#include "graph/compositions/norms.h"
#include "graph/compositions/products.h"
#include "graph/compositions/windows.h"
#include "graph/queries.h"
#include "graph/rewriter.h"
#include "random_graph.h"

namespace tilecast {
namespace {

using enum Arithmetic;
using testing::HasSubstr;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

void expect_same_numbers(const Graph& before, const Graph& after, uint64_t seed) {
  verify(after);
  const std::vector<Tensor> inputs = random_inputs(before, seed);
  const std::vector<Tensor> expected = interpret(before, inputs);
  const std::vector<Tensor> actual = interpret(after, inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t at = 0; at < actual.size(); ++at)
    EXPECT_LT(relative_error(actual[at], expected[at]), 1e-5) << to_text(after);
}

class Optimise : public testing::Test {
 protected:
  Value input(const Shape& shape, Format format = Format::F32) { return {b, b.input("x", {format, shape})}; }

  Value weights(const Shape& shape) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = 1 + std::sin(++weights_made_) / 2;
    return {b, b.floats({Format::F32, shape}, values)};
  }

  // Runs the pass on the graph built so far, and checks that the numbers stay the same.
  void run(
      const std::vector<Value>& outputs, const std::function<std::optional<Graph>(const Graph&)>& pass =
                                             [](const Graph& graph) { return optimise(graph); }) {
    for (const Value& output : outputs) b.output("y", output);
    const Graph before = b.finish();
    result = pass(before).value_or(before);
    expect_same_numbers(before, result, 1);
  }

  int64_t count(std::string_view name) const {
    return std::ranges::count_if(result.nodes, [&](const Node& node) { return name_of(node.primitive) == name; });
  }

  static Value conv(const Value& x, const Value& filters, const std::optional<Value>& bias = {}) {
    return compose::conv(x, filters, bias, {{3}, {2}, {1}, {1}, {0}}, 1);
  }
  Value batch_norm(const Value& x) {
    return compose::batch_norm(x, weights({2}), weights({2}), weights({2}), weights({2}), 1e-5);
  }

  Value heads() { return input({2, 5, 3, 4}).transpose({0, 2, 1, 3}); }
  Value scores() { return compose::matmul(heads(), heads().move_axis(-1, -2)); }
  Value attend(const Value& logits) { return compose::matmul(compose::softmax(logits, {-1}), heads()); }
  // The second batch is masked whole.
  Value keep() {
    return input({2, 1, 1, 5}, Format::Bool).apply(And, Value(b, b.integers({Format::Bool, {2, 1, 1, 1}}, {1, 0})));
  }

  GraphBuilder b;
  Graph result;

 private:
  double weights_made_ = 0;
};

TEST_F(Optimise, RemovesDeadNodesButNoInput) {
  input({1}).apply(Exp);
  run({input({2}).apply(Abs)}, [](const Graph& graph) { return remove_dead_nodes(graph); });
  EXPECT_EQ(to_text(result), R"(input "x" = %0
input "x" = %1
%0: f32[1] = input
%1: f32[2] = input
%2: f32[2] = abs(%1)
output "y" = %2
)");
}

TEST_F(Optimise, MergesEqualNodesAndLiterals) {
  const Value x = input({2});
  b.set_layer("first");
  const Value first = x * 3;
  b.set_layer("second");
  run({first, x.scalar(3) * x, x * 4, x - 3, 3 - x}, merge_common_nodes);
  EXPECT_THAT(to_text(result), HasSubstr("%2: f32[2] = mul(%0, %1)  # first, second\n"));
  EXPECT_EQ(std::tuple(count("mul"), count("sub"), count("literal")), std::tuple(2, 2, 2));
}

TEST_F(Optimise, SimplifiesArithmetic) {
  run({((input({2}) * 1 + 0).apply(Pow, 2) / 4).apply(Pow, 0.5)}, simplify_arithmetic);
  EXPECT_EQ(to_text(result), R"(input "x" = %0
%0: f32[2] = input
%1: f32[2] = mul(%0, %0)
%2: f32[2] = literal {0.25}
%3: f32[2] = mul(%1, %2)
%4: f32[2] = sqrt(%3)
output "y" = %4
)");
}

TEST_F(Optimise, KeepsDivisionsThatMustBeExact) {
  run({(input({9}) / 49 + 1).apply(Floor), input({9}, Format::I32) / 2, input({9}) / 1e30});
  EXPECT_EQ(count("div"), 3);
}

TEST_F(Optimise, WorksBeforeBroadcasting) {
  run({(input({2, 1, 1}).broadcast({2, 3, 4}).apply(Exp) * 2).transpose({0, 2, 1}).reshape({2, 12})});
  EXPECT_THAT(to_text(result), HasSubstr("f32[2, 1, 1] = exp"));
  EXPECT_EQ(name_of(result.nodes.back().primitive), "broadcast");
  EXPECT_EQ(count("broadcast"), 1);
}

TEST_F(Optimise, JoinsViews) {
  const Value x = input({2, 3, 4, 5});
  run({x.move_axis(1, 3).move_axis(3, 1).reshape({120}).reshape(x.shape()),
       x.reshape({6, 4, 5}).transpose({0, 2, 1}).reshape({2, 3, 5, 4})},
      simplify_views);
  EXPECT_EQ(to_text(result), R"(input "x" = %0
%0: f32[2, 3, 4, 5] = input
%1: f32[2, 3, 5, 4] = transpose(%0) order=[0, 1, 3, 2]
output "y" = %0
output "y" = %1
)");
}

TEST_F(Optimise, FoldsAPadAndABatchNormIntoAConv) {
  const Value x = input({1, 3, 6});
  b.set_layer("pad");
  const Value padded = x.pad(2, 2, 3);
  b.set_layer("conv");
  const Value convolved = conv(padded, weights({2, 3, 3}), weights({2}));
  b.set_layer("norm");
  run({batch_norm(convolved)});
  EXPECT_THAT(to_text(result), HasSubstr("literal of 18 f32, scaled\n"));
  EXPECT_THAT(to_text(result), HasSubstr("pads_before=[3] groups=1  # pad, conv, norm\n"));
  EXPECT_EQ(std::tuple(count("pad"), count("mul"), count("add")), std::tuple(0, 0, 1));
}

TEST_F(Optimise, KeepsPadsThatAConvCannotDo) {
  run({conv(input({1, 3, 6}).pad(2, 1, 1, 0.5), weights({2, 3, 3})),
       conv(input({1, 2, 6}).pad(1, 0, 1), weights({2, 3, 3}))});
  EXPECT_EQ(count("pad"), 2);
}

TEST_F(Optimise, SharedWeightsGetAScaleEachAndNoCopy) {
  const Value shared = weights({2, 3, 3});
  const auto source = b.contents(shared).value().source;
  run({batch_norm(conv(input({1, 3, 6}), shared)), batch_norm(conv(input({1, 3, 6}), shared)),
       conv(input({1, 3, 6}), shared)});
  EXPECT_EQ(count("mul"), 0);
  for (const Node& node : result.nodes) {
    if (name_of(node.primitive) != "conv") continue;
    EXPECT_EQ(constant_of(result[node.inputs[1]])->source, source);
  }
}

TEST_F(Optimise, AHeadThatIsTiedToTheEmbeddingTakesNoScale) {
  const Value table = weights({5, 3});
  const Value rows = table.gather(input({2}).apply(Less, 0).convert(Format::I32), 0);
  run({compose::matmul(rows, table.transpose({1, 0})) * 0.25});
  EXPECT_EQ(count("mul"), 1);
}

TEST_F(Optimise, FoldsOnlyScalesPerOutputChannelThatEveryReaderWants) {
  const auto product = [&] { return compose::matmul(input({4, 3}), weights({3, 4})); };
  const Value shared = product();
  run({(product() - weights({4})).reshape({2, 2, 4}) * weights({4}), product() * weights({4, 1}), shared * 2, shared});
  EXPECT_EQ(count("mul"), 2);
}

TEST_F(Optimise, RecognisesGeluInEachOrder) {
  const auto gate = [](const Value& x) { return (x / std::numbers::sqrt2).apply(Erf) + 1; };
  const std::array x{input({9}), input({9}) * 3, input({9}), input({9})};
  run({x[0] * gate(x[0]) * 0.5, x[1] * 0.5 * gate(x[1]), x[2] * (gate(x[2]) * 0.5), x[3] * gate(x[0]) * 0.5,
       x[3] * ((x[3] * 0.7).apply(Erf) + 1) * 0.5});
  EXPECT_EQ(count("gelu"), 3);
  EXPECT_THAT(to_text(result), HasSubstr("f32[9] = gelu(%0)"));
}

TEST_F(Optimise, RecognisesAttentionWhereverItsScaleIs) {
  const Value k = (heads() * 0.5).reshape({6, 5, 4}).transpose({0, 2, 1}).reshape({2, 3, 4, 5});
  run({attend(compose::matmul(heads() * 0.25, k)), attend((scores() + input({5, 5})) / 8)});
  EXPECT_EQ(std::tuple(count("attention"), count("matmul"), count("exp")), std::tuple(2, 0, 0));
  for (const Node& node : result.nodes) {
    if (name_of(node.primitive) != "attention") continue;
    EXPECT_EQ(to_text(node.primitive), "attention scale=0.125");
    EXPECT_EQ(to_text(result[node.inputs[1]].primitive), "transpose order=[0, 2, 1, 3]");
  }
}

TEST_F(Optimise, RecognisesAttentionOnFlattenedHeads) {
  const auto flat = [&] { return heads().reshape({6, 5, 4}); };
  const Value logits = compose::matmul(flat(), flat().move_axis(1, 2)).reshape({2, 3, 5, 5}) + input({2, 1, 1, 5});
  run({compose::matmul(compose::softmax(logits.reshape({6, 5, 5}), {-1}), flat())});
  EXPECT_EQ(std::tuple(count("attention"), count("reshape")), std::tuple(1, 1));
}

TEST_F(Optimise, RowsMaskedWholeKeepTheirMeaning) {
  const auto masked = [&](double fill) { return select(keep(), scores(), Value(b, b.full({}, fill))); };
  const Value probabilities = compose::softmax(masked(kMasked), {-1});
  const Value guarded = select(compose::is_nan(probabilities), probabilities.scalar(0), probabilities);
  run({attend(masked(kMasked)), compose::matmul(guarded, heads()),
       attend(masked(std::numeric_limits<float>::lowest()))});
  EXPECT_EQ(count("attention"), 3);
  const std::vector<Tensor> outputs = interpret(result, random_inputs(result, 1));
  EXPECT_TRUE(std::isnan(outputs[0].floats().back()));
  EXPECT_EQ(outputs[1].floats().back(), 0);
}

TEST_F(Optimise, LeavesWhatIsNotAttention) {
  const Value probabilities = compose::softmax(scores(), {-1});
  const Value twice = scores();
  run({compose::matmul(probabilities, heads()), probabilities, attend(twice + twice),
       compose::matmul(compose::softmax(scores(), {-2}), heads()),
       attend(select(keep(), scores(), twice.scalar(-100)))});
  EXPECT_EQ(count("attention"), 0);
}

TEST_F(Optimise, APassThatFindsNothingMakesNoGraph) {
  b.output("y", compose::softmax(compose::matmul(input({4, 8}), weights({8, 8})).apply(Tanh), {-1}));
  const Graph graph = optimise(b.finish());
  for (const auto pass : {merge_common_nodes, simplify_arithmetic, simplify_views, fold_scales, fold_pads,
                          recognise_gelu, recognise_attention}) {
    EXPECT_FALSE(pass(graph).has_value());
  }
}

TEST_F(Optimise, RandomGraphsKeepTheirNumbers) {
  size_t nodes_before = 0;
  size_t nodes_after = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = remove_dead_nodes(random_graph(seed, {.steps = 10}));
    const Graph optimised = optimise(graph);
    expect_same_numbers(graph, optimised, seed);
    nodes_before += graph.nodes.size();
    nodes_after += optimised.nodes.size();
  }
  EXPECT_LT(nodes_after, nodes_before);
}

}  // namespace
}  // namespace tilecast
