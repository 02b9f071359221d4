#include "support/reservation.h"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "support/error.h"
#include "support/shape.h"

namespace tilecast {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;

}  // namespace

Reservation::Reservation(int64_t size_bytes) {
  // One spare page leaves room to start on the boundary of a huge one.
  size_t room = size_bytes + kHugePageBytes;
  void* start = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::Capacity, "cannot reserve {} for a simulated memory ({}): raise the limit on virtual memory",
         bytes_text(size_bytes), std::generic_category().message(errno));
  }
  mapping_ = {start, Unmap{room}};
  std::align(kHugePageBytes, size_bytes, start, room);
  bytes_ = {static_cast<std::byte*>(start), static_cast<size_t>(size_bytes)};
#ifdef MADV_HUGEPAGE
  if (size_bytes >= kHugePageBytes)
    madvise(start, bytes_.size(), MADV_HUGEPAGE);  // only advice, so a refusal does not matter
#endif
}

void Reservation::Unmap::operator()(void* mapping) const { munmap(mapping, size_bytes); }

}  // namespace tilecast
