#include "compute_library/tile_loop.h"

#include <algorithm>

#include "compute_library/tile_cost.h"
#include "isa/tile_op.h"
#include "support/error.h"

namespace tilecast {
namespace {

constexpr int kImmediateRegisters = 3;
constexpr uint8_t kAllUnits = (1 << kUnitCount) - 1;

uint8_t field(auto value) { return static_cast<uint8_t>(value); }

}  // namespace

TileLoop::TileLoop(const Kernel& kernel, bool overlap_units, Tiling& tiling)
    : kernel_(kernel), overlap_units_(overlap_units), tiling_(tiling), next_tile_register_(kImmediateRegisters) {
  code_.in_prologue([&] {
    if (kernel.paging && tiling.spread.share[attention::kSequences] > 1) sequence_ = {0, code_.new_register()};
    for (int axis = kernel.rank(); axis-- > 0;) {
      const int64_t tile = tiling.tile[axis];
      const bool is_sequences = kernel.paging && axis == attention::kSequences;
      const bool is_keys = kernel.paging && axis == attention::kKeys;
      const Scalar extent = is_sequences ? 1 : is_keys ? keys_of_sequence() : extent_of_share(axis);
      share_.insert(share_.begin(), extent);
      const bool is_one_tile = is_sequences || tile == tiling.spread.share[axis];
      tile_counts_.insert(tile_counts_.begin(), is_one_tile ? 1 : code_.div(code_.add(extent, tile - 1), tile));
      turns_ = code_.mul(turns_, tile_counts_.front());
      if (axis == kernel.parallel_axes) turns_per_tile_ = turns_;
    }
  });
  for (size_t index = 0; index < kernel.operands(); ++index) lay_out_operand(index);
}

Scalar TileLoop::extent_of_share(int axis) {
  const int64_t share = tiling_.spread.share[axis];
  const bool is_known = kernel_.extents[axis] % share == 0 && !(kernel_.varies_rows && axis == 0);
  return is_known ? share : parameter({ParameterSpec::Kind::Extent, 0, static_cast<size_t>(axis)});
}

// Every engine is given the counts of all the piece's sequences.
Scalar TileLoop::keys_of_sequence() {
  const Scalar first = parameter({ParameterSpec::Kind::FirstSequence});
  const auto counts = std::ssize(tiling_.parameters);
  for (size_t at = 0; at < static_cast<size_t>(kernel_.extents[attention::kSequences]); ++at) {
    tiling_.parameters.push_back({ParameterSpec::Kind::Keys, 0, at});
    parameter_values_.emplace_back();
  }
  return code_.parameter(code_.add(code_.add(first, sequence_), counts));
}

Scalar TileLoop::parameter(const ParameterSpec& spec) {
  const auto index = static_cast<size_t>(std::ranges::find(tiling_.parameters, spec) - tiling_.parameters.begin());
  if (index < tiling_.parameters.size()) return parameter_values_[index];
  tiling_.parameters.push_back(spec);
  parameter_values_.push_back(code_.parameter(static_cast<int64_t>(index)));
  if (spec.kind != ParameterSpec::Kind::Address || sequence_.known()) return parameter_values_[index];
  const std::vector<Dim>& dims = kernel_.operand(spec.operand).dims;
  const auto dim = static_cast<size_t>(std::ranges::find(dims, attention::kSequences, &Dim::axis) - dims.begin());
  if (dim == dims.size()) return parameter_values_[index];
  const Scalar stride = parameter({ParameterSpec::Kind::Stride, spec.operand, dim});
  code_.in_prologue(
      [&] { parameter_values_[index] = code_.add(parameter_values_[index], code_.mul(sequence_, stride)); });
  return parameter_values_[index];
}

void TileLoop::reserve(TileBuffer& buffer, int64_t bytes) {
  buffer.address = tiling_.workspace_bytes;
  buffer.copy_bytes = round_up(bytes, kTileAlignmentBytes);
  tiling_.workspace_bytes += buffer.copies * buffer.copy_bytes;
}

void TileLoop::lay_out_operand(size_t index) {
  const Access& access = kernel_.operand(index);
  Operand operand{.buffer = {.format = access.format, .strides = Shape(kernel_.rank(), 0)},
                  .dim_strides = preloaded_strides(access, access.preloaded ? tiling_.spread.share : tiling_.tile),
                  .changes = changes_between_tiles(access, tiling_.spread.share, tiling_.tile)};
  for (size_t at = 0; at < access.dims.size(); ++at) {
    const Dim& dim = access.dims[at];
    // A dimension without an axis is attention's carry, which extends the row.
    operand.buffer.strides[dim.axis == kNoAxis ? kernel_.parallel_axes - 1 : dim.axis] +=
        dim.step * operand.dim_strides[at];
    if (dim.tap != kNoAxis) operand.buffer.strides[dim.tap] += dim.dilation * operand.dim_strides[at];
  }
  if (access.preloaded) {
    operand.buffer.address = parameter({ParameterSpec::Kind::Address, index});
  } else {
    operand.buffer.copies = operand.changes ? 2 : 1;
    reserve(operand.buffer, access.patch_bytes(tiling_.tile));
  }
  operands_.push_back(std::move(operand));
}

TileBuffer TileLoop::new_buffer(Format format, const AxisList& axes, int64_t copies, int64_t spare) {
  requests_.push_back({format, axes, copies, spare});
  TileBuffer buffer{.format = format, .strides = Shape(kernel_.rank(), 0), .copies = turns_.is(1) ? 1 : copies};
  int64_t bytes = size_bytes(format);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    buffer.strides[*axis] = bytes;
    bytes *= tiling_.tile[*axis] + (axis == axes.rbegin() ? spare : 0);
  }
  reserve(buffer, bytes);
  return buffer;
}

void TileLoop::enter(const AxisList& axes, const Turn& turn) {
  entered_ = space_ = axes;
  std::erase_if(space_, [&](int axis) { return tiling_.tile[axis] == 1; });
  code_.emit({.opcode = Opcode::Shape, .a = field(std::max<size_t>(space_.size(), 1))});
  for (size_t at = 0; at < space_.size(); ++at) code_.emit(Opcode::Extent, field(at), 0, turn.extents[space_[at]]);
}

uint8_t TileLoop::new_tile_register() {
  ensure(next_tile_register_ < kTileRegisters, "a program needs more than {} tile registers", kTileRegisters);
  return field(next_tile_register_++);
}

uint8_t TileLoop::describe(Format format, Scalar address, const std::vector<Scalar>& strides) {
  const uint8_t reg = new_tile_register();
  code_.in_prologue([&] {
    code_.emit(Opcode::Tile, reg, field(format), address);
    for (size_t at = 0; at < strides.size(); ++at) {
      if (!strides[at].is(0)) code_.emit(Opcode::Stride, reg, field(at), strides[at]);
    }
  });
  return reg;
}

uint8_t TileLoop::register_for(const TileBuffer& buffer) {
  std::vector<int64_t> key;
  for (int axis : space_) key.push_back(buffer.strides[axis]);
  while (!key.empty() && key.back() == 0) key.pop_back();
  const std::vector<Scalar> strides(key.begin(), key.end());
  key.insert(key.end(), {buffer.address.reg, buffer.address.constant, static_cast<int64_t>(buffer.format)});
  auto [entry, is_new] = tile_registers_.try_emplace(key);
  if (is_new) entry->second = describe(buffer.format, buffer.address, strides);
  return entry->second;
}

Scalar TileLoop::copy_address(const TileBuffer& buffer, Scalar index) {
  return code_.add(buffer.address, code_.mul(code_.rem(index, buffer.copies), buffer.copy_bytes));
}

uint8_t TileLoop::tile(const TileBuffer& buffer, Scalar index) {
  const uint8_t reg = register_for(buffer);
  if (buffer.copies > 1) code_.scoped([&] { code_.emit(Opcode::Address, reg, 0, copy_address(buffer, index)); });
  return reg;
}

Scalar TileLoop::operand_copy(size_t index, const Turn& turn) const {
  return index < kernel_.core_inputs ? turn.number : turn.tile;
}

uint8_t TileLoop::operand(size_t index, const Turn& turn, std::optional<Format> read_as) {
  const Operand& operand = operands_[index];
  TileBuffer buffer = operand.buffer;
  buffer.format = read_as.value_or(buffer.format);
  const uint8_t reg = tile(buffer, operand_copy(index, turn));
  if (!kernel_.operand(index).preloaded || !operand.changes) return reg;
  code_.scoped([&] {
    Scalar address = operand.buffer.address;
    for (int axis = 0; axis < kernel_.rank(); ++axis) {
      address = code_.add(address, code_.mul(turn.origin[axis], operand.buffer.strides[axis]));
    }
    code_.emit(Opcode::Address, reg, 0, address);
  });
  return reg;
}

uint8_t TileLoop::immediate(const Term& term) {
  const uint8_t reg = field(next_immediate_++ % kImmediateRegisters);
  // Only the low bytes count, so a narrow one always fits the instruction.
  const int64_t bits = size_bytes(term.format) <= 4 ? static_cast<int32_t>(term.value) : term.value;
  code_.scoped([&] { code_.emit(Opcode::Splat, reg, field(term.format), bits); });
  return reg;
}

// Sets up the index space and both tile registers of a load or a store.
TileLoop::Route TileLoop::aim(size_t index, const Turn& turn) {
  using Kind = ParameterSpec::Kind;
  const Access& access = kernel_.operand(index);
  const Operand& operand = operands_[index];
  const auto along = [&](const Dim& dim, const std::vector<Scalar>& values, int64_t less) {
    const Scalar main = code_.mul(code_.sub(values[dim.axis], less), dim.step);
    return dim.tap == kNoAxis ? main : code_.add(main, code_.mul(code_.sub(values[dim.tap], less), dim.dilation));
  };
  const auto is_walked = [&](const Dim& dim) { return dim.span(tiling_.tile) > 1 || dim.padded(kernel_.extents); };
  code_.emit(
      {.opcode = Opcode::Shape, .a = field(std::max<int64_t>(std::ranges::count_if(access.dims, is_walked), 1))});

  const Scalar base = parameter({Kind::Address, index});
  Scalar address = base;
  std::vector<Scalar> shared_strides;
  std::vector<Scalar> local_strides;
  for (size_t at = 0; at < access.dims.size(); ++at) {
    const Dim& dim = access.dims[at];
    const Scalar position = dim.axis == kNoAxis ? 0 : along(dim, turn.origin, 0);
    const bool adjacent = at + 1 == access.dims.size() && dim.stride == 1;
    const Scalar stride = adjacent ? size_bytes(access.format) : parameter({Kind::Stride, index, at});
    address = code_.add(address, code_.mul(position, stride));
    if (!is_walked(dim)) continue;
    const uint8_t axis = field(shared_strides.size());
    shared_strides.push_back(stride);
    local_strides.emplace_back(operand.dim_strides[at]);
    code_.emit(Opcode::Extent, axis, 0, dim.axis == kNoAxis ? dim.size : code_.add(along(dim, turn.extents, 1), 1));
    if (!dim.padded(kernel_.extents)) continue;
    const uint8_t begin = code_.in_register(code_.sub(parameter({Kind::WindowBegin, index, at}), position));
    const uint8_t end = code_.in_register(code_.sub(parameter({Kind::WindowEnd, index, at}), position));
    code_.emit({Opcode::Window, axis, begin, end});
  }
  const Route route{describe(access.format, base, shared_strides),
                    describe(access.format, operand.buffer.address, local_strides)};
  if (operand.changes) {
    code_.emit(Opcode::Address, route.shared, 0, address);
    code_.emit(Opcode::Address, route.scratchpad, 0, copy_address(operand.buffer, operand_copy(index, turn)));
  }
  return route;
}

void TileLoop::load(size_t input, const Turn& turn) {
  const Access& access = kernel_.inputs[input];
  if (access.preloaded) return;
  code_.when({is_equal(operands_[input].changes ? 0 : operand_copy(input, turn), 0)}, [&] {
    const Route route = aim(input, turn);
    code_.emit({Opcode::Load, route.scratchpad, route.shared, immediate(Term::immediate(access.format, access.fill))});
  });
}

void TileLoop::store(const Turn& turn) {
  code_.scoped([&] {
    const Route route = aim(kernel_.inputs.size(), turn);
    code_.emit({Opcode::Store, route.shared, route.scratchpad});
  });
}

void TileLoop::map(Arithmetic op, uint8_t result, std::span<const uint8_t> sources) {
  const auto source = [&](size_t at) { return at < sources.size() ? sources[at] : uint8_t{0}; };
  passes_.push_back({op, entered_});
  code_.emit({Opcode::Map, result, source(0), source(1), TileFlags{field(op), source(2)}.pack()});
}

void TileLoop::map(Arithmetic op, uint8_t result, std::initializer_list<uint8_t> sources) {
  map(op, result, std::span(sources.begin(), sources.size()));
}

void TileLoop::fold(Opcode opcode, Arithmetic op, uint8_t result, uint8_t source, std::optional<uint8_t> factor,
                    bool accumulate) {
  TileFlags flags{.accumulate = accumulate};
  if (opcode == Opcode::Reduce) {
    flags = {field(op), 0, accumulate, factor.has_value()};
    passes_.push_back({op, entered_, true});
  }
  code_.emit({opcode, result, source, factor.value_or(0), flags.pack()});
}

void TileLoop::end_round() { code_.emit({.opcode = Opcode::Wait, .a = kAllUnits}); }

// Turns a count over some of the axes into the tile's origin and extents along them.
void TileLoop::locate(Turn& turn, Scalar number, int first_axis, int end_axis) {
  int outermost = first_axis;
  while (outermost < end_axis && tile_counts_[outermost].is(1)) ++outermost;
  for (int axis = end_axis; axis-- > outermost;) {
    if (tile_counts_[axis].is(1)) continue;
    const int64_t tile = tiling_.tile[axis];
    turn.origin[axis] = code_.mul(axis == outermost ? number : code_.rem(number, tile_counts_[axis]), tile);
    if (axis != outermost) number = code_.div(number, tile_counts_[axis]);
    const bool is_even = tile == 1 || (share_[axis].known() && share_[axis].constant % tile == 0);
    turn.extents[axis] = is_even ? tile : code_.min(code_.sub(share_[axis], turn.origin[axis]), tile);
  }
}

void TileLoop::run_stage(const Stage& stage, Scalar number) {
  Turn turn{.number = number, .origin = std::vector<Scalar>(kernel_.rank()), .extents = share_};
  if (!turns_per_tile_.is(1)) turn.number = {0, code_.in_register(number)};
  turn.reduction = code_.rem(turn.number, turns_per_tile_);
  const Condition is_due = stage.last_turn_only ? is_equal(code_.add(turn.reduction, 1), turns_per_tile_)  //
                                                : is_equal(0, 0);
  code_.when({is_due}, [&] {
    turn.tile = code_.div(turn.number, turns_per_tile_);
    if (turns_per_tile_.is(1)) turn.number = turn.tile = {0, code_.in_register(number)};
    locate(turn, turn.tile, 0, kernel_.parallel_axes);
    if (!stage.last_turn_only) locate(turn, turn.reduction, kernel_.parallel_axes, kernel_.rank());
    stage.work(turn);
    if (!overlap_units_) end_round();
  });
}

void TileLoop::run_rounds(const std::vector<Stage>& stages) {
  const int depth = std::ranges::max(stages, {}, &Stage::delay).delay;
  if (turns_.is(1)) {
    for (int round = 0; round <= depth; ++round) {
      if (round != stages.front().delay) end_round();
      for (const Stage& stage : stages) {
        if (stage.delay == round) code_.scoped([&] { run_stage(stage, 0); });
      }
    }
  } else {
    code_.repeat(code_.add(turns_, depth), [&](Scalar round) {
      for (const Stage& stage : stages) {
        const Scalar number = code_.sub(round, stage.delay);
        const Assembler::Code idle = [&] { end_round(); };
        code_.when(
            {is_at_least(stage.delay == 0 ? 0 : number, 0), is_less(stage.delay == depth ? 0 : number, turns_)},
            [&] { run_stage(stage, number); }, &stage == &stages.front() ? idle : Assembler::Code{});
      }
    });
  }
}

void TileLoop::run(const std::vector<Stage>& stages) {
  code_.when({is_less(0, kernel_.paging ? share_[attention::kKeys] : 1)}, [&] { run_rounds(stages); });
  if (!sequence_.known()) {
    code_.emit(Opcode::Add, sequence_.reg, sequence_.reg, 1);
    code_.restart_if(is_less(sequence_, extent_of_share(attention::kSequences)));
  }
  tiling_.program = code_.finish();
}

}  // namespace tilecast
