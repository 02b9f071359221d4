// widen and narrow of kernels/floats.h, for the vector formats.
#pragma once

#include "kernels/plane.h"

namespace tilecast::kernels::simd {

void widen(const Source& source, Size size, const Result& floats);
void narrow(const Source& floats, Size size, const Result& result);

}  // namespace tilecast::kernels::simd
