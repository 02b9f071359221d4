// Showing text that came from a user's file.
#pragma once

#include <string>
#include <string_view>

namespace tilecast {

// The text with each control character spelled out, as in "\u001b", so that a terminal cannot act on it.
std::string printable(std::string_view text);

}  // namespace tilecast
