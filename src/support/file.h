// Mapping files, and writing them whole or not at all. Failures are ErrorKind::File and name the path.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "support/bytes.h"

namespace tilecast {

Bytes map_file(const std::filesystem::path& path);

// Writes the parts in order to a temporary file beside `path`, then renames it.
void write_file(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace tilecast
