#include "compiler/ir/reduction.h"

namespace tilecast {

Op writing_partial(Op op, TensorId partial, const Access& access) {
  Kernel& kernel = *op.kernel();
  kernel.inputs.resize(kernel.leading_inputs());
  op.inputs.resize(kernel.leading_inputs());
  kernel.output = access;
  op.outputs = {partial};
  if (kernel.core == Core::Attention) {
    kernel.suspends = true;
  } else {
    kernel.body = {{Arithmetic::Convert, kernel.accumulator, {Term{}}}};
  }
  return op;
}

Op resuming_from(Op op, TensorId partial, const Access& access) {
  Kernel& kernel = *op.kernel();
  kernel.inputs.push_back(access);
  op.inputs.push_back(partial);
  if (kernel.core == Core::Attention) {
    kernel.resumes = true;
    return op;
  }
  const Step total{kernel.fold, kernel.accumulator, {Term{}, Term::input(kernel.inputs.size() - 1)}};
  if (kernel.body.size() == 1 && kernel.body[0].op == Arithmetic::Convert && kernel.body[0].format == total.format) {
    kernel.body = {total};
    return op;
  }
  for (Step& step : kernel.body) {
    for (Term& term : step.sources) {
      if (term.kind == Term::Kind::Step) ++term.value;
      if (term.kind == Term::Kind::Accumulator) term = Term::step(0);
    }
  }
  kernel.body.insert(kernel.body.begin(), total);
  return op;
}

Shape partial_shape(const Kernel& kernel, Shape parallel_extents) {
  if (kernel.core == Core::Attention) parallel_extents.back() += kCarriedStatistics;
  return parallel_extents;
}

Access partial_access(const Kernel& kernel, const Shape& shape) {
  Access access = access_of(kernel.accumulator, View::dense(shape));
  if (kernel.core == Core::Attention) access.dims.back().axis = kNoAxis;
  return access;
}

}  // namespace tilecast
