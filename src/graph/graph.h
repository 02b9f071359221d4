// The tensor IR: values with static shapes, each made by one primitive. docs/ir.md shows a dump.
//
// A node's inputs come before it. Nothing broadcasts or converts by itself: a Broadcast or a Convert says so.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/constant.h"
#include "support/arithmetic.h"
#include "support/format.h"
#include "support/shape.h"

namespace tilecast {

enum class ValueId : int32_t {};
using ValueList = SmallList<ValueId>;
using LayerList = SmallList<int32_t>;

struct TensorType {
  Format format = Format::F32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

// How a kernel slides over the spatial axes. The result's shape says how far; it may reach past the input's end.
struct SlidingWindow {
  Shape strides;
  Shape dilations;
  Shape pads_before;

  bool operator==(const SlidingWindow&) const = default;
};

struct Graph;

namespace primitive {

struct Input {};
struct Literal {
  Constant constant;
};
// Inputs have the result's shape and one format, Select's Bool condition apart. Comparisons give Bool.
struct Elementwise {
  Arithmetic op = Arithmetic::Convert;
};
struct Reshape {};
struct Transpose {
  Shape order;
};
struct Slice {
  Shape starts;
  Shape steps;  // of either sign
};
struct Broadcast {};
struct Concat {
  int64_t axis = 0;
};
// The result's shape gives the padding at the far ends. No amount is negative.
struct Pad {
  Shape before;
  double fill = 0;
};
// (table, indices): the indices' axes replace `axis`. Negative indices count from the end; others out of range trap.
struct Gather {
  int64_t axis = 0;
};
// (table, indices, rows): the table with row i of `rows`, along `axis`, put at indices[i]. The indices are a list, read
// as a Gather's are. Of two equal ones, the later wins.
struct Scatter {
  int64_t axis = 0;
};
// The axes are sorted, and stay in the result with size 1.
struct Reduce {
  Arithmetic op = Arithmetic::Add;
  Shape axes;
};
// [batch..., M, K] x [batch..., K, N]. Here and in Conv the types may differ in three ways, which quantisation makes:
// floats times I8 or F8 weights give floats, I8 or U8 times I8 gives I32, and F8 times F8 gives floats.
struct MatMul {};
// (rows [R, K], weights [E, K, N], sizes [E] of I32): the first sizes[0] rows times the first matrix, the next sizes[1]
// times the second, and so on. Sizes that do not add up to R trap. Scales [E, N] and a bias [E, N] may follow, in that
// order. They and the weights are constants. The factors' types may differ as a MatMul's do, but the result is floats.
//
// The experts may form B equal *banks*, one for each device. The result is then [R, B, N], and the rows may be
// [R, B, K]. A row's result lies under its own expert's bank. What lies under the others is not defined.
struct GroupedMatMul {
  int64_t picks = 1;  // the rows are those of R / picks tokens, which each chose so many experts. Only timing asks
  bool is_scaled = false;
  bool is_biased = false;
  int64_t banks = 1;
};
// [N, spatial..., C] with weights [kernel..., C / groups, O], padded with zeros.
struct Conv {
  SlidingWindow window;
  int64_t groups = 1;
};
// The sum or the maximum over windows of [N, spatial..., C]. Padding adds nothing to either.
struct Pool {
  Arithmetic op = Arithmetic::Max;
  Shape kernel;
  SlidingWindow window;
};
// softmax(scale * q k' + bias) v, for q [batch..., Q, D], k [batch..., K, D], v [batch..., K, E] and an optional bias
// [batch..., Q, K]. A row whose scores are all minus infinity gives zeros.
struct Attention {
  double scale = 1;
};
// Attention for S sequences at once, each over its own rows of two *pools* and then over its Q new tokens. There are H
// heads of keys and values, each with G heads of queries. A pool is a State that is spread along its heads, or the
// first columns of one. Key i of sequence s lies in row tables[s][i / block_rows] * block_rows + i % block_rows.
//
// The result is [S, Q, H, G, E + 2], and not yet normalised: the values weighted by exp(score - m), then m, the largest
// score, and the sum of those weights.
struct PagedAttention {
  enum Operand : size_t {
    Queries,    // [S, Q, H, G, D]
    Keys,       // [S, Q, H, D]
    Values,     // [S, Q, H, E]
    Bias,       // [S, Q, Q], on the scores of the new keys
    KeyPool,    // [R, H, D], of floats or I8
    ValuePool,  // [R, H, E], likewise
    Tables,     // [S, B] of I32, where B * block_rows is at most R
    Lengths,    // [S] of I32: how many rows each sequence sees
    // Then perhaps a bias on the pooled keys' scores, [S, Q, B * block_rows], and perhaps two pools [R, H] of factors
    // for the pooled keys and values.
    Optional,
  };

  double scale = 1;
  double soft_cap = 0;  // unless it is 0, a scaled score x becomes soft_cap * tanh(x / soft_cap)
  int64_t block_rows = 1;
  bool by_blocks = false;  // pays for a kernel's launch for each block that each sequence has entered

  static bool has_pool_bias(size_t operands) { return (operands - Optional) % 2 == 1; }
  static bool has_factors(size_t operands) { return operands >= Optional + 2; }
};
// Narrow weights [..., K, N], worth (codes - zero points) * scales, from the constants (codes, scales) and perhaps zero
// points of I8. The last two are [..., G, N], for G equal groups of rows. Scales of U8 are read as E8M0.
//
// Codes of I8 or F8 have the weights' shape. Those of I4Low or F4Low are U8 [..., K / 2, N]: each group has its first
// half in its bytes' low halves, and the rest in their high halves. Only a product reads the result, as its weights.
struct Unpack {
  Format codes = Format::I4Low;
};
// One result of a host op (host_ops/table.h). Nodes that differ only in `result` are one call. An input may be empty.
struct HostOp {
  std::string name;
  std::vector<double> attributes;
  size_t result = 0;
};
// A tensor that lives in DRAM under a name, which all the graphs of an executable share. Its value is what it holds
// when the graph starts.
struct State {
  std::string name;
  std::optional<Constant> initial;     // zeros, if there is none
  std::optional<int64_t> spread_axis;  // along which chiplets share it out. Without one, the first holds it all
  std::optional<Format> storage;       // for floats that are not to be stored in the precision
  bool outlasts_call = true;           // if not, it is a *variable*, which carries a value from block to block
};
// (state, value): what the state holds once the graph has ended. A graph has at most one for each state, and nothing
// reads its result. Where the value is the state after some Scatters, only their rows are written.
struct Update {};
// One result of a branch or a loop (graph/control_flow.h). Nodes with the same bodies are one, and are neighbours.
//
// A branch has two bodies, and takes a condition, the inputs of the body for true, and those of the body for false.
// A loop has one, and takes its inputs. After each trip, output i replaces input carried[i].
struct Control {
  std::vector<std::shared_ptr<const Graph>> bodies;
  std::vector<size_t> carried;
  bool may_stop = false;  // the last carried value is a Bool that ends the loop
  std::optional<int64_t> max_trips;
  int64_t nesting = 0;
  size_t result = 0;

  bool is_loop() const { return bodies.size() == 1; }
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::Literal, primitive::Elementwise, primitive::Reshape, primitive::Transpose,
                 primitive::Slice, primitive::Broadcast, primitive::Concat, primitive::Pad, primitive::Gather,
                 primitive::Reduce, primitive::MatMul, primitive::Conv, primitive::Pool, primitive::Attention,
                 primitive::PagedAttention, primitive::Unpack, primitive::HostOp, primitive::Control,
                 primitive::Scatter, primitive::State, primitive::Update, primitive::GroupedMatMul>;

struct Node {
  Primitive primitive;
  ValueList inputs;
  TensorType type;
  LayerList layers;  // the model's layers that it stands for; several once they are folded together
};

struct Graph {
  struct Port {
    std::string name;
    ValueId value{};
  };

  // An output whose size along an axis depends on data. Its shape holds the bound.
  struct Count {
    size_t output = 0;
    int64_t axis = 0;
  };

  // A size that depends on data, and that does not follow from another.
  struct Size {
    std::string name;  // of the layer that makes it
    ValueId value{};
    int64_t bound = 0;
  };

  // Along an axis of a value, only the first slope * size + offset elements matter. The rest may be taken for zeros, or
  // left out of a reduction.
  struct LivePart {
    ValueId value{};
    int64_t axis = 0;
    ValueId size{};
    double slope = 1;
    double offset = 0;
  };

  std::vector<Node> nodes;  // node i makes ValueId{i}
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> layer_names;
  std::vector<Count> counts;  // the last outputs are not the model's, but one scalar of I64 for each of these
  // Only a builder's own graph has these two. Passes leave them out.
  std::vector<Size> sizes;
  std::vector<LivePart> live_parts;

  const Node& operator[](ValueId value) const { return nodes[static_cast<size_t>(value)]; }
};

std::string to_text(const Graph& graph);
// Throws InternalError if a node breaks its primitive's rules.
void verify(const Graph& graph);

}  // namespace tilecast
