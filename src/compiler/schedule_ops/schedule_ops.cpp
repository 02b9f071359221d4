#include "compiler/schedule_ops/schedule_ops.h"

#include <algorithm>
#include <numeric>

namespace tilecast {
namespace {

template <typename T>
std::vector<T> in_order(std::vector<T> values, const std::vector<size_t>& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (size_t index : order) result.push_back(std::move(values[index]));
  return result;
}

}  // namespace

PieceGraph schedule_ops(PieceGraph pieces) {
  std::vector<size_t> order(pieces.pieces.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](size_t index) { return std::pair(pieces.pieces[index].group, pieces.pieces[index].pass); });
  pieces.graph.ops = in_order(std::move(pieces.graph.ops), order);
  pieces.pieces = in_order(std::move(pieces.pieces), order);
  return pieces;
}

}  // namespace tilecast
