// Rotary position embedding, from a table that is worked out in double so that far positions stay accurate.
#pragma once

#include "graph/decoder/config.h"
#include "graph/value.h"

namespace tilecast {

// Row p holds cos, -sin and sin of position p's angles.
Shape rotary_table_shape(int64_t positions, int64_t head_size);
Constant rotary_table(const RotaryConfig& config, int64_t positions, int64_t head_size);

// Turns x [tokens, heads..., head size] by `rows`, one row of the table for each token. Element i pairs with element
// i + head size / 2.
Value rotate(const Value& x, const Value& rows);

}  // namespace tilecast
