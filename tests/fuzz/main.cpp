#include "entries.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  try {
    tilecast::fuzz::TILECAST_FUZZ_ENTRY({data, data + size});
  } catch (const tilecast::Error&) {
    return 0;  // refusing the input is correct
  }
  return 0;
}
