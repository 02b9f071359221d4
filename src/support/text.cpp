#include "support/text.h"

#include <fmt/format.h>

#include <cstdint>

namespace tilecast {

std::string printable(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    // UTF-8 spells the controls from U+0080 to U+009F as 0xc2 and then their own number.
    const bool two_bytes = byte == 0xc2 && at + 1 < text.size() && (text[at + 1] & 0xe0) == 0x80;
    if (two_bytes || byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\u{:04x}", two_bytes ? static_cast<uint8_t>(text[++at]) : byte);
    } else {
      result += text[at];
    }
  }
  return result;
}

}  // namespace tilecast
