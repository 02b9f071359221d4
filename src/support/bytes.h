// Read-only bytes that keep their owner (a vector, a mapped file, a Python array) alive.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace tilecast {

struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;

  template <typename T>
  static Bytes own(std::vector<T> values) {
    auto held = std::make_shared<const std::vector<T>>(std::move(values));
    return {std::as_bytes(std::span(*held)), held};
  }
};

}  // namespace tilecast
