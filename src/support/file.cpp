#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

namespace fs = std::filesystem;
using Parts = std::span<const std::span<const std::byte>>;

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  int number() const { return number_; }
  bool close() { return ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

[[noreturn]] void cannot(std::string_view verb, const fs::path& path, std::string_view reason) {
  fail(ErrorKind::File, "cannot {} '{}': {}", verb, printable(path.string()), reason);
}

std::string system_reason() { return std::generic_category().message(errno); }

bool write_parts(Descriptor& file, Parts parts) {
  if (file.number() < 0) return false;
  for (std::span<const std::byte> rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = ::write(file.number(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest = rest.subspan(static_cast<size_t>(written));
    }
  }
  return file.close();
}

}  // namespace

Bytes map_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // opening a pipe must not hang
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) cannot("read", path, system_reason());
  if (S_ISDIR(status.st_mode)) cannot("read", path, "it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) cannot("read", path, "it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) cannot("read", path, system_reason());
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); })};
}

void write_file(const fs::path& path, Parts parts) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status)) cannot("write", path, "it is a folder, not a file");
  if (fs::is_other(status)) {  // renaming would replace the pipe or device itself
    Descriptor stream(path, O_WRONLY);
    if (!write_parts(stream, parts)) cannot("write", path, system_reason());
    return;
  }
  static std::atomic<uint64_t> serial;
  const fs::path final_path = fs::exists(status) ? fs::canonical(path, ignored) : path;  // a link stays a link
  const fs::path temporary = final_path.parent_path() / fmt::format(".tilecast-{}-{}.tmp", ::getpid(), serial++);
  Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (file.number() < 0) cannot("write", path, errno == ENOENT ? "its folder does not exist" : system_reason());
  if (fs::exists(status)) fs::permissions(temporary, status.permissions(), ignored);  // a private file stays private
  if (write_parts(file, parts) && ::rename(temporary.c_str(), final_path.c_str()) == 0) return;
  const std::string reason = system_reason();
  ::unlink(temporary.c_str());
  cannot("write", path, reason);
}

void write_file(const fs::path& path, std::string_view text) {
  const std::span<const std::byte> part = std::as_bytes(std::span(text));
  write_file(path, Parts(&part, 1));
}

}  // namespace tilecast
