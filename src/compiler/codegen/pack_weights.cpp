#include "compiler/codegen/pack_weights.h"

#include <algorithm>
#include <memory>

#include "compiler/ir/convert_constant.h"
#include "support/reservation.h"
#include "support/thread_pool.h"

namespace tilecast {
namespace {

// Fewer bytes are packed faster than threads start.
constexpr int64_t kBytesPerThread = 1 << 20;

}  // namespace

void pack_weights(const std::vector<DramImage::Weights>& all, std::vector<DramLayout>& chiplets) {
  std::vector<std::byte*> images;
  int64_t total_bytes = 0;
  std::vector<int64_t> ends;
  for (const DramLayout& layout : chiplets) ends.push_back(layout.state_offset);
  for (const auto& [chiplet, address, format, constant] : all) {
    ends[chiplet] = std::max(ends[chiplet], address + element_count(constant.view.shape) * size_bytes(format));
  }
  for (DramLayout& layout : chiplets) {
    const auto bytes = static_cast<size_t>(ends[images.size()] - layout.weights_offset);
    const auto image = std::make_shared<const Reservation>(static_cast<int64_t>(bytes));
    images.push_back(image->bytes().data());
    layout.weights = {{images.back(), bytes}, image};
    total_bytes += static_cast<int64_t>(bytes);
  }
  ThreadPool pool(static_cast<int>(std::min<int64_t>(available_threads(), 1 + total_bytes / kBytesPerThread)));
  pool.for_each(std::ssize(all), [&](int64_t index) {
    const DramImage::Weights& weights = all[index];
    const int64_t offset = weights.address - chiplets[weights.chiplet].weights_offset;
    convert_constant(weights.constant, weights.format, images[weights.chiplet] + offset);
  });
}

}  // namespace tilecast
