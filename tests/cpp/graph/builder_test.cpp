#include "graph/builder.h"

#include <gmock/gmock.h>

#include <limits>

#include "graph/elements.h"
#include "graph/folding.h"
#include "graph/queries.h"
#include "graph/rules.h"
#include "graph/value.h"

namespace tilecast {
namespace {

using enum Arithmetic;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Builder : public testing::Test {
 protected:
  Value input(const Shape& shape, Format format = Format::F32) { return {b, b.input("x", {format, shape})}; }
  Value floats(const Shape& shape, const std::vector<double>& values) {
    return {b, b.floats({Format::F32, shape}, values)};
  }
  Value without_data(const Shape& shape, Format format = Format::F32) { return {b, b.constant({format, shape}, {})}; }
  std::vector<double> contents(ValueId value) { return read_floats(b.contents(value).value()); }
  std::string kind(ValueId value) { return name_of(b.node(value).primitive); }
  const Constant::Source* source(ValueId value) { return constant_of(b.node(value))->source.get(); }

  GraphBuilder b;
};

TEST_F(Builder, InsertsBroadcastsAndNamesLayers) {
  const Value x = input({2, 1});
  b.set_layer("bias\n");
  b.output("y", x + floats({3}, {1, 2, 3}));
  EXPECT_EQ(to_text(b.finish()), R"(input "x" = %0
%0: f32[2, 1] = input
%1: f32[3] = literal {1, 2, 3}
%2: f32[2, 3] = broadcast(%0)  # bias\u000a
%3: f32[2, 3] = literal {1, 2, 3}
%4: f32[2, 3] = add(%2, %3)  # bias\u000a
output "y" = %4
)");
}

TEST_F(Builder, RefusesBrokenRules) {
  const Value x = input({2, 3});
  const Value image = input({1, 4, 6});
  b.set_layer("fc");
  const auto refused = [](const char* text) {
    return ThrowsMessage<Error>(AllOf(HasSubstr("layer 'fc'"), HasSubstr(text)));
  };
  EXPECT_THAT([&] { b.matmul(x, x); }, refused("f32[2, 3] and f32[2, 3]"));
  EXPECT_THAT([&] { x + input({2}); }, refused("do not broadcast"));
  EXPECT_THAT([&] { x + input({3}, Format::I32); }, refused("one type"));
  EXPECT_THAT([&] { x.apply(And, x); }, refused("integers"));
  EXPECT_THAT([&] { x.reshape({5}); }, refused("number of elements"));
  EXPECT_THAT([&] { x.transpose({0, 0}); }, refused("each axis once"));
  EXPECT_THAT([&] { x.slice(1, 1, 3, -1); }, refused("end inside"));
  EXPECT_THAT([&] { x.pad(0, -1, 0); }, refused("-1"));
  EXPECT_THAT([&] { x.gather(x.indices({2})); }, refused("index 2"));
  EXPECT_THAT([&] { concat({x, image}, 0); }, refused("one rank"));
  EXPECT_THAT([&] { b.conv(image, input({2, 4, 6}), {{1}, {1}, {0}}, {0}, 2); }, refused("one group"));
  EXPECT_THAT([&] { b.pool(Max, image, {5}, {{1}, {1}, {0}}, {0}); }, refused("spans 5"));
  EXPECT_THAT([&] { b.pool(Max, image, {2}, {{0}, {1}, {0}}, {0}); }, refused("strides"));
  EXPECT_THAT([&] { x.broadcast({kMaxElements, 2, 3}); }, refused("limit"));
}

TEST_F(Builder, MakesNoNodeThatChangesNothing) {
  const Value x = input({2, 1});
  const Value same =
      x.reshape({2, 1}).transpose({0, 1}).slice(0, 0, 2).pad(1, 0, 0).reduce(Add, {1}).convert(Format::F32);
  EXPECT_EQ(ValueId(concat({same}, 0)), ValueId(x));
  EXPECT_EQ(kind(x.slice(0, 1, 2, -1)), "slice");
  EXPECT_EQ(kind(input({2, 2}).transpose({1, 0})), "transpose");
}

TEST_F(Builder, ViewsAndScalesShareTheWeights) {
  const Value weights = without_data({4096, 4096}, Format::F16);
  const Value viewed =
      weights.convert(Format::F32).transpose({1, 0}).slice(0, 9, 4, -2) * floats({4, 1}, {1, 2, 3, 4}) * 2;
  ASSERT_EQ(kind(viewed), "literal");
  EXPECT_EQ(source(viewed), source(weights));
  EXPECT_THAT(read_floats(leading_part(*constant_of(b.node(viewed))->scale, {4, 1})), ElementsAre(2, 4, 6, 8));
  EXPECT_EQ(kind(weights.transpose({1, 0}).reshape({4096 * 4096})), "reshape");
  EXPECT_EQ(kind(weights + 1), "add");
}

TEST_F(Builder, FoldsWithoutExpandingABroadcast) {
  const Value sum = floats({2}, {1, 2}).broadcast({kMaxFoldedElements, 2}) + 1;
  EXPECT_EQ(source(sum)->elements, 2);
  EXPECT_THAT(contents(sum.slice(0, 7, 1)), ElementsAre(2, 3));
  EXPECT_THAT(contents(floats({2, 2}, {1, 2, 3, 4}).transpose({1, 0}).reshape({4})), ElementsAre(1, 3, 2, 4));
}

TEST_F(Builder, NarrowingRounds) {
  EXPECT_THAT(contents(floats({1}, {2049}).convert(Format::F16).convert(Format::F32)), ElementsAre(2048));
}

TEST_F(Builder, NoNodeReadsAnEmptyTensor) {
  const Value empty = input({2, 0});
  EXPECT_THAT(contents(empty.reduce(Max, {1})), Each(-std::numeric_limits<double>::infinity()));
  EXPECT_THAT(contents(input({0}, Format::I8).reduce(Min, {0})), ElementsAre(127));
  EXPECT_THAT(contents(b.matmul(empty, input({0, 1}))), ElementsAre(0, 0));
  EXPECT_THAT(contents(empty.pad(1, 1, 0, 5)), ElementsAre(5, 5));
  const Value x = input({2, 3});
  EXPECT_EQ(ValueId(concat({empty, x}, 1)), ValueId(x));
  EXPECT_EQ(kind(x.slice(0, 0, 0)), "literal");
}

TEST_F(Builder, EvenlySpacedGatherIsASlice) {
  const Value x = input({5, 2});
  EXPECT_EQ(to_text(b.node(x.gather(x.indices({-1, 2, 0}))).primitive), "slice starts=[4, 0] steps=[-2, 1]");
  EXPECT_EQ(kind(x.gather(x.indices({1, 1}))), "broadcast");
  EXPECT_EQ(kind(x.gather(x.indices({0, 1, 3}))), "gather");
}

TEST_F(Builder, VerifierCatchesWhatAPassMightBreak) {
  b.output("y", input({2}).apply(Exp));
  const Graph good = b.finish();
  verify(good);
  Graph bad = good;
  bad.nodes[1].type.shape = {3};
  EXPECT_THROW(verify(bad), InternalError);
  bad = good;
  bad.nodes[1].inputs = {ValueId{1}};
  EXPECT_THROW(verify(bad), InternalError);
  bad = good;
  bad.inputs.clear();
  EXPECT_THROW(verify(bad), InternalError);
}

}  // namespace
}  // namespace tilecast
