// What ONNX cannot express. The Python tests compare everything else with the onnx package and ONNX Runtime.
#include "graph/interpreter.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>

#include "graph/value.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

using enum Arithmetic;
using testing::DoubleNear;
using testing::ElementsAre;

TEST(Interpreter, IntegerEdges) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  const auto on = [](Format format, Arithmetic op, int64_t a, int64_t b) { return compute(op, format, a, b); };
  EXPECT_EQ(on(Format::I64, Div, 1, 0), 0);
  EXPECT_EQ(on(Format::I64, Rem, kLowest, -1), 0);
  EXPECT_EQ(on(Format::I64, Pow, 3, 39), 4052555153018976267);
  EXPECT_EQ(on(Format::I64, Pow, -1, -3), -1);
  EXPECT_EQ(on(Format::I64, Pow, 2, -1), 0);
  EXPECT_EQ(on(Format::I64, ShiftRight, -8, 64), 0);
  EXPECT_EQ(on(Format::I64, Less, -1, 1), 1);
  EXPECT_EQ(on(Format::U64, Less, -1, 1), 0);
}

TEST(Interpreter, AttentionScalesMasksAndZeroesMaskedRows) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  GraphBuilder b;
  const TensorType column{Format::F32, {2, 1}};
  const TensorType rows{Format::F32, {3, 1}};
  const ValueId q = b.input("q", rows);
  const ValueId bias = b.floats({Format::F32, {3, 2}}, {0, 0, 0, kMasked, kMasked, kMasked});
  b.output("y", b.attention(q, b.floats(column, {0, 1}), b.floats(column, {4, 8}), bias, std::log(3.0)));
  const std::vector<Tensor> outputs = interpret(b.finish(), std::array{Tensor::of_floats(rows, {1, 1, 1})});
  EXPECT_THAT(outputs[0].floats(), ElementsAre(DoubleNear(7, 1e-6), 4, 0));
}

TEST(Interpreter, RefusesWrongInputsAndMissingWeights) {
  GraphBuilder b;
  const TensorType type{Format::F32, {1}};
  const ValueId x = b.input("x", type);
  b.output("y", b.elementwise(Add, {x, b.constant(type, {})}));
  const Graph graph = b.finish();
  const auto refused = [](const char* text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); };
  EXPECT_THAT([&] { interpret(graph, {}); }, refused("takes 1 inputs"));
  EXPECT_THAT(
      [&] {
        interpret(graph, std::array{Tensor::of_integers({Format::I32, {1}}, {1})});
      },
      refused("must be f32[1]"));
  EXPECT_THAT([&] { interpret(graph, std::array{Tensor::of_floats(type, {1})}); }, refused("no weights"));
}

}  // namespace
}  // namespace tilecast
