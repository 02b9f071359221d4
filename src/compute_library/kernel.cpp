#include "compute_library/kernel.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

namespace tilecast {
namespace {

// The access with `outer` folded into `inner`, if it reads the two as one evenly spaced run.
std::optional<Access> merged(Access access, const Shape& extents, int outer, int inner) {
  if (!access.uses(outer) && !access.uses(inner)) return access;
  const auto plain_dim = [&](int axis) {
    return std::ranges::find_if(access.dims, [&](const Dim& dim) {
      return dim.axis == axis && dim.tap == kNoAxis && dim.step == 1 && dim.start == 0 && dim.size == extents[axis];
    });
  };
  const auto outer_dim = plain_dim(outer);
  const auto inner_dim = plain_dim(inner);
  if (outer_dim == access.dims.end() || inner_dim == access.dims.end()) return std::nullopt;
  if (outer_dim->stride != inner_dim->stride * inner_dim->size) return std::nullopt;
  inner_dim->size *= outer_dim->size;
  access.dims.erase(outer_dim);
  return access;
}

void try_merge(Kernel& kernel, int outer, int inner) {
  std::vector<Access> accesses;
  for (size_t index = 0; index < kernel.operands(); ++index) {
    std::optional<Access> access = merged(kernel.operand(index), kernel.extents, outer, inner);
    if (!access) return;
    accesses.push_back(std::move(*access));
  }
  for (size_t index = 0; index < kernel.operands(); ++index) kernel.operand(index) = std::move(accesses[index]);
  kernel.extents[inner] *= std::exchange(kernel.extents[outer], 1);
}

void order_dims(Access& access, const Shape& extents) {
  std::erase_if(access.dims, [&](const Dim& dim) {
    return dim.axis != kNoAxis && dim.size == 1 && dim.span(extents) == 1 && dim.start == 0;
  });
  std::ranges::stable_sort(access.dims, std::greater<>(), [](const Dim& dim) {
    return dim.size <= 1 ? std::numeric_limits<int64_t>::max() : std::abs(dim.stride);
  });
}

}  // namespace

AxisList axes_between(int begin, int end) {
  AxisList axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

AxisList operator+(AxisList left, const AxisList& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

bool Access::uses(int axis) const {
  return std::ranges::any_of(dims, [axis](const Dim& dim) { return dim.axis == axis || dim.tap == axis; });
}

bool Access::padded(std::span<const int64_t> extents) const {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return dim.padded(extents); });
}

int64_t Access::patch_bytes(std::span<const int64_t> extents) const {
  int64_t bytes = size_bytes(format);
  for (const Dim& dim : dims) bytes *= dim.span(extents);
  return bytes;
}

Access access_of(Format format, const View& view, std::span<const int> axes) {
  Access access{.format = format, .offset = view.offset};
  access.dims.reserve(view.shape.size());
  for (size_t at = 0; at < view.shape.size(); ++at) {
    if (view.strides[at] == 0 || view.shape[at] == 1) continue;
    access.dims.push_back({.size = view.shape[at], .stride = view.strides[at], .axis = axes[at]});
  }
  return access;
}

Access access_of(Format format, const View& view) {
  return access_of(format, view, axes_between(0, static_cast<int>(view.shape.size())));
}

Term Term::immediate(Format format, double number) {
  Term term{Kind::Immediate, 0, format};
  write_float(format, reinterpret_cast<std::byte*>(&term.value), number);
  return term;
}

bool Kernel::folds_rows() const { return std::ranges::any_of(body, &Step::folds_rows); }

const Dim* Kernel::expert_dim(size_t index) const {
  if (!routing || index == core_inputs) return nullptr;
  const std::vector<Dim>& dims = operand(index).dims;
  const auto dim = std::ranges::find(dims, kNoAxis, &Dim::axis);
  return dim == dims.end() ? nullptr : &*dim;
}

bool Kernel::is_staged_from_dram(size_t index) const {
  if (core == Core::Gather) return index == inputs.size();
  if (core == Core::Scatter) return index == 0;
  if (routing && index == core_inputs) return false;
  return !operand(index).preloaded && !(paging && (index == core_inputs || index == core_inputs + 1));
}

bool Kernel::reads_pool(size_t index) const {
  return paging && index != attention::kQuery && index < core_inputs && !(index == attention::kBias && has_bias());
}

int64_t Paging::granule_rows(int64_t keys) const {
  // A sequence's last granule is read whole, so longer ones would waste DRAM's time, as shorter ones do control words.
  constexpr int64_t kMostRows = 32;
  return std::gcd(std::gcd(kMostRows, block_rows), std::gcd(first_key, keys));
}

bool Kernel::can_cut(int axis) const {
  if (axis == 0 && (routing || varies_rows)) return false;
  if (core == Core::Attention) return axis != parallel_axes - 1 && axis != rank() - 1;
  if (unpacks() && axis >= rank() - 2) return false;
  return axis != parallel_axes - 1 || !folds_rows();
}

Shape Kernel::smallest_part() const {
  Shape part = extents;
  for (int axis = 0; axis < rank(); ++axis) {
    if (can_cut(axis)) part[axis] = 1;
  }
  return part;
}

int64_t Kernel::macs() const {
  if (core == Core::Attention) {
    const int64_t value_width = extents[parallel_axes - 1];
    const int64_t key_width = extents.back();
    return element_count(extents) / (value_width * key_width) * (value_width + key_width);
  }
  if (!runs_on_engines() || core_inputs < 2) return 0;
  // A window that starts with only its last tap on the input is a transposed convolution's: each tap meets each input
  // element once, and otherwise padding.
  Shape useful = extents;
  for (const Dim& dim : inputs[0].dims) {
    if (dim.tap == kNoAxis || dim.step != 1 || dim.start != (1 - extents[dim.tap]) * dim.dilation) continue;
    useful[dim.axis] = std::min(useful[dim.axis], std::max<int64_t>(dim.size, 1));
  }
  return element_count(useful);
}

Format format_of(const Kernel& kernel, const Term& term) {
  if (term.kind == Term::Kind::Input) return kernel.inputs[term.value].format;
  if (term.kind == Term::Kind::Step) return kernel.body[term.value].format;
  return term.kind == Term::Kind::Accumulator ? kernel.accumulator : term.format;
}

Access restricted(Access access, const Box& box) {
  for (Dim& dim : access.dims) {
    const int64_t position = dim.position(box.begin);
    const int64_t begin = std::clamp<int64_t>(position, 0, dim.size);
    const int64_t end = std::clamp(position + dim.span(box.extents), begin, dim.size);
    access.offset += begin * dim.stride;
    dim.size = end - begin;
    dim.start = position - begin;
  }
  return access;
}

Kernel restricted(Kernel kernel, const Box& box) {
  kernel.extents = box.extents;
  if (kernel.paging) kernel.paging->first_key += box.begin[kernel.parallel_axes];
  if (kernel.routing && kernel.routing->banks > 1) kernel.routing->first_bank += box.begin[Routing::kBankAxis];
  for (size_t index = 0; index < kernel.operands(); ++index) {
    kernel.operand(index) = restricted(std::move(kernel.operand(index)), box);
  }
  return kernel;
}

Kernel coalesced(Kernel kernel) {
  int outer = kNoAxis;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (axis == kernel.parallel_axes || !kernel.can_cut(axis)) outer = kNoAxis;
    if (kernel.extents[axis] == 1 || !kernel.can_cut(axis)) continue;
    if (outer != kNoAxis) try_merge(kernel, outer, axis);
    outer = axis;
  }
  for (size_t index = 0; index < kernel.operands(); ++index) order_dims(kernel.operand(index), kernel.extents);
  return kernel;
}

std::vector<int64_t> signature_of(const Kernel& kernel, bool placed) {
  std::vector<int64_t> key;
  key.reserve(128);
  const auto add = [&key](auto... fields) { (key.push_back(static_cast<int64_t>(fields)), ...); };
  add(kernel.rank(), kernel.parallel_axes, kernel.core, kernel.core_inputs, kernel.fold, kernel.accumulator,
      std::bit_cast<int64_t>(kernel.scale), kernel.resumes, kernel.suspends, kernel.keeps_weights,
      std::bit_cast<int64_t>(kernel.soft_cap), kernel.paging ? kernel.paging->block_rows : 0, kernel.operands());
  add(kernel.routing ? kernel.routing->picks : 0, kernel.routing ? kernel.routing->banks : 0, kernel.varies_rows,
      kernel.codes);
  key.insert(key.end(), kernel.extents.begin(), kernel.extents.end());
  for (size_t index = 0; index < kernel.operands(); ++index) {
    const Access& access = kernel.operand(index);
    add(access.format, access.preloaded, std::bit_cast<int64_t>(access.fill), access.dims.size());
    if (placed) add(access.offset);
    int64_t adjacent_stride = 1;
    for (auto dim = access.dims.rbegin(); dim != access.dims.rend(); ++dim) {
      add(dim->size, dim->axis, dim->step, dim->tap, dim->dilation, dim->padded(kernel.extents),
          dim->stride == adjacent_stride);
      if (placed) add(dim->stride, dim->start);
      adjacent_stride = dim->stride * dim->size;
    }
  }
  for (const Step& step : kernel.body) {
    add(step.op, step.format, step.folds_rows, step.per_row, step.sources.size());
    for (const Term& term : step.sources) add(term.kind, term.value, term.format);
  }
  return key;
}

}  // namespace tilecast
