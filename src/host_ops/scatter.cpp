// Host ops that write at indices which may repeat.
#include <algorithm>

#include "host_ops/ops.h"

namespace tilecast::host {
namespace {

constexpr std::string_view kWritesCollide = "its writes may collide, so they must happen in order";

void check_operands(const Arguments& call) {
  const Arithmetic reduction = arithmetic(call, 0);
  require(reduction == Arithmetic::Convert || can_reduce(reduction), "it cannot reduce by {}", info_of(reduction).name);
  require(!is_float(call.inputs[1].format), "the indices must be integers");
  require(is_float(call.inputs[0].format) == is_float(call.inputs[2].format), "the updates must be of the data's type");
}

void update(Arithmetic reduction, Array& x, int64_t at, int64_t word) {
  x.words[at] = reduction == Arithmetic::Convert ? word : combine(reduction, x.format, x.words[at], word);
}

Signature check_elements(const Arguments& call) {
  takes(call, 3, 2);
  check_operands(call);
  const Array& x = call.inputs[0];
  const Array& indices = call.inputs[1];
  const int64_t axis = whole(call, 1, 0, x.rank() - 1);
  bool fits = indices.rank() == x.rank() && indices.shape == call.inputs[2].shape;
  for (int64_t other = 0; fits && other < x.rank(); ++other)
    fits = other == axis || indices.shape[other] <= x.shape[other];
  require(fits, "indices of shape {} and updates of shape {} do not fit data of shape {}", shape_text(indices.shape),
          shape_text(call.inputs[2].shape), shape_text(x.shape));
  return {{{x.format, x.shape}}, indices.size() * (2 + 2 * x.rank())};
}

void scatter_elements(const Arguments& call, std::span<Array> results) {
  Array& x = results[0];
  x.words = call.inputs[0].words;
  const Array& indices = call.inputs[1];
  const Arithmetic reduction = arithmetic(call, 0);
  const auto axis = static_cast<int64_t>(call.attributes[1]);
  const Shape strides = dense_strides(indices.shape);
  for (int64_t at = 0; at < std::ssize(indices.words); ++at) {
    int64_t place = 0;
    for (int64_t other = 0; other < x.rank(); ++other) {
      place = place * x.shape[other] + (other == axis ? from_front(indices.words[at], x.shape[axis])
                                                      : at / strides[other] % indices.shape[other]);
    }
    update(reduction, x, place, call.inputs[2].words[at]);
  }
}

Signature check_slices(const Arguments& call) {
  takes(call, 4, 1);
  check_operands(call);
  const Array& x = call.inputs[0];
  const Array& indices = call.inputs[1];
  const Array& updates = call.inputs[2];
  require(indices.rank() == 2 && indices.shape[1] <= x.rank(), "indices of shape {} do not fit data of shape {}",
          shape_text(indices.shape), shape_text(x.shape));
  Shape wanted(x.shape.begin() + indices.shape[1], x.shape.end());
  wanted.insert(wanted.begin(), indices.shape[0]);
  require(updates.shape == wanted, "the updates have shape {}, not {}", shape_text(updates.shape), shape_text(wanted));
  require(call.inputs[3].size() == 1 && !is_float(call.inputs[3].format), "the count must be one integer");
  return {{{x.format, x.shape}}, 4 * indices.size() + updates.size()};
}

void scatter_slices(const Arguments& call, std::span<Array> results) {
  Array& x = results[0];
  x.words = call.inputs[0].words;
  const Array& indices = call.inputs[1];
  const Arithmetic reduction = arithmetic(call, 0);
  const int64_t coordinates = indices.shape[1];
  const int64_t width = element_count(std::span(x.shape).subspan(coordinates));
  for (int64_t row = 0; row < std::min(indices.shape[0], call.inputs[3].words[0]); ++row) {
    int64_t slice = 0;
    for (int64_t axis = 0; axis < coordinates; ++axis) {
      slice = slice * x.shape[axis] + from_front(indices.words[row * coordinates + axis], x.shape[axis]);
    }
    for (int64_t at = 0; at < width; ++at)
      update(reduction, x, slice * width + at, call.inputs[2].words[row * width + at]);
  }
}

}  // namespace

const Definition kScatterElements{"scatter_elements", kWritesCollide, check_elements, scatter_elements};
const Definition kScatterSlices{"scatter_slices", kWritesCollide, check_slices, scatter_slices};

}  // namespace tilecast::host
