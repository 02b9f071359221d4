#include "compiler/split/forms.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "graph/elements.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Of the array's columns or the vector unit's lanes. Above it, no other form is tried.
constexpr double kGoodFill = 0.9;
constexpr double kWorthwhileForm = 0.97;

bool fills(int64_t extent, int64_t alignment) { return real(extent) >= kGoodFill * real(round_up(extent, alignment)); }

bool is_whole_row(const Dim& dim, int axis, int64_t extent) {
  return dim == Dim{.size = extent, .stride = 1, .axis = axis};
}

// The access with its pixels and channels as one run, in which a window's taps lie a pixel's channels apart.
std::optional<Access> flattened(Access access, int pixel_axis, int channel_axis, int64_t channels) {
  if (access.dims.size() < 2 || !is_whole_row(access.dims.back(), channel_axis, channels)) return std::nullopt;
  access.dims.pop_back();
  Dim& dim = access.dims.back();
  if (dim.axis != pixel_axis || dim.step != 1 || dim.stride != channels) return std::nullopt;
  dim.size *= channels;
  dim.start *= channels;
  dim.stride = 1;
  dim.axis = channel_axis;
  if (dim.tap != kNoAxis) dim.dilation *= channels;
  return access;
}

class Forms {
 public:
  Forms(PieceGraph& pieces, ComputeLibrary& library) : pieces_(pieces), library_(library), target_(library.target()) {}

  void improve(Op& op) {
    const Kernel& kernel = *op.kernel();
    if (kernel.routing || kernel.varies_rows || kernel.folds_rows()) return;
    const int64_t channels = kernel.extents[kernel.parallel_axes - 1];
    if (kernel.core == Core::Mac) {
      if (!fills(channels, target_.engine.mac_columns)) swap_factors(op, coalesced(kernel));
    } else if (kernel.core == Core::Reduce || kernel.core == Core::None) {
      const bool is_narrow = !fills(channels, target_.engine.vector_alignment);
      if (!is_narrow && !suits_array(kernel)) return;
      const Op plain{coalesced(kernel), op.inputs};
      if (is_narrow) flatten_rows(op, *plain.kernel());
      if (suits_array(*plain.kernel())) move_to_array(op, plain);
    }
  }

 private:
  double cost_ns(const Kernel& kernel) {
    int64_t weight_bytes = 0;
    for (const Access& input : kernel.inputs) weight_bytes += input.preloaded ? input.patch_bytes(kernel.extents) : 0;
    return library_.tiling(kernel)->spread.time_ns + link_ns(target_, LinkKind::Dram, real(weight_bytes));
  }

  bool is_faster(const Kernel& form, const Kernel& plain) {
    // The scratchpads were shared out by the plain form.
    const int64_t limit_bytes = preload_limit_bytes(target_);
    const int64_t room_bytes = std::min(library_.tiling(plain)->spread.preloaded_bytes + limit_bytes / 8, limit_bytes);
    return library_.can_tile(form) && library_.spread(form).preloaded_bytes <= limit_bytes &&
           library_.tiling(form)->spread.preloaded_bytes <= room_bytes &&
           cost_ns(form) < kWorthwhileForm * cost_ns(plain);
  }

  // The array's columns then take the rows of the first factor, and the few columns of the second stream past.
  void swap_factors(Op& op, const Kernel& plain) {
    const Format format = plain.inputs[0].format;
    if (plain.unpacks() || format != plain.inputs[1].format || !is_float(format)) return;
    int64_t rows = 1;
    for (int axis = 0; axis < plain.parallel_axes; ++axis) rows *= plain.inputs[1].uses(axis) ? 1 : plain.extents[axis];
    if (rows < target_.engine.mac_columns) return;
    Kernel form = plain;
    std::swap(form.inputs[0], form.inputs[1]);
    if (!is_faster(form, plain)) return;
    *op.kernel() = std::move(form);
    std::swap(op.inputs[0], op.inputs[1]);
  }

  bool suits_array(const Kernel& kernel) const {
    if (kernel.core != Core::Reduce || kernel.core_inputs != 2 || kernel.fold != Arithmetic::Add) return false;
    const Format format = kernel.inputs[0].format;
    return is_float(format) && format == kernel.inputs[1].format && array_rate(target_, format) > 0 &&
           (format != Format::F32 || !target_.engine.f32_as_bf16);
  }

  // A depthwise convolution, a channel at a time: the array holds the windows of as many pixels as it has columns, and
  // the filter streams past. That uses few of its MACs, but leaves the vector unit to the body.
  void move_to_array(Op& op, const Op& plain) {
    Kernel form = *plain.kernel();
    form.core = Core::Mac;
    std::swap(form.inputs[0], form.inputs[1]);
    if (!is_faster(form, coalesced(*op.kernel()))) return;
    *op.kernel() = std::move(form);
    op.inputs = plain.inputs;
    std::swap(op.inputs[0], op.inputs[1]);
  }

  // The lanes then run along a whole row of pixels, with the weights repeated for each.
  void flatten_rows(Op& op, const Kernel& plain) {
    const int channel_axis = plain.parallel_axes - 1;
    const int64_t channels = plain.extents[channel_axis];
    int pixel_axis = channel_axis - 1;
    while (pixel_axis >= 0 && plain.extents[pixel_axis] == 1) --pixel_axis;
    if (pixel_axis < 0) return;
    const int64_t pixels = plain.extents[pixel_axis];

    Kernel form = plain;
    form.extents[pixel_axis] = 1;
    form.extents[channel_axis] *= pixels;
    std::vector<size_t> weights;
    for (size_t at = 0; at < form.operands(); ++at) {
      Access& access = form.operand(at);
      if (!access.uses(pixel_axis) && !access.uses(channel_axis)) continue;
      if (std::optional<Access> flat = flattened(access, pixel_axis, channel_axis, channels)) {
        access = std::move(*flat);
        continue;
      }
      const auto skips_rows = [&](const Dim& dim) { return dim.stride % channels == 0; };
      if (!access.preloaded || access.uses(pixel_axis) || !is_whole_row(access.dims.back(), channel_axis, channels) ||
          pieces_.graph[op.inputs[at]].shape.back() != channels || access.offset % channels != 0 ||
          !std::all_of(access.dims.begin(), access.dims.end() - 1, skips_rows)) {
        return;
      }
      access.offset *= pixels;
      for (Dim& dim : access.dims) dim.stride *= pixels;
      access.dims.back() = {.size = pixels * channels, .stride = 1, .axis = channel_axis};
      weights.push_back(at);
    }
    if (!is_faster(form, plain)) return;
    *op.kernel() = std::move(form);
    for (const size_t at : weights) op.inputs[at] = repeated(op.inputs[at], pixels);
  }

  TensorId repeated(TensorId weights, int64_t times) {
    const auto [entry, is_new] = repeated_.try_emplace({weights, times});
    if (!is_new) return entry->second;
    DenseTensor tensor = pieces_.graph[weights];
    tensor.shape.insert(tensor.shape.end() - 1, times);
    tensor.constant = with_view(tensor.constant.value(), [&](View view) {
      view.shape.insert(view.shape.end() - 1, times);
      view.strides.insert(view.strides.end() - 1, 0);
      return view;
    });
    pieces_.resident.push_back(false);
    return entry->second = pieces_.graph.add(std::move(tensor));
  }

  PieceGraph& pieces_;
  ComputeLibrary& library_;
  const Target& target_;
  std::map<std::pair<TensorId, int64_t>, TensorId> repeated_;
};

}  // namespace

PieceGraph choose_forms(PieceGraph pieces, ComputeLibrary& library) {
  Forms forms(pieces, library);
  for (Op& op : pieces.graph.ops) {
    if (op.kernel() != nullptr) forms.improve(op);
  }
  return pieces;
}

}  // namespace tilecast
