// When a target may say that it was checked against real cards.
#pragma once

#include <string>

#include "target/target.h"

namespace tilecast {

// Of every value that can change a result. Keys at their defaults are left out, so a later release's new keys do not
// change it.
std::string checksum_of(const Target& target);

// Whether a figure that the chip's maker published is other than in `builtin`, and was not fitted.
bool contradicts_published(const Target& target, const Target& builtin);

void withdraw_calibration(Target& target);

}  // namespace tilecast
