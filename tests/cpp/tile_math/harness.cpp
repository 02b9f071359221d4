#include "harness.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "reference.h"
#include "tile_math/run_tile.h"

namespace tilecast {
namespace {

std::vector<std::byte> allocate(const TileOp& op, TileOperand& operand, int64_t lead_bytes) {
  int64_t low = 0;
  int64_t high = size_bytes(operand.format);
  for (int axis = 0; axis < op.rank; ++axis) {
    (operand.strides[axis] < 0 ? low : high) += operand.strides[axis] * (op.extents[axis] - 1);
  }
  operand.address = lead_bytes - low;
  return std::vector<std::byte>(operand.address + high);
}

double rounded(Format format, double value) {
  std::byte element[8];
  write_float(format, element, static_cast<float>(value));
  return read_float(format, element);
}

bool is_close(Format format, double actual, double expected, double tolerance) {
  if (std::isnan(actual)) return std::isnan(expected);
  if (tolerance == 0 || !std::isfinite(expected)) return actual == rounded(format, expected);
  const double slack = std::max(tolerance * std::abs(expected), 0x1p-148);
  if (actual == rounded(format, expected)) return true;
  return actual >= rounded(format, expected - slack) && actual <= rounded(format, expected + slack);
}

std::string operand_text(const TileOp& op, const TileOperand& operand) {
  return fmt::format("{} {}", name_of(operand.format), fmt::join(std::span(operand.strides).first(op.rank), ","));
}

std::string op_text(const TileOp& op) {
  std::string text = fmt::format("{} over {}: {}", info_of(op.arithmetic).name,
                                 fmt::join(std::span(op.extents).first(op.rank), "x"), operand_text(op, op.result));
  for (int source = 0; source < op.source_count; ++source) text += " <- " + operand_text(op, op.sources[source]);
  return text;
}

std::string compare(const TileCase& tile, const Expectation& expected, double tolerance) {
  std::vector<std::byte> actual = tile.run();
  const Format format = tile.op.result.format;
  for (const auto& [address, value] : expected.floats) {
    const double found = read_float(format, &actual[address]);
    if (!is_close(format, found, value, tolerance)) return fmt::format("byte {} is {}, not {}", address, found, value);
    std::memcpy(&actual[address], &expected.bytes[address], size_bytes(format));
  }
  if (std::memcmp(actual.data(), expected.bytes.data(), actual.size()) == 0) return "";
  return fmt::format("byte {} differs", std::ranges::mismatch(actual, expected.bytes).in1 - actual.begin());
}

}  // namespace

void on_every_simd_target(const std::function<void()>& body) {
  hwy::SetSupportedTargetsForTest(0);
  const int64_t supported = hwy::SupportedTargets();
  for (int64_t targets = supported; targets != 0; targets &= targets - 1) {
    SCOPED_TRACE(hwy::TargetName(targets & -targets));
    hwy::SetSupportedTargetsForTest(targets);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::vector<std::byte> TileCase::run() const {
  std::vector<std::byte> result = memories[0];
  TileMemories bound{.result = result.data()};
  for (size_t source = 1; source < memories.size(); ++source) bound.sources[source - 1] = memories[source].data();
  if (in_place) bound.sources[0] = result.data();
  run_tile(op, bound);
  return result;
}

std::vector<std::byte> lay_out(const TileOp& op, TileOperand& operand, const std::vector<int>& axes) {
  int64_t stride = size_bytes(operand.format);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    operand.strides[*axis] = stride;
    stride *= op.extents[*axis];
  }
  return allocate(op, operand, 0);
}

std::vector<std::byte> lay_out_oddly(const TileOp& op, TileOperand& operand, std::vector<int> axes, bool is_source,
                                     std::mt19937_64& random) {
  if (random() % 3 == 0) std::ranges::shuffle(axes, random);
  const int64_t element_bytes = size_bytes(operand.format);
  int64_t stride = random() % 8 == 0 ? 2 * element_bytes : element_bytes;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    operand.strides[*axis] = random() % 10 == 0 ? -stride : stride;
    if (is_source && random() % 10 == 0) continue;
    stride = stride * op.extents[*axis] + (random() % 4 == 0 ? 3 * element_bytes : 0);
  }
  return allocate(op, operand, static_cast<int64_t>(random() % 2 == 0 ? random() % 9 : 0));
}

void for_each_index(const TileOp& op, const std::function<void(const Axes&)>& body) {
  Axes index{};
  for (int axis = 0; axis >= 0;) {
    body(index);
    for (axis = op.rank - 1; axis >= 0 && ++index[axis] == op.extents[axis]; --axis) index[axis] = 0;
  }
}

int64_t address_at(const TileOperand& operand, const Axes& index) {
  int64_t address = operand.address;
  for (int axis = 0; axis < kMaxAxes; ++axis) address += index[axis] * operand.strides[axis];
  return address;
}

std::string difference_from_reference(const TileCase& tile, double tolerance) {
  const Expectation expected = reference_result(tile);
  std::string difference;
  on_every_simd_target([&] {
    if (!difference.empty()) return;
    const std::string found = compare(tile, expected, tolerance);
    if (!found.empty()) difference = fmt::format("{}, in {}", found, op_text(tile.op));
  });
  return difference;
}

}  // namespace tilecast
