// Sizes that depend on data. The Python tests compare the ops on such values with ONNX Runtime and PyTorch.
#include "graph/bounded.h"

#include <gmock/gmock.h>

#include <array>
#include <limits>

#include "graph/compositions/on_host.h"
#include "graph/interpreter.h"

namespace tilecast {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

// Up to six elements.
Value selection(GraphBuilder& builder) {
  const Value x(builder, builder.input("x", {Format::F32, {6}}));
  return compose::compress(x, x, 0);
}

TEST(Bounded, EqualSizesShareAValue) {
  GraphBuilder b;
  const Value first = selection(b);
  const Value second = selection(b);
  const Value n = size_along(first, 0);
  const Value m = size_along(second, 0);
  EXPECT_EQ(known_size(n + (9 - n)), 9);
  EXPECT_EQ(ValueId{as_size(size_along(concat({first, second}, 0), 0) - n)}, ValueId{m});
  EXPECT_EQ(ValueId{as_size((n * 6 + 5) / 3)}, ValueId{as_size(n + 1 + n)});
  EXPECT_EQ(ValueId{as_size(shape_of(first.unsqueeze(0), 0, 2).reduce(Arithmetic::Mul, {0}))}, ValueId{n});
  EXPECT_FALSE(are_equal(n, m));
}

TEST(Bounded, ASizeStaysBetweenItsEnds) {
  GraphBuilder b;
  const Value n = size_along(selection(b), 0);
  const Value m = size_along(selection(b), 0);
  EXPECT_THAT(ends_of(n + m), FieldsAre(0, 12));
  EXPECT_THAT(ends_of(n - m), FieldsAre(-6, 6));
  EXPECT_THAT(ends_of(n * (6 - n)), FieldsAre(0, 36));
  const Value x(b, b.input("z", {Format::F32, {40}}));
  const Value gates = x.apply(Arithmetic::Sigmoid).reduce(Arithmetic::Add, {0});
  EXPECT_THAT(ends_of(as_size(gates * 2.5)), FieldsAre(0, 100));
  EXPECT_GT(ends_of(as_size(x.slice(0, 0, 1))).most, kMaxBound);
}

TEST(Bounded, ANegativeSizeTraps) {
  GraphBuilder b;
  const Value kept = selection(b);
  b.output("y", bounded(padded(kept), 0, size_along(kept, 0) - 1));
  const Graph graph = b.finish();
  const Tensor zeros = Tensor::of_floats({Format::F32, {6}}, {0, 0, 0, 0, 0, 0});
  EXPECT_THROW(interpret(graph, std::array{zeros}), Error);
}

TEST(Bounded, PaddingSortsAfterNan) {
  GraphBuilder b;
  b.output("y", compose::top_k(selection(b), 2, 0, false)[0]);
  const Tensor x = Tensor::of_floats({Format::F32, {6}}, {0, std::numeric_limits<double>::quiet_NaN(), 0, 5, 0, 0});
  EXPECT_THAT(interpret(b.finish(), std::array{x})[0].floats(), ElementsAre(5, testing::IsNan()));
}

}  // namespace
}  // namespace tilecast
