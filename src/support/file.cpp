#include "support/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "support/error.h"
#include "support/held_signals.h"
#include "support/reservation.h"
#include "support/text.h"

namespace tilecast {
namespace {

namespace fs = std::filesystem;
using Parts = std::span<const std::span<const std::byte>>;

// Few enough that a held signal soon has its way.
constexpr size_t kBytesPerWrite = 16 << 20;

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
      const ssize_t written = ::write(file.number(), rest.data(), std::min(rest.size(), kBytesPerWrite));
      if (HeldSignals::any_arrived()) return false;
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest = rest.subspan(static_cast<size_t>(written));
    }
  }
  return file.close();
}

}  // namespace

Bytes read_file(const fs::path& path, size_t max_bytes) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // opening a pipe must not hang
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) cannot("read", path, system_reason());
  if (S_ISDIR(status.st_mode)) cannot("read", path, "it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) cannot("read", path, "it is not a regular file");
  const auto copy = std::make_shared<const Reservation>(std::min(static_cast<size_t>(status.st_size), max_bytes));
  size_t size = 0;
  while (size < copy->bytes().size()) {
    const ssize_t count = ::read(file.number(), copy->bytes().data() + size, copy->bytes().size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) cannot("read", path, system_reason());
    if (count > 0) size += static_cast<size_t>(count);
  }
  return {copy->bytes().first(size), copy};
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
  const HeldSignals held;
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
