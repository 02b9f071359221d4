// Matching the names of targets and keys as users type them.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tilecast {

// " Did you mean 'x'?", or nothing if no choice is close.
std::string suggestion(std::string_view word, std::span<const std::string> choices);

std::string lower_case(std::string_view text);

}  // namespace tilecast
