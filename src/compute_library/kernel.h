// A kernel is the work of one fused op, as a nest of loops.
//
// Its *axes* are the loops: first the parallel ones, which index the result, then the reduction ones. An *access* says
// how an operand is indexed by the axes. The *core* folds the reduction axes into an accumulator, and the *body* is the
// vector work that turns the accumulator and the other inputs into the result. Matmul, convolution, pooling, padding
// and transposition differ only in their accesses, so cutting any of them is the same operation: `restricted`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "support/arithmetic.h"
#include "support/format.h"
#include "support/shape.h"

namespace tilecast {

struct Box {
  Shape begin;
  Shape extents;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  bool operator==(const Box&) const = default;
  bool operator<(const Box& other) const { return std::tie(begin, extents) < std::tie(other.begin, other.extents); }
};

inline constexpr int kNoAxis = -1;

using AxisList = std::vector<int>;
// From `begin` up to `end`.
AxisList axes_between(int begin, int end);
AxisList operator+(AxisList left, const AxisList& right);

// One dimension of an operand, read at start + step * (index of `axis`) + dilation * (index of `tap`).
// Positions outside [0, size) are padding. Without an axis, the whole dimension is used at every index.
struct Dim {
  int64_t size = 1;
  int64_t stride = 0;  // in elements
  int axis = kNoAxis;
  int64_t step = 1;
  int tap = kNoAxis;
  int64_t dilation = 1;
  int64_t start = 0;

  int64_t position(std::span<const int64_t> index) const {
    return start + (axis == kNoAxis ? 0 : step * index[axis]) + (tap == kNoAxis ? 0 : dilation * index[tap]);
  }
  int64_t span(std::span<const int64_t> extents) const {
    if (axis == kNoAxis) return size;
    return step * (extents[axis] - 1) + (tap == kNoAxis ? 0 : dilation * (extents[tap] - 1)) + 1;
  }
  bool padded(std::span<const int64_t> extents) const { return start < 0 || start + span(extents) > size; }
  bool operator==(const Dim&) const = default;
};

struct Access {
  Format format = Format::F32;
  int64_t offset = 0;      // in elements
  std::vector<Dim> dims;   // none for an axis along which the operand is broadcast
  double fill = 0;         // the value of the padding
  bool preloaded = false;  // a Neural DMA puts each engine's part in its scratchpad; others are in shared memory

  bool uses(int axis) const;
  bool padded(std::span<const int64_t> extents) const;
  // Of the patch that a box of these extents reads, padding included.
  int64_t patch_bytes(std::span<const int64_t> extents) const;
  bool operator==(const Access&) const = default;
};

// Dimension i of the view follows axis axes[i].
Access access_of(Format format, const View& view, std::span<const int> axes);
// Dimension i of the view follows axis i.
Access access_of(Format format, const View& view);

struct Term {
  enum class Kind : uint8_t { Input, Accumulator, Step, Immediate };
  Kind kind = Kind::Accumulator;
  int64_t value = 0;            // which input or step, or the immediate's bits
  Format format = Format::F32;  // of an immediate

  static Term input(size_t index) { return {Kind::Input, static_cast<int64_t>(index)}; }
  static Term step(size_t index) { return {Kind::Step, static_cast<int64_t>(index)}; }
  static Term immediate(Format format, double number);
  bool operator==(const Term&) const = default;
};

// A *row* runs along the last parallel axis.
struct Step {
  Arithmetic op = Arithmetic::Convert;
  Format format = Format::F32;
  SmallList<Term, 2> sources;
  bool folds_rows = false;  // reduces each row by `op`
  bool per_row = false;     // has one value per row

  bool operator==(const Step&) const = default;
};

enum class Core : uint8_t {
  None,
  Mac,        // inputs 0 times 1, on the tensor unit
  Reduce,     // input 0, times input 1 if there are two core inputs, on the vector unit
  Attention,  // query, key, value and perhaps bias. Axes: [..., value width] and [keys, key width]. It has no body
  Gather,     // table and indices. It runs as a control program and a transfer, and has no body
  Scatter,    // rows and indices, likewise; the output is the table
};

// Attention that is cut along its keys carries, for each row, its unscaled result, its maximum and its sum.
inline constexpr int64_t kCarriedStatistics = 2;

// What fits the tile registers.
inline constexpr size_t kMaxKernelInputs = 8;
inline constexpr size_t kMaxKernelSteps = 24;

namespace attention {
// With factors for its keys and values, those are the core's last two inputs, after any bias.
enum Input : uint8_t { kQuery, kKey, kValue, kBias };
enum PagedAxis : uint8_t { kSequences, kQueries, kHeads, kGroup, kValueWidth, kKeys, kKeyWidth };
}  // namespace attention

// Attention whose keys, values and factors lie in pools, reached through tables. The two inputs after its core's are
// the tables and the lengths, which only the Command Processor reads. An access to a pool is to the dense tensor that a
// transfer gathers from it. Each sequence has its own number of keys, known at run time and perhaps 0.
//
// Until it is sharded, the kernel is over the new keys, and its inputs are those of primitive::PagedAttention.
struct Paging {
  int64_t block_rows = 1;
  int64_t first_key = 0;   // of each sequence, that this piece of the work starts at
  bool by_blocks = false;  // as in primitive::PagedAttention

  // One control word places so many keys.
  int64_t granule_rows(int64_t keys) const;
  bool operator==(const Paging&) const = default;
};

// A *routed* kernel's first axis runs over rows that are sorted by expert. The rows of one expert are a *group*, and
// the input after the core's holds how many each expert has. Other inputs' dimensions without an axis run over the
// experts.
//
// If the experts form several banks (primitive::GroupedMatMul), the second axis runs over those, and a shard has one.
struct Routing {
  static constexpr int kBankAxis = 1;

  int32_t choice = 0;   // the same for kernels that have the same groups
  int64_t experts = 1;  // of a bank
  int64_t picks = 1;    // the rows of one token
  // A piece takes only these of the groups, which are counted without the experts that have no rows.
  int64_t first_group = 0;
  int64_t groups = 0;
  int64_t banks = 1;
  int64_t first_bank = 0;

  int64_t all_experts() const { return experts * banks; }
  bool operator==(const Routing&) const = default;
};

struct Kernel {
  Shape extents;
  int parallel_axes = 0;
  Core core = Core::None;
  size_t core_inputs = 0;
  Arithmetic fold = Arithmetic::Add;
  Format accumulator = Format::F32;
  double scale = 1;              // of attention's scores
  bool resumes = false;          // attention's last input is a carry
  bool suspends = false;         // attention's output is a carry
  bool keeps_weights = false;    // for a group's later passes, so it pays to give no two engines the same ones
  double soft_cap = 0;           // of attention's scores, if not 0
  Format codes = Format::I4Low;  // of weights that are unpacked
  std::optional<Paging> paging;
  std::optional<Routing> routing;
  bool varies_rows = false;  // the first axis may be shorter at run time
  SmallList<Access, 2> inputs;
  Access output;
  SmallList<Step, 1> body;  // the last step writes the output, in the output's format

  int rank() const { return static_cast<int>(extents.size()); }
  // Operands are numbered with the inputs first.
  size_t operands() const { return inputs.size() + 1; }
  const Access& operand(size_t index) const { return index < inputs.size() ? inputs[index] : output; }
  Access& operand(size_t index) { return index < inputs.size() ? inputs[index] : output; }
  Shape parallel_extents() const { return {extents.begin(), extents.begin() + parallel_axes}; }
  bool runs_on_engines() const { return core != Core::Gather && core != Core::Scatter; }
  bool has_bias() const { return core_inputs % 2 == 0; }
  bool has_factors() const { return core_inputs > attention::kBias + 1; }
  bool reads_pool(size_t operand) const;
  // Whether an operand that lives in DRAM has to pass through shared memory.
  bool is_staged_from_dram(size_t operand) const;
  // A Mac whose weights are codes, followed by their scales and perhaps their zero points, as in primitive::Unpack. Its
  // last three axes are the groups, the codes of a byte, and the bytes of a group. The vector unit unpacks each tile
  // before it is multiplied.
  bool unpacks() const { return core == Core::Mac && core_inputs >= 3; }
  bool has_zero_points() const { return unpacks() && core_inputs == 4; }
  // The inputs that are not the body's.
  size_t leading_inputs() const { return core_inputs + (routing ? 1 : 0); }
  // Null unless each expert has its own part of the operand.
  const Dim* expert_dim(size_t operand) const;
  int64_t most_groups() const { return std::min(routing.value().experts, extents[0]); }
  bool folds_rows() const;
  // Rows that are folded, attention's widths and groups of packed weights must stay whole.
  bool can_cut(int axis) const;
  // The extents with 1 along every axis that can be cut.
  Shape smallest_part() const;
  int64_t macs() const;
  bool operator==(const Kernel&) const = default;
};

Format format_of(const Kernel& kernel, const Term& term);

// The part of the work inside a box of the axes. Each access shrinks to the elements that it still reads.
Kernel restricted(Kernel kernel, const Box& box);
Access restricted(Access access, const Box& box);

// The same work with neighbouring axes merged where every operand allows it, and each access's dimensions ordered from
// the largest stride to the smallest. Merged axes stay, with extent 1.
Kernel coalesced(Kernel kernel);

// Equal for kernels that one program can run. With `placed`, only if their offsets and strides are equal too.
std::vector<int64_t> signature_of(const Kernel& kernel, bool placed);

// `names` has one entry per operand.
std::string to_text(const Kernel& kernel, std::span<const std::string> names);

}  // namespace tilecast
