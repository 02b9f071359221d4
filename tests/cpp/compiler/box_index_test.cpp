#include "compiler/dependencies/box_index.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace tilecast {
namespace {

TEST(BoxIndex, FindsWhatAScanFinds) {
  std::mt19937_64 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto below = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  const auto box_near = [&](int64_t row) {
    return below(200) == 0 ? Box{} : Box{{row + below(2), below(3)}, {1 + below(2), 1}};
  };
  std::deque<Box> boxes;
  std::vector<int32_t> kept;
  BoxIndex index;
  for (int32_t task = 0; task < 900; ++task) {
    const Box& box = boxes.emplace_back(box_near(task / 8));
    index.drop_latest(box);
    while (!kept.empty() && boxes[kept.back()] == box) kept.pop_back();
    index.add(task, box);
    kept.push_back(task);

    const Box wanted = box_near(below(task / 8 + 1));
    std::vector<int32_t> expected = kept;
    std::erase_if(expected, [&](int32_t other) {
      return !wanted.begin.empty() && !boxes[other].begin.empty() && !overlap(wanted, boxes[other]);
    });
    std::vector<int32_t> found;
    index.for_each_overlap(wanted, [&](int32_t other) { found.push_back(other); });
    ASSERT_EQ(found, expected);
  }
}

}  // namespace
}  // namespace tilecast
