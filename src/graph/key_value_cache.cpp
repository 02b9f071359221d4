#include "graph/key_value_cache.h"

#include <algorithm>

#include "graph/elements.h"
#include "graph/interpreter.h"
#include "support/error.h"

namespace tilecast {
namespace {

using Operand = primitive::CachedAttention::Operand;

Constant transposed(const Constant& constant, const Shape& order) {
  return with_view(constant, [&](const View& view) { return view.transposed(order); });
}

Constant broadcast(const Constant& constant, const Shape& shape) {
  return with_view(constant, [&](const View& view) { return view.broadcast(shape); });
}

// The first cached rows and then the fresh ones [Q, H, D], as [G, H, rows, D].
Constant joined_rows(const std::vector<double>& cached, int64_t past, const Constant& fresh, int64_t group) {
  const Shape& shape = fresh.view.shape;
  std::vector<double> rows(cached.begin(), cached.begin() + past * shape[1] * shape[2]);
  std::ranges::copy(read_floats(fresh), std::back_inserter(rows));
  const Constant joined = store(Format::F64, {past + shape[0], shape[1], shape[2]}, rows);
  return broadcast(transposed(joined, {1, 0, 2}), {group, shape[1], past + shape[0], shape[2]});
}

// [Q, past + Q]
Constant joined_bias(std::span<const Constant> operands, int64_t past, int64_t capacity) {
  const int64_t queries = operands[Operand::Bias].view.shape[0];
  const std::vector<double> fresh = read_floats(operands[Operand::Bias]);
  const std::vector<double> old = operands.size() > Operand::PastBias ? read_floats(operands[Operand::PastBias])
                                                                      : std::vector<double>(queries * capacity);
  std::vector<double> bias;
  for (int64_t query = 0; query < queries; ++query) {
    std::copy_n(old.begin() + query * capacity, past, std::back_inserter(bias));
    std::copy_n(fresh.begin() + query * queries, queries, std::back_inserter(bias));
  }
  return store(Format::F64, {queries, past + queries}, bias);
}

void write_rows(std::vector<double>& cached, const Constant& fresh, const std::vector<int64_t>& slots) {
  const std::vector<double> rows = read_floats(fresh);
  const int64_t width = std::ssize(rows) / std::ssize(slots);
  for (int64_t row = 0; row < std::ssize(slots); ++row) {
    std::copy_n(rows.begin() + row * width, width, cached.begin() + slots[row] * width);
  }
}

}  // namespace

Constant KeyValueCache::attend(const Node& node, std::span<const Constant> operands) {
  const auto& attention = std::get<primitive::CachedAttention>(node.primitive);
  const int64_t queries = node.type.shape[0];
  const int64_t heads = node.type.shape[1];
  const int64_t group = node.type.shape[2];
  const int64_t depth = node.type.shape[3];
  keys_.resize((attention.capacity + 1) * heads * depth);
  values_.resize(keys_.size());

  const int64_t past = std::min(read_integers(operands[Operand::Length])[0], attention.capacity);
  if (past < 0) fail(ErrorKind::Run, "a cache cannot hold {} rows", past);
  const std::vector<int64_t> slots = read_integers(operands[Operand::Slots]);
  for (const int64_t slot : slots) {
    if (slot < 0 || slot > attention.capacity) {
      fail(ErrorKind::Run, "slot {} is out of range for a cache of {} rows", slot, attention.capacity);
    }
  }

  const Node plain{primitive::Attention{attention.scale}, {}, {node.type.format, {group, heads, queries, depth}}, {}};
  const std::vector<Constant> joined{
      transposed(operands[Operand::Queries], {2, 1, 0, 3}), joined_rows(keys_, past, operands[Operand::Keys], group),
      joined_rows(values_, past, operands[Operand::Values], group),
      broadcast(joined_bias(operands, past, attention.capacity), {group, heads, queries, past + queries})};
  write_rows(keys_, operands[Operand::Keys], slots);
  write_rows(values_, operands[Operand::Values], slots);
  return transposed(evaluate(plain, joined), {2, 1, 0, 3});
}

}  // namespace tilecast
