// Reading files, and writing them whole or not at all. Failures are ErrorKind::File and name the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "support/bytes.h"

namespace tilecast {

// A copy, so that nothing that happens to the file later can change it. It starts on a page.
Bytes read_file(const std::filesystem::path& path, size_t max_bytes = SIZE_MAX);

// Writes the parts in order to a temporary file beside `path`, then renames it. A signal that would end the
// process does so only once that file is gone.
void write_file(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace tilecast
