// The program for every kernel but attention: load, fold the reduction axes, run the body, store.
#include <algorithm>
#include <optional>
#include <utility>

#include "compute_library/programs.h"
#include "compute_library/tile_cost.h"
#include "compute_library/tile_loop.h"

namespace tilecast {
namespace {

class ContractionWriter {
 public:
  ContractionWriter(const Kernel& kernel, bool overlap_units, Tiling& tiling)
      : kernel_(kernel),
        tiling_(tiling),
        loop_(kernel, overlap_units, tiling),
        elements_(axes_between(0, kernel.parallel_axes)),
        rows_(axes_between(0, kernel.parallel_axes - 1)),
        temporaries_(assign_temporaries(kernel)) {
    if (kernel.core != Core::None) accumulator_ = loop_.new_buffer(kernel.accumulator, elements_, 2);
    if (kernel.unpacks()) unpacked_ = loop_.new_buffer(kernel.inputs[0].format, unpacked_axes(kernel), 2);
    for (const Temporaries::Slot& slot : temporaries_.slots) {
      slots_.push_back(loop_.new_buffer(slot.format, slot.per_row ? rows_ : elements_, 1));
    }
  }

  void write() {
    const auto body = [this](const Turn& turn) { run_body(turn); };
    const auto store = [this](const Turn& turn) { loop_.store(turn); };
    const auto load_body = [this](const Turn& turn) { load(kernel_.core_inputs, kernel_.inputs.size(), turn); };
    if (kernel_.core == Core::None) {
      const auto load_first = [&](const Turn& turn) {
        loop_.end_round();
        load_body(turn);
      };
      loop_.run({{0, false, load_first}, {2, false, store}, {1, false, body}});
      return;
    }
    std::vector<Stage> stages = {{1, false, [this](const Turn& turn) { run_core(turn); }},
                                 {0, false, [this](const Turn& turn) { load(0, kernel_.core_inputs, turn); }},
                                 {3, true, store},
                                 {2, true, body}};
    if (kernel_.unpacks()) stages.insert(stages.begin() + 1, {0, false, [this](const Turn& turn) { unpack(turn); }});
    if (!std::ranges::all_of(std::span(kernel_.inputs).subspan(kernel_.core_inputs), &Access::preloaded)) {
      stages.push_back({1, true, load_body});
    }
    loop_.run(stages);
  }

 private:
  void load(size_t begin, size_t end, const Turn& turn) {
    for (size_t input = begin; input < end; ++input) loop_.load(input, turn);
  }

  // The weights and their scales are preloaded, so this need not wait for a load.
  void unpack(const Turn& turn) {
    const int halves = kernel_.rank() - 2;
    AxisList axes = unpacked_axes(kernel_);
    std::erase(axes, halves);
    loop_.enter(axes, turn);
    const Format stored = kernel_.inputs[2].format;
    const uint8_t scales = loop_.operand(2, turn, stored == Format::U8 ? Format::E8M0 : stored);
    const uint8_t zero_points = kernel_.has_zero_points() ? loop_.operand(3, turn) : 0;
    TileBuffer part = unpacked_;
    for (int64_t half = 0; half < kernel_.extents[halves]; ++half) {
      if (half == 1) part.address = loop_.code().add(part.address, part.strides[halves]);
      const uint8_t result = loop_.tile(part, turn.number);
      const uint8_t codes = loop_.operand(1, turn, half == 0 ? kernel_.codes : high_half(kernel_.codes));
      if (kernel_.has_zero_points()) loop_.map(Arithmetic::Sub, result, {codes, zero_points});
      loop_.map(Arithmetic::Mul, result, {kernel_.has_zero_points() ? result : codes, scales});
    }
  }

  void run_core(const Turn& turn) {
    // The vector unit's lanes follow the axis along which the input's elements are adjacent.
    AxisList axes = axes_between(0, kernel_.rank());
    if (const int lanes = lane_axis(kernel_); kernel_.core == Core::Reduce && lanes != kNoAxis) {
      std::erase(axes, lanes);
      axes.push_back(lanes);
    }
    loop_.enter(axes, turn);
    const uint8_t result = loop_.tile(accumulator_, turn.tile);
    const uint8_t source = loop_.operand(0, turn);
    std::optional<uint8_t> factor;
    if (kernel_.core_inputs > 1)
      factor = kernel_.unpacks() ? loop_.tile(unpacked_, turn.number) : loop_.operand(1, turn);
    const Opcode opcode = kernel_.core == Core::Mac ? Opcode::Mac : Opcode::Reduce;
    loop_.end_round();
    loop_.code().when(
        {is_equal(turn.reduction, 0)}, [&] { loop_.fold(opcode, kernel_.fold, result, source, factor, false); },
        [&] { loop_.fold(opcode, kernel_.fold, result, source, factor, true); });
  }

  uint8_t slot_tile(int slot, const Turn& turn) {
    if (slot != Temporaries::kAccumulator) return loop_.tile(slots_[slot]);
    if (!accumulator_tile_) accumulator_tile_ = loop_.tile(accumulator_, turn.tile);
    return *accumulator_tile_;
  }

  uint8_t term_tile(const Term& term, const Turn& turn) {
    switch (term.kind) {
      case Term::Kind::Input:
        return loop_.operand(term.value, turn);
      case Term::Kind::Step:
        return slot_tile(temporaries_.slot_of_step[term.value], turn);
      case Term::Kind::Immediate:
        return loop_.immediate(term);
      default:
        return slot_tile(Temporaries::kAccumulator, turn);
    }
  }

  void enter_merged(int outer, Turn turn) {
    AxisList axes = elements_;
    std::erase(axes, outer);
    turn.extents[axes.back()] = loop_.code().mul(turn.extents[outer], tiling_.tile[axes.back()]);
    loop_.enter(axes, turn);
  }

  void run_body(const Turn& turn) {
    std::pair<const AxisList*, int> space = {nullptr, kNoAxis};
    for (size_t index = 0; index < kernel_.body.size(); ++index) {
      const Step& step = kernel_.body[index];
      const AxisList* axes = step.per_row && !step.folds_rows ? &rows_ : &elements_;
      const int merged = tiling_.merged_axes.empty() ? kNoAxis : tiling_.merged_axes[index];
      if (std::exchange(space, {axes, merged}) != std::pair(axes, merged)) {
        accumulator_tile_.reset();
        if (merged == kNoAxis) {
          loop_.enter(*axes, turn);
        } else {
          loop_.code().scoped([&] { enter_merged(merged, turn); });
        }
      }
      std::vector<uint8_t> sources;
      for (const Term& term : step.sources) sources.push_back(term_tile(term, turn));
      const uint8_t result = index + 1 == kernel_.body.size() ? loop_.operand(kernel_.inputs.size(), turn)
                                                              : slot_tile(temporaries_.slot_of_step[index], turn);
      if (step.folds_rows) {
        loop_.fold(Opcode::Reduce, step.op, result, sources[0], std::nullopt, false);
      } else {
        loop_.map(step.op, result, sources);
      }
    }
  }

  const Kernel& kernel_;
  const Tiling& tiling_;
  TileLoop loop_;
  AxisList elements_;
  AxisList rows_;
  Temporaries temporaries_;
  TileBuffer accumulator_;
  TileBuffer unpacked_;
  std::optional<uint8_t> accumulator_tile_;
  std::vector<TileBuffer> slots_;
};

}  // namespace

AxisList unpacked_axes(const Kernel& kernel) {
  AxisList axes = axes_between(0, kernel.rank());
  std::erase_if(axes, [&](int axis) { return axis != kernel.rank() - 2 && !kernel.inputs[1].uses(axis); });
  const std::vector<Dim>& dims = kernel.inputs[1].dims;
  if (!dims.empty() && dims.back().axis == kernel.parallel_axes - 1) {
    std::erase(axes, dims.back().axis);
    axes.push_back(dims.back().axis);
  }
  return axes;
}

Temporaries assign_temporaries(const Kernel& kernel) {
  std::vector<size_t> last_use(kernel.body.size(), 0);
  size_t accumulator_busy_until = kernel.core == Core::None ? kernel.body.size() : 0;
  for (size_t index = 0; index < kernel.body.size(); ++index) {
    for (const Term& term : kernel.body[index].sources) {
      if (term.kind == Term::Kind::Step) last_use[term.value] = index;
      if (term.kind == Term::Kind::Accumulator) accumulator_busy_until = index;
    }
  }
  Temporaries result;
  std::vector<size_t> busy_until;
  for (size_t index = 0; index + 1 < kernel.body.size(); ++index) {
    const Step& step = kernel.body[index];
    if (step.format == kernel.accumulator && accumulator_busy_until <= index) {
      result.slot_of_step.push_back(Temporaries::kAccumulator);
      accumulator_busy_until = last_use[index];
      continue;
    }
    // A fold cannot work in place, as a map can.
    const auto suits = [&](size_t slot) {
      return busy_until[slot] + (step.folds_rows ? 1 : 0) <= index && result.slots[slot].format == step.format &&
             result.slots[slot].per_row == step.per_row;
    };
    size_t slot = 0;
    while (slot < result.slots.size() && !suits(slot)) ++slot;
    if (slot == result.slots.size()) {
      result.slots.push_back({step.format, step.per_row});
      busy_until.push_back(0);
    }
    busy_until[slot] = last_use[index];
    result.slot_of_step.push_back(static_cast<int>(slot));
  }
  return result;
}

void write_contraction(const Kernel& kernel, bool overlap_units, Tiling& tiling) {
  ContractionWriter(kernel, overlap_units, tiling).write();
}

}  // namespace tilecast
