// Non-maximum suppression.
#include <algorithm>

#include "host_ops/ops.h"

namespace tilecast::host {
namespace {

// Timing without values takes this many boxes of each image to pass the score threshold.
constexpr int64_t kTimedCandidates = 1000;
constexpr int64_t kOperationsPerOverlap = 14;

// In fp32, so that an overlap exactly at the threshold falls on the same side as in the model's own arithmetic.
struct Rectangle {
  float top, left, bottom, right;

  float area() const { return std::max(bottom - top, 0.0F) * std::max(right - left, 0.0F); }
  float overlap(const Rectangle& other) const {
    const float both = Rectangle{std::max(top, other.top), std::max(left, other.left), std::min(bottom, other.bottom),
                                 std::min(right, other.right)}
                           .area();
    return both > 0 ? both / (area() + other.area() - both) : 0;
  }
};

Rectangle rectangle(const Array& boxes, int64_t box, bool centred) {
  const auto at = [&](int64_t which) { return static_cast<float>(boxes.real(4 * box + which)); };
  if (centred) return {at(1) - at(3) / 2, at(0) - at(2) / 2, at(1) + at(3) / 2, at(0) + at(2) / 2};
  return {std::min(at(0), at(2)), std::min(at(1), at(3)), std::max(at(0), at(2)), std::max(at(1), at(3))};
}

Signature check(const Arguments& call) {
  takes(call, 4, 2);
  const Array& boxes = call.inputs[0];
  const Array& scores = call.inputs[1];
  require(std::ranges::all_of(call.inputs, is_float, &Array::format), "its operands must be floats");
  require(scores.rank() == 3 && boxes.shape == Shape{scores.shape[0], scores.shape[2], 4},
          "boxes of shape {} do not go with scores of shape {}", shape_text(boxes.shape), shape_text(scores.shape));
  require(call.inputs[2].size() == 1 && call.inputs[3].size() == 1, "each threshold must be one number");
  const int64_t most = whole(call, 0, 0, scores.shape[2]);
  const int64_t lists = scores.shape[0] * scores.shape[1];
  const int64_t candidates = std::min(scores.shape[2], ceil_div(kTimedCandidates, std::max(scores.shape[1], 1L)));
  const int64_t overlaps = candidates * std::min(most, candidates) / 2;
  return {{{Format::I64, {lists * most, 3}}, {Format::I64, {}}},
          scores.size() + lists * (sorting_operations(candidates) + overlaps * kOperationsPerOverlap)};
}

struct Survivors {
  Shape boxes;
  int64_t operations = 0;
};

// Of one class in one image.
Survivors survivors(const Arguments& call, int64_t image, int64_t list) {
  const Array& scores = call.inputs[1];
  const int64_t count = scores.shape[2];
  const auto score = [&](int64_t box) { return scores.real(list * count + box); };
  Shape candidates;
  for (int64_t box = 0; box < count; ++box) {
    if (score(box) > call.inputs[3].real(0)) candidates.push_back(box);
  }
  std::ranges::stable_sort(candidates, std::greater<>(), score);
  const auto threshold = static_cast<float>(call.inputs[2].real(0));
  Shape kept;
  int64_t overlaps = 0;
  std::vector<Rectangle> taken;
  for (const int64_t box : candidates) {
    if (std::ssize(kept) == static_cast<int64_t>(call.attributes[0])) break;
    const Rectangle own = rectangle(call.inputs[0], image * count + box, call.attributes[1] != 0);
    const auto rival =
        std::ranges::find_if(taken, [&](const Rectangle& other) { return own.overlap(other) > threshold; });
    overlaps += std::min(rival - taken.begin() + 1, std::ssize(taken));
    if (rival != taken.end()) continue;
    kept.push_back(box);
    taken.push_back(own);
  }
  return {kept, count + sorting_operations(std::ssize(candidates)) + overlaps * kOperationsPerOverlap};
}

int64_t count_operations(const Arguments& call) {
  const Shape& shape = call.inputs[1].shape;
  int64_t operations = 0;
  for (int64_t list = 0; list < shape[0] * shape[1]; ++list)
    operations += survivors(call, list / shape[1], list).operations;
  return operations;
}

void suppress(const Arguments& call, std::span<Array> results) {
  const Shape& shape = call.inputs[1].shape;
  int64_t& count = results[1].words[0];
  for (int64_t list = 0; list < shape[0] * shape[1]; ++list) {
    const int64_t image = list / shape[1];
    for (const int64_t box : survivors(call, image, list).boxes) {
      std::ranges::copy(Shape{image, list % shape[1], box}, results[0].words.begin() + 3 * count++);
    }
  }
}

}  // namespace

const Definition kNonMaxSuppression{
    "non_max_suppression", "it sorts, and the size of its result depends on data",    check, suppress,
    count_operations,      "up to 1,000 boxes of each image pass the score threshold"};

}  // namespace tilecast::host
