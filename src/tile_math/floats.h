// Moves planes of any format to and from fp32, in which all float arithmetic is done.
#pragma once

#include "tile_math/plane.h"

namespace tilecast::tile_math {

// `floats` is F32 with dense rows, and does not overlap the other plane.
void widen(const Source& source, Size size, const Result& floats);
void narrow(const Source& floats, Size size, const Result& result);

// The source as an F32 plane whose rows are dense or one repeated element: itself if it is one already, and otherwise a
// copy in `buffer`, which has room for the whole size.
Source as_floats(const Source& source, Size size, float* buffer);

}  // namespace tilecast::tile_math
