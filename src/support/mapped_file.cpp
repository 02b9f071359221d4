#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>
#include <tuple>

#include "support/error.h"
#include "support/per_process.h"
#include "support/text.h"

namespace tilecast {

// A signal handler walks the list of these, so they are reused and never freed.
struct MappedFile::Range {
  std::atomic<std::byte*> start;  // null while it is unused
  std::atomic<size_t> size;
  std::atomic<bool> has_faulted;
  Range* next = nullptr;
};

namespace {

using Range = MappedFile::Range;

struct RangesLock : std::mutex {};
std::atomic<Range*> ranges;
struct sigaction earlier_action;
std::atomic<bool> has_passed_on;

// Reading past the end of a file that has shrunk raises SIGBUS.
void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;
  for (Range* range = ranges; is_fault && range != nullptr; range = range->next) {
    std::byte* start = range->start;
    if (start == nullptr || info->si_addr < start || info->si_addr >= start + range->size) continue;
    range->has_faulted = true;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (::mmap(start, range->size, PROT_READ, flags, -1, 0) != MAP_FAILED) return;
  }
  // Not ours. The earlier handler gets it only once, since it may pass it back.
  if (has_passed_on.exchange(true)) {
    std::signal(signal, SIG_DFL);
  } else {
    ::sigaction(signal, &earlier_action, nullptr);
  }
  if (!is_fault) std::raise(signal);
}

Range* guard(std::byte* start, size_t size) {
  const std::scoped_lock lock(process_wide<RangesLock>());
  struct sigaction action {};
  struct sigaction found {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  if (::sigaction(SIGBUS, &action, &found) == 0 && found.sa_sigaction != on_bus_error) earlier_action = found;

  Range* range = ranges;
  while (range != nullptr && range->start != nullptr) range = range->next;
  if (range == nullptr) ranges = range = new Range{.next = ranges};
  range->has_faulted = false;
  range->size = size;
  range->start = start;
  return range;
}

// A copy can keep the time of the last write, but not that of the last change.
auto version_of(const struct stat& status) {
  return std::tuple(status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) : path_(std::filesystem::absolute(path)) {
  const int file = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  const bool is_open = file >= 0 && ::fstat(file, &status_) == 0;
  void* start = is_open ? ::mmap(nullptr, status_.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  const int reason = errno;
  if (file >= 0) ::close(file);
  if (start == MAP_FAILED) {
    fail(ErrorKind::File, "cannot read '{}': {}", printable(path.string()), std::generic_category().message(reason));
  }
  range_ = guard(static_cast<std::byte*>(start), status_.st_size);
}

MappedFile::~MappedFile() { ::munmap(range_->start.exchange(nullptr), status_.st_size); }

std::span<const std::byte> MappedFile::bytes() const { return {range_->start.load(), range_->size.load()}; }

bool MappedFile::has_changed() const {
  struct stat now {};
  const bool is_same_file =
      ::stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev && now.st_ino == status_.st_ino;
  return range_->has_faulted || (is_same_file && version_of(now) != version_of(status_));
}

}  // namespace tilecast
