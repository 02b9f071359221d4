// A vector that holds its first few items in place. A large graph has millions of short lists. On the heap they would
// lie scattered, and each would cost a cache miss to read and another to free.
//
// Unlike a std::vector's, its items do not stay where they are when the list is moved.
#pragma once

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // it takes the empty places for items
#endif
#include <absl/container/inlined_vector.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <cstddef>

namespace tilecast {

template <typename Item, size_t kInPlace = 4>
using SmallList = absl::InlinedVector<Item, kInPlace>;

// As std::erase_if.
template <typename Item, size_t kInPlace, typename Test>
size_t erase_if(SmallList<Item, kInPlace>& list, const Test& goes) {
  const size_t before = list.size();
  list.erase(std::remove_if(list.begin(), list.end(), goes), list.end());
  return before - list.size();
}

}  // namespace tilecast
