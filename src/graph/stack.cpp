#include "graph/stack.h"

#include <algorithm>

#include "graph/elements.h"

namespace tilecast {
namespace {

bool are_alike(const Constant& left, const Constant& right) {
  return left.source->format == right.source->format && left.view.strides == right.view.strides &&
         (left.scale == nullptr) == (right.scale == nullptr);
}

Constant stacked_copies(std::span<const Constant> parts) {
  std::vector<Constant> copies;
  for (const Constant& part : parts) copies.push_back(materialise(part, working_format(parts[0].source->format)));
  return stacked(copies);
}

}  // namespace

Constant stacked(std::span<const Constant> parts) {
  const Constant& first = parts.front();
  const Format format = first.source->format;
  View view = first.view;
  int64_t before = 0;
  int64_t after = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    (view.strides[axis] < 0 ? before : after) += std::abs(view.strides[axis]) * (view.shape[axis] - 1);
  }
  const int64_t run = before + 1 + after;
  view.shape.insert(view.shape.begin(), std::ssize(parts));
  view.strides.insert(view.strides.begin(), run);
  view.offset = before;
  if (element_count(view.shape) == 0) return dense_constant(format, view.shape, {});

  Constant::Source source{format, run * std::ssize(parts), {}, first.source->keeps_format};
  if (!std::ranges::all_of(parts, has_data)) return {std::make_shared<const Constant::Source>(std::move(source)), view};
  std::vector<Constant> scales;
  for (const Constant& part : parts) {
    if (!are_alike(part, first) || !part.source->parts.empty()) return stacked_copies(parts);
    Bytes& bytes = source.parts.emplace_back(part.source->bytes);
    bytes.data = bytes.data.subspan((part.view.offset - before) * size_bytes(format), run * size_bytes(format));
    if (part.scale) scales.push_back(*part.scale);
  }
  return {std::make_shared<const Constant::Source>(std::move(source)), view,
          scales.empty() ? nullptr : std::make_shared<const Constant>(stacked(scales))};
}

Constant part_at(const Constant& constant, int64_t index) {
  return with_view(constant, [index](const View& view) {
    return View{{view.shape.begin() + 1, view.shape.end()},
                {view.strides.begin() + 1, view.strides.end()},
                view.offset + index * view.strides[0]};
  });
}

}  // namespace tilecast
