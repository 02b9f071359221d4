// Arithmetic on F32 planes. A source's rows are dense or one repeated element. A result's rows are dense, and it may
// lie exactly on a source.
#pragma once

#include <array>

#include "support/arithmetic.h"
#include "tile_math/plane.h"

namespace tilecast::tile_math::simd {

using Sources = std::array<Source, 3>;

// Comparisons give 0 or 1.
void apply(Arithmetic arithmetic, const Sources& sources, Size size, const Result& result);

// result = sources[0] * sources[1] + sources[2]
void multiply_add(const Sources& sources, Size size, const Result& result);

// Folds each row into its element of `totals`.
void fold_rows(Arithmetic arithmetic, const Source& source, Size size, float* totals);

}  // namespace tilecast::tile_math::simd
