// widen and narrow of tile_math/floats.h, for the vector formats.
#pragma once

#include "tile_math/plane.h"

namespace tilecast::tile_math::simd {

void widen(const Source& source, Size size, const Result& floats);
void narrow(const Source& floats, Size size, const Result& result);

}  // namespace tilecast::tile_math::simd
