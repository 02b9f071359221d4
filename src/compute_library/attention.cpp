// Attention with a running softmax, so that no more than a tile of scores ever exists. Each turn takes the softmax of
// one tile of keys against that tile's own maximum. The turns of a row are then merged, each weighted by how its
// maximum compares with the largest so far.
#include <algorithm>
#include <limits>

#include "compute_library/programs.h"
#include "compute_library/tile_loop.h"

namespace tilecast {
namespace {

using enum attention::Input;

// In which the values are multiplied by their weights.
Format weights_format(const Kernel& attention) {
  const Format values = attention.inputs[kValue].format;
  return size_bytes(values) > 1 ? values : attention.inputs[kQuery].format;
}

class AttentionWriter {
 public:
  AttentionWriter(const Kernel& kernel, bool overlap_units, Tiling& tiling)
      : kernel_(kernel),
        loop_(kernel, overlap_units, tiling),
        width_axis_(kernel.parallel_axes - 1),
        rows_(axes_between(0, width_axis_)),
        by_key_(rows_ + AxisList{kernel.parallel_axes}),
        by_width_(rows_ + AxisList{width_axis_}),
        scores_(loop_.new_buffer(Format::F32, by_key_, 2)),
        weights_(loop_.new_buffer(weights_format(kernel), by_key_, 2)),
        maxima_(loop_.new_buffer(Format::F32, rows_, 3)),
        sums_(loop_.new_buffer(Format::F32, rows_, 3)),
        mixed_(loop_.new_buffer(Format::F32, by_width_, 2)),
        is_single_pass_(loop_.turns_per_tile().is(1) && !kernel.resumes && !kernel.suspends) {
    if (is_single_pass_) return;
    running_ = loop_.new_buffer(Format::F32, by_width_, 1, kCarriedStatistics);
    old_factor_ = loop_.new_buffer(Format::F32, rows_, 1);
  }

  void write() {
    const auto stage = [this](int delay, void (AttentionWriter::*work)(const Turn&)) {
      return Stage{delay, false, [this, work](const Turn& turn) { (this->*work)(turn); }};
    };
    loop_.run({stage(1, &AttentionWriter::score), stage(2, &AttentionWriter::soften), stage(3, &AttentionWriter::mix),
               stage(0, &AttentionWriter::load_query_and_key), stage(4, &AttentionWriter::merge),
               Stage{5, true, [this](const Turn& turn) { loop_.store(turn); }}});
  }

  // Writes the vector work of single turns, to see what it is. The kernel must have a carry.
  AttentionOutline outline() {
    const Turn turn{.origin = std::vector<Scalar>(kernel_.rank()), .extents = std::vector<Scalar>(kernel_.rank(), 1)};
    AttentionOutline outline{.buffers = loop_.requests()};
    soften(turn);
    outline.only_turn = outline.merging_turn = loop_.take_passes();
    normalise({mixed_, maxima_, sums_}, turn);
    std::ranges::move(loop_.take_passes(), std::back_inserter(outline.only_turn));
    absorb(carry_in(running_), turn);
    std::ranges::move(loop_.take_passes(), std::back_inserter(outline.merging_turn));
    return outline;
  }

 private:
  // A row's result and, beyond its end, its maximum and its sum.
  struct Carry {
    TileBuffer result;
    TileBuffer maximum;
    TileBuffer sum;
  };

  Carry carry_in(const TileBuffer& buffer) const {
    const auto statistic = [&](int64_t index) {
      TileBuffer column = buffer;
      column.address.constant += (kernel_.extents[width_axis_] + index) * size_bytes(Format::F32);
      column.strides[width_axis_] = 0;
      return column;
    };
    return {buffer, statistic(0), statistic(1)};
  }

  uint8_t number(double value) { return loop_.immediate(Term::immediate(Format::F32, value)); }
  size_t output() const { return kernel_.inputs.size(); }

  void load_query_and_key(const Turn& turn) {
    loop_.load(kQuery, turn);
    loop_.load(kKey, turn);
  }

  void score(const Turn& turn) {
    loop_.enter(by_key_ + AxisList{kernel_.rank() - 1}, turn);
    const uint8_t scores = loop_.tile(scores_, turn.number);
    const uint8_t query = loop_.operand(kQuery, turn);
    const uint8_t key = loop_.operand(kKey, turn);
    loop_.end_round();
    loop_.fold(Opcode::Mac, Arithmetic::Add, scores, query, key, false);
    for (size_t input = kBias; input < kernel_.core_inputs; ++input) loop_.load(input, turn);
  }

  void soften(const Turn& turn) {
    loop_.enter(rows_, turn);
    // Starting from a finite maximum keeps a row of minus infinities from turning into NaN.
    loop_.map(Arithmetic::Convert, loop_.tile(maxima_, turn.number), {number(std::numeric_limits<float>::lowest())});
    loop_.enter(by_key_, turn);
    const uint8_t scores = loop_.tile(scores_, turn.number);
    const uint8_t maxima = loop_.tile(maxima_, turn.number);
    const uint8_t weights = loop_.tile(weights_, turn.number);
    const double cap = kernel_.soft_cap;
    const double scale = cap > 0 ? kernel_.scale / cap : kernel_.scale;
    if (kernel_.has_factors())
      loop_.map(Arithmetic::Mul, scores, {scores, loop_.operand(kernel_.core_inputs - 2, turn)});
    if (scale != 1) loop_.map(Arithmetic::Mul, scores, {scores, number(scale)});
    if (cap > 0) {
      loop_.map(Arithmetic::Tanh, scores, {scores});
      loop_.map(Arithmetic::Mul, scores, {scores, number(cap)});
    }
    if (kernel_.has_bias()) loop_.map(Arithmetic::Add, scores, {scores, loop_.operand(kBias, turn)});
    loop_.fold(Opcode::Reduce, Arithmetic::Max, maxima, scores, std::nullopt, true);
    loop_.map(Arithmetic::Sub, scores, {scores, maxima});
    loop_.map(Arithmetic::Exp, weights, {scores});
    loop_.fold(Opcode::Reduce, Arithmetic::Add, loop_.tile(sums_, turn.number), weights, std::nullopt, false);
    if (kernel_.has_factors())
      loop_.map(Arithmetic::Mul, weights, {weights, loop_.operand(kernel_.core_inputs - 1, turn)});
    loop_.load(kValue, turn);
  }

  void mix(const Turn& turn) {
    loop_.enter(by_width_ + AxisList{kernel_.parallel_axes}, turn);
    const uint8_t mixed = loop_.tile(mixed_, turn.number);
    const uint8_t weights = loop_.tile(weights_, turn.number);
    loop_.fold(Opcode::Mac, Arithmetic::Add, mixed, weights, loop_.operand(kValue, turn), false);
    if (kernel_.resumes) loop_.code().when({is_equal(turn.reduction, 0)}, [&] { loop_.load(output() - 1, turn); });
  }

  void merge(const Turn& turn) {
    const Carry fresh{mixed_, maxima_, sums_};
    if (is_single_pass_) {
      normalise(fresh, turn);
      return;
    }
    const Carry running = carry_in(running_);
    Assembler& code = loop_.code();
    const Condition is_first = is_equal(turn.reduction, 0);
    if (kernel_.resumes) {
      code.when({is_first}, [&] { copy(carry_in(loop_.operand_buffer(output() - 1)), running, turn.tile, turn); });
      absorb(running, turn);
    } else {
      code.when(
          {is_first}, [&] { copy(fresh, running, turn.number, turn); }, [&] { absorb(running, turn); });
    }
    code.when({is_equal(code.add(turn.reduction, 1), loop_.turns_per_tile())}, [&] {
      if (kernel_.suspends) {
        copy(running, carry_in(loop_.operand_buffer(output())), turn.tile, turn);
      } else {
        normalise(running, turn);
      }
    });
  }

  void copy(const Carry& from, const Carry& to, Scalar index, const Turn& turn) {
    const auto copy_part = [&](TileBuffer Carry::*part) {
      const uint8_t source = loop_.tile(from.*part, index);
      loop_.map(Arithmetic::Convert, loop_.tile(to.*part, index), {source});
    };
    loop_.enter(by_width_, turn);
    copy_part(&Carry::result);
    loop_.enter(rows_, turn);
    copy_part(&Carry::maximum);
    copy_part(&Carry::sum);
  }

  void absorb(const Carry& running, const Turn& turn) {
    loop_.enter(rows_, turn);
    const uint8_t maximum = loop_.tile(running.maximum);
    const uint8_t old_factor = loop_.tile(old_factor_);
    const uint8_t new_factor = loop_.tile(maxima_, turn.number);
    loop_.map(Arithmetic::Convert, old_factor, {maximum});
    loop_.map(Arithmetic::Max, maximum, {maximum, new_factor});
    for (const uint8_t factor : {old_factor, new_factor}) {
      loop_.map(Arithmetic::Sub, factor, {factor, maximum});
      loop_.map(Arithmetic::Exp, factor, {factor});
    }
    const auto blend = [&](const TileBuffer& total_buffer, const TileBuffer& part_buffer) {
      const uint8_t total = loop_.tile(total_buffer);
      const uint8_t part = loop_.tile(part_buffer, turn.number);
      loop_.map(Arithmetic::Mul, total, {total, old_factor});
      loop_.map(Arithmetic::Mul, part, {part, new_factor});
      loop_.map(Arithmetic::Add, total, {total, part});
    };
    blend(running.sum, sums_);
    loop_.enter(by_width_, turn);
    blend(running.result, mixed_);
  }

  void normalise(const Carry& carry, const Turn& turn) {
    loop_.enter(rows_, turn);
    const uint8_t sum = loop_.tile(carry.sum, turn.number);
    loop_.map(Arithmetic::Max, sum, {sum, number(std::numeric_limits<float>::min())});
    loop_.map(Arithmetic::Div, sum, {number(1), sum});
    loop_.enter(by_width_, turn);
    const uint8_t result = loop_.tile(carry.result, turn.number);
    loop_.map(Arithmetic::Mul, loop_.operand(output(), turn), {result, sum});
  }

  const Kernel& kernel_;
  TileLoop loop_;
  int width_axis_;
  AxisList rows_;
  AxisList by_key_;
  AxisList by_width_;
  TileBuffer scores_;
  TileBuffer weights_;
  TileBuffer maxima_;
  TileBuffer sums_;
  TileBuffer mixed_;
  bool is_single_pass_;
  TileBuffer running_;
  TileBuffer old_factor_;
};

}  // namespace

AttentionOutline outline_attention(const Kernel& kernel) {
  Kernel carrying = kernel;
  carrying.suspends = true;
  carrying.paging.reset();
  const Shape part = kernel.smallest_part();
  Tiling unused{.spread = {.share = part}, .tile = part};
  return AttentionWriter(carrying, true, unused).outline();
}

void write_attention(const Kernel& kernel, bool overlap_units, Tiling& tiling) {
  AttentionWriter(kernel, overlap_units, tiling).write();
}

}  // namespace tilecast
