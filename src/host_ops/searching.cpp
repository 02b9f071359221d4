// Host ops that sort or search.
#include <algorithm>
#include <map>
#include <numeric>

#include "host_ops/ops.h"

namespace tilecast::host {
namespace {

Signature check_top_k(const Arguments& call) {
  takes(call, 1, 2);
  const Array& x = call.inputs[0];
  require(x.rank() > 0, "its input has no axis");
  Shape shape = x.shape;
  shape.back() = whole(call, 0, 0, shape.back());
  // One comparison with the heap's top for each element; about k ln(n / k) of them then enter the heap.
  const auto refills = static_cast<int64_t>(std::bit_width<uint64_t>(x.shape.back() / std::max(shape.back(), 1L)));
  const int64_t rows = x.size() / std::max(x.shape.back(), 1L);
  return {{{x.format, shape}, {Format::I64, shape}}, x.size() + rows * refills * sorting_operations(shape.back())};
}

void top_k(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  const int64_t length = x.shape.back();
  const int64_t k = results[0].shape.back();
  const bool largest = call.attributes[1] != 0;
  Shape order(length);
  for (int64_t row = 0; row * k < results[0].size() && k > 0; ++row) {
    std::iota(order.begin(), order.end(), row * length);
    std::ranges::partial_sort(order, order.begin() + k, [&](int64_t a, int64_t b) {
      const std::weak_ordering sign = largest ? compare(x, b, a) : compare(x, a, b);
      return std::is_eq(sign) ? a < b : std::is_lt(sign);
    });
    for (int64_t at = 0; at < k; ++at) {
      results[0].words[row * k + at] = x.words[order[at]];
      results[1].words[row * k + at] = order[at] - row * length;
    }
  }
}

Signature check_non_zero(const Arguments& call) {
  takes(call, 1, 0);
  const Array& x = call.inputs[0];
  return {{{Format::I64, {x.rank(), x.size()}}, {Format::I64, {}}}, x.size() * (1 + x.rank())};
}

void non_zero(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  const Shape strides = dense_strides(x.shape);
  const int64_t size = x.size();
  int64_t& count = results[1].words[0];
  for (int64_t at = 0; at < size; ++at) {
    if (is_float(x.format) ? x.real(at) == 0 : x.words[at] == 0) continue;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      results[0].words[axis * size + count] = at / strides[axis] % x.shape[axis];
    }
    ++count;
  }
}

Signature check_unique(const Arguments& call) {
  takes(call, 1, 1);
  const Array& x = call.inputs[0];
  require(x.rank() == 2, "it takes a matrix");
  const Array list{Format::I64, {x.shape[0]}};
  return {{{x.format, x.shape}, list, list, list, {Format::I64, {}}}, sorting_operations(x.shape[0]) + x.size()};
}

void unique(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  const int64_t width = x.shape[1];
  const auto is_before = [&](int64_t a, int64_t b) {
    for (int64_t at = 0; at < width; ++at) {
      if (const auto sign = compare(x, a * width + at, b * width + at); std::is_neq(sign)) return std::is_lt(sign);
    }
    return false;
  };
  std::map<int64_t, Shape, decltype(is_before)> equal_rows(is_before);
  for (int64_t row = 0; row < x.shape[0]; ++row) equal_rows[row].push_back(row);
  std::vector<Shape> groups;
  groups.reserve(equal_rows.size());
  for (auto& [first, rows] : equal_rows) groups.push_back(std::move(rows));
  if (call.attributes[0] == 0) std::ranges::sort(groups);
  for (int64_t at = 0; at < std::ssize(groups); ++at) {
    std::copy_n(x.words.begin() + groups[at][0] * width, width, results[0].words.begin() + at * width);
    results[1].words[at] = groups[at][0];
    for (const int64_t row : groups[at]) results[2].words[row] = at;
    results[3].words[at] = std::ssize(groups[at]);
  }
  results[4].words[0] = std::ssize(groups);
}

}  // namespace

const Definition kTopK{"top_k", "the engines cannot sort", check_top_k, top_k};
const Definition kNonZero{"non_zero", "the size of its result depends on data", check_non_zero, non_zero};
const Definition kUnique{"unique", "the size of its result depends on data", check_unique, unique};

}  // namespace tilecast::host
