#include "compiler/fuse/merge.h"

#include <map>

#include "compiler/fuse/conversions.h"

namespace tilecast {
namespace {

bool is_plain_copy(const Step& step) {
  return step.op == Arithmetic::Convert && step.format == Format::F32 && !step.folds_rows;
}

class Merger {
 public:
  Merger(const std::vector<Op>& ops, const OpNumbers& members) : merged_{.work = Kernel{}} {
    Kernel& kernel = *merged_.kernel();
    const Op& last = ops[members.back()];
    for (size_t member : members) {
      const Kernel& part = *ops[member].kernel();
      if (element_count(part.extents) > element_count(kernel.extents) || kernel.extents.empty()) {
        kernel.extents = part.extents;
      }
    }
    for (size_t member : members) {
      const Op& op = ops[member];
      if (op.kernel()->core == Core::None) continue;
      merged_ = op;
      merged_.kernel()->body.clear();
      merged_.kernel()->inputs.resize(op.kernel()->leading_inputs());
      merged_.inputs.resize(op.kernel()->leading_inputs());
    }
    merged_.kernel()->parallel_axes = last.kernel()->parallel_axes;
    merged_.kernel()->output = last.kernel()->output;
    merged_.outputs = last.outputs;
    for (size_t member : members) append(ops[member]);
    end_with(results_.at(last.outputs[0]), last.kernel()->body.back().format);
    absorb_conversions(*merged_.kernel());
  }

  Op take() { return std::move(merged_); }

 private:
  Term input_term(const Op& op, size_t input) {
    if (const auto result = results_.find(op.inputs[input]); result != results_.end()) return result->second;
    Kernel& kernel = *merged_.kernel();
    const Access& access = op.kernel()->inputs[input];
    size_t at = kernel.leading_inputs();
    while (at < kernel.inputs.size() && (merged_.inputs[at] != op.inputs[input] || kernel.inputs[at] != access)) ++at;
    if (at == kernel.inputs.size()) {
      kernel.inputs.push_back(access);
      merged_.inputs.push_back(op.inputs[input]);
    }
    return Term::input(at);
  }

  void append(const Op& op) {
    Kernel& kernel = *merged_.kernel();
    const bool is_per_row = op.kernel()->parallel_extents() != kernel.parallel_extents();
    std::vector<Term> steps;
    for (Step step : op.kernel()->body) {
      for (Term& term : step.sources) {
        if (term.kind == Term::Kind::Input) {
          term = input_term(op, term.value);
        } else if (term.kind == Term::Kind::Step) {
          term = steps[term.value];
        }
      }
      if (is_plain_copy(step) && is_float(format_of(kernel, step.sources[0]))) {
        steps.push_back(step.sources[0]);
        continue;
      }
      step.per_row |= is_per_row;
      steps.push_back(Term::step(kernel.body.size()));
      kernel.body.push_back(std::move(step));
    }
    results_[op.outputs[0]] = steps.back();
  }

  // The last step writes the output directly, unless that would skip its rounding or spread it over a row.
  void end_with(const Term& result, Format format) {
    Kernel& kernel = *merged_.kernel();
    const int row_axis = kernel.parallel_axes - 1;
    const bool per_row = kernel.folds_rows() && !kernel.output.uses(row_axis);
    if (!kernel.body.empty() && result == Term::step(kernel.body.size() - 1)) {
      const Step& last = kernel.body.back();
      if (last.format == format && !last.folds_rows && last.per_row == per_row) return;
    }
    kernel.body.push_back({Arithmetic::Convert, format, {result}, false, per_row});
  }

  Op merged_;
  std::map<TensorId, Term> results_;
};

}  // namespace

Op merge_ops(const std::vector<Op>& ops, const OpNumbers& members) { return Merger(ops, members).take(); }

}  // namespace tilecast
