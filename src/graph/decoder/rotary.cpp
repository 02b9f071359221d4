#include "graph/decoder/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/elements.h"

namespace tilecast {
namespace {

double radians_per_position(const RotaryConfig& config, int64_t pair, int64_t pairs) {
  const double plain = std::pow(config.theta, -static_cast<double>(pair) / static_cast<double>(pairs));
  const double slowed = plain / config.factor;
  if (!config.band) return slowed;
  const auto [original_context, low_turns, high_turns] = *config.band;
  const double turns = original_context * plain / (2 * std::numbers::pi);
  if (turns >= high_turns) return plain;
  return turns <= low_turns ? slowed : std::lerp(slowed, plain, (turns - low_turns) / (high_turns - low_turns));
}

}  // namespace

Shape rotary_table_shape(int64_t positions, int64_t head_size) { return {positions, 3, head_size / 2}; }

Constant rotary_table(const RotaryConfig& config, int64_t positions, int64_t head_size) {
  const Shape shape = rotary_table_shape(positions, head_size);
  const int64_t pairs = shape.back();
  std::vector<double> rates;
  for (int64_t pair = 0; pair < pairs; ++pair) rates.push_back(radians_per_position(config, pair, pairs));
  std::vector<float> table(element_count(shape));
  for (int64_t position = 0; position < positions; ++position) {
    float* row = &table[position * shape[1] * pairs];
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double angle = static_cast<double>(position) * rates[pair];
      row[pair] = static_cast<float>(std::cos(angle));
      row[2 * pairs + pair] = static_cast<float>(std::sin(angle));
      row[pairs + pair] = -row[2 * pairs + pair];
    }
  }
  return dense_constant(Format::F32, shape, Bytes::own(std::move(table)));
}

// Swapping the halves is a view, where the usual concatenation would be a copy.
Value rotate(const Value& x, const Value& rows) {
  Shape halved = x.shape_with(-1, 2);
  halved.push_back(rows.extent(-1));
  const Value halves = x.reshape(halved);
  Value table = rows;
  while (table.rank() < halves.rank()) table = table.unsqueeze(1);
  const int64_t axis = halves.rank() - 2;
  return (halves * table.slice(axis, 0, 1) + halves.slice(axis, 1, 2, -1) * table.slice(axis, 1, 2)).reshape(x.shape());
}

}  // namespace tilecast
