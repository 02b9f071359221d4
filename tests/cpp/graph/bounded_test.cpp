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

// Up to six elements.
Value selection(GraphBuilder& builder) {
  const Value x(builder, builder.input("x", {Format::F32, {6}}));
  return compose::compress(x, x, 0);
}

TEST(Bounded, ASizeHasARangeOnlyIfItStaysBetweenItsEnds) {
  GraphBuilder b;
  const Value first = selection(b);
  const Value second = selection(b);
  const Value n = size_along(first, 0);
  const Value m = size_along(second, 0);
  EXPECT_THAT(range_of(n + m).value().at_bounds, ElementsAre(12));
  EXPECT_THAT(range_of(9 - n).value().at_zero, ElementsAre(9));
  EXPECT_THAT(range_of(n + (9 - n)).value().varies, ElementsAre(false));
  EXPECT_THAT(range_of(size_along(concat({first, second}, 0), 0) - n).value().at_bounds, ElementsAre(6));
  EXPECT_FALSE(range_of(n - m).has_value());
  EXPECT_FALSE(range_of(n * (6 - n)).has_value());
  // After this sum the two counts are known to be equal.
  EXPECT_THAT(range_of(size_along(first + second, 0) - m).value().varies, ElementsAre(false));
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
