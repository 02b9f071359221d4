// A file that is too large to copy, such as a model's weights while it is compiled.
//
// Another program may rewrite it meanwhile. Its bytes can then still be read, as zeros where the file has shrunk, so
// whoever reads them must ask `has_changed` before trusting the result.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <span>

namespace tilecast {

class MappedFile {
 public:
  struct Range;

  // The file must not be empty. A failure is ErrorKind::File.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const;
  // Not by being removed or replaced, which leaves the mapped bytes as they were.
  bool has_changed() const;

 private:
  std::filesystem::path path_;
  struct stat status_ {};
  Range* range_ = nullptr;
};

}  // namespace tilecast
