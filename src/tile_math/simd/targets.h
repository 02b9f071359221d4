// The instruction sets that get their own copy of the SIMD code. Include this before any Highway header.
//
// Each one costs compile time, and the others add nothing that these loops use. The scalable ones (SVE, RVV) are also
// left out because their vectors cannot be put in arrays.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
