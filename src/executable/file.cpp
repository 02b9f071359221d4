// An executable file is a header, the description, and each chiplet's weights on pages of their own.
#include "support/file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "executable/encoding.h"
#include "executable/executable.h"
#include "executable/upgrade.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

using Part = std::span<const std::byte>;

constexpr std::array<char, 8> kMagic = {'T', 'I', 'L', 'E', 'C', 'A', 'S', 'T'};
constexpr uint64_t kFormatVersion = 2;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint64_t version = kFormatVersion;
  uint64_t checksum = 0;  // of all that follows it
  uint64_t file_bytes = 0;
  uint64_t description_bytes = 0;
};

// The first part starts with the header.
uint64_t checksum_of(std::span<const Part> parts) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  size_t skipped = offsetof(Header, file_bytes);
  for (const Part& part : parts) {
    const Part hashed = part.subspan(std::exchange(skipped, 0));
    XXH3_64bits_update(&state, hashed.data(), hashed.size());
  }
  return XXH3_64bits_digest(&state);
}

uint64_t whole_pages(uint64_t bytes) { return round_up(static_cast<int64_t>(bytes), kFilePageBytes); }

void check_magic(Part file, const std::string& name) {
  if (file.empty()) fail(ErrorKind::File, "'{}' is empty, not a Tilecast executable. Compile the model again.", name);
  if (std::memcmp(file.data(), kMagic.data(), std::min(file.size(), kMagic.size())) != 0) {
    fail(ErrorKind::File, "'{}' is not a Tilecast executable. Make one with `tilecast compile`.", name);
  }
}

Header checked_header(Part file, const std::string& name) {
  Header header{.file_bytes = sizeof(Header)};
  if (file.size() >= sizeof header) std::memcpy(&header, file.data(), sizeof header);
  if (header.version > kFormatVersion) {
    fail(ErrorKind::File,
         "'{}' has format version {}, newer than this Tilecast's {}. Upgrade Tilecast, or compile the model again.",
         name, header.version, kFormatVersion);
  }
  if (file.size() < header.file_bytes) {
    fail(ErrorKind::File, "'{}' is cut short: it has {} of {} bytes. Copy or compile it again.", name, file.size(),
         header.file_bytes);
  }
  const bool consistent = header.version >= 1 && header.description_bytes <= file.size() &&
                          whole_pages(sizeof header + header.description_bytes) <= file.size();
  if (!consistent || header.checksum != checksum_of(std::span(&file, 1))) {
    fail(ErrorKind::File, "'{}' is damaged: its checksum does not match. Copy or compile it again.", name);
  }
  return header;
}

}  // namespace

void save_executable(const Executable& executable, const std::filesystem::path& path) {
  static constexpr std::array<std::byte, kFilePageBytes> kPadding{};
  const std::vector<std::byte> description = encode_description(executable);
  Header header{.file_bytes = sizeof(Header), .description_bytes = description.size()};
  std::vector<Part> parts = {std::as_bytes(std::span(&header, 1))};
  const auto append_padded = [&](Part part) {
    const uint64_t end = header.file_bytes + part.size();
    header.file_bytes = whole_pages(end);
    parts.push_back(part);
    parts.push_back(Part(kPadding).first(header.file_bytes - end));
  };
  append_padded(description);
  for (const DramLayout& dram : executable.chiplets) append_padded(dram.weights.data);
  header.checksum = checksum_of(parts);
  write_file(path, parts);
}

Executable load_executable(const std::filesystem::path& path) {
  const std::string name = printable(path.string());
  check_magic(read_file(path, kMagic.size()).data, name);  // before a large file of another kind is read
  const Bytes file = read_file(path);
  const Header header = checked_header(file.data, name);
  const Bytes weights{file.data.subspan(whole_pages(sizeof header + header.description_bytes)), file.owner};
  try {
    Executable executable = decode_description(file.data.subspan(sizeof header, header.description_bytes), weights);
    check_structure(executable);
    upgrade(executable, header.version);
    return executable;
  } catch (const Error& error) {
    std::string_view message = error.what();
    if (message.ends_with('.')) message.remove_suffix(1);
    fail(ErrorKind::File,
         "'{}' is not a valid executable: {}. Compile the model again, or upgrade Tilecast if a newer one made the "
         "file.",
         name, message);
  }
}

}  // namespace tilecast
