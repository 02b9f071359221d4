#include "compiler/fuse/conversions.h"

#include <algorithm>

namespace tilecast {
namespace {

bool is_conversion(const Step& step) { return step.op == Arithmetic::Convert && !step.folds_rows; }

// Whether a step works on floats even if this source is an integer.
bool can_read_integers(const Kernel& kernel, const Step& step, const Term& source) {
  const bool is_arithmetic = step.op == Arithmetic::Add || step.op == Arithmetic::Sub || step.op == Arithmetic::Mul;
  return is_arithmetic && std::ranges::any_of(step.sources, [&](const Term& other) {
           return other != source && is_float(format_of(kernel, other));
         });
}

bool is_needless(const Kernel& kernel, size_t index) {
  const Step& step = kernel.body[index];
  if (!is_conversion(step)) return false;
  const Format from = format_of(kernel, step.sources[0]);
  if (from == Format::I32 && step.format == Format::I32) return true;
  if (step.format != Format::F32 || (from != Format::I8 && from != Format::U8 && from != Format::I32)) return false;
  const Term result = Term::step(index);
  return std::ranges::all_of(kernel.body, [&](const Step& reader) {
    return std::ranges::count(reader.sources, result) == 0 || can_read_integers(kernel, reader, result);
  });
}

void bypass(Kernel& kernel, size_t index) {
  const Term source = kernel.body[index].sources[0];
  kernel.body.erase(kernel.body.begin() + static_cast<int64_t>(index));
  for (Step& step : kernel.body) {
    for (Term& term : step.sources) {
      if (term == Term::step(index)) {
        term = source;
      } else if (term.kind == Term::Kind::Step && term.value > static_cast<int64_t>(index)) {
        --term.value;
      }
    }
  }
}

}  // namespace

void absorb_conversions(Kernel& kernel) {
  auto& body = kernel.body;
  for (size_t index = 0; index + 1 < body.size();) {
    if (is_needless(kernel, index)) {
      bypass(kernel, index);
    } else {
      ++index;
    }
  }
  if (body.size() < 2) return;
  const Step& last = body.back();
  Step& before = body[body.size() - 2];
  if (is_conversion(last) && (last.format == Format::I8 || last.format == Format::U8) &&
      last.sources[0] == Term::step(body.size() - 2) && before.format == Format::F32 && !is_conversion(before) &&
      !before.folds_rows && before.per_row == last.per_row) {
    before.format = last.format;
    body.pop_back();
  }
}

}  // namespace tilecast
