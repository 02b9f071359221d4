// Zeroed bytes that take up none of the host's memory until they are touched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tilecast {

class Reservation {
 public:
  // Throws ErrorKind::Capacity if the system has no such range of addresses to give.
  explicit Reservation(int64_t size_bytes);

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  struct Unmap {
    size_t size_bytes;
    void operator()(void* mapping) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace tilecast
