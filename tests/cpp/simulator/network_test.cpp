// The network shares out again only what a change can reach. Sharing out everything at each event gives the same times.
#include "simulator/timing/network.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace tilecast::timing {
namespace {

// Speeds the moving flows up by their weights, and stops each when its port or one of its links is full.
std::vector<double> fair_rates(std::vector<Link> spare, const std::vector<FlowRequest>& flows,
                               std::vector<size_t> rising) {
  constexpr double kFull = 1e-9;
  std::vector<double> rates(flows.size());
  while (!rising.empty()) {
    std::vector<double> wanted(spare.size());
    double step = kNever;
    for (const size_t id : rising) {
      const FlowRequest& flow = flows[id];
      step = std::min(step, (flow.max_bytes_per_ns - rates[id]) / flow.weight);
      for (const LinkUse& use : flow.uses) wanted[use.link] += flow.weight * use.bytes / flow.bytes;
    }
    for (size_t at = 0; at < spare.size(); ++at) {
      if (wanted[at] > 0) step = std::min(step, spare[at].bytes_per_ns / wanted[at]);
    }
    for (size_t at = 0; at < spare.size(); ++at) spare[at].bytes_per_ns -= step * wanted[at];
    for (const size_t id : rising) rates[id] += step * flows[id].weight;
    std::erase_if(rising, [&](size_t id) {
      return flows[id].max_bytes_per_ns - rates[id] < kFull ||
             std::ranges::any_of(flows[id].uses,
                                 [&](const LinkUse& use) { return spare[use.link].bytes_per_ns < kFull; });
    });
  }
  return rates;
}

std::vector<double> expected_ends_ns(const std::vector<Link>& links, const std::vector<FlowRequest>& flows) {
  std::vector<double> ends_ns(flows.size(), kNever);
  std::vector<double> moved(flows.size());
  for (double now_ns = 0; std::ranges::max(ends_ns) == kNever;) {
    std::vector<size_t> moving;
    double next_ns = kNever;
    for (size_t id = 0; id < flows.size(); ++id) {
      if (flows[id].begin_ns > now_ns) next_ns = std::min(next_ns, flows[id].begin_ns);
      if (flows[id].begin_ns <= now_ns && ends_ns[id] == kNever) moving.push_back(id);
    }
    const std::vector<double> rates = fair_rates(links, flows, moving);
    const auto end_ns = [&](size_t id) { return now_ns + (flows[id].bytes - moved[id]) / rates[id]; };
    for (const size_t id : moving) next_ns = std::min(next_ns, end_ns(id));
    for (const size_t id : moving) {
      if (end_ns(id) <= next_ns) ends_ns[id] = next_ns;
      moved[id] += rates[id] * (next_ns - now_ns);
    }
    now_ns = next_ns;
  }
  return ends_ns;
}

TEST(Network, EndsRandomFlowsWhenPlainFairnessDoes) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto up_to = [&](uint64_t most) { return static_cast<double>(1 + random() % most); };
    std::vector<Link> links(2 + seed % 7);
    for (Link& link : links) link.bytes_per_ns = up_to(8);
    std::vector<std::vector<LinkUse>> uses(30);
    std::vector<FlowRequest> flows;
    std::vector<LevelChange> dram_gb_per_s;
    Network network(links, dram_gb_per_s);
    for (std::vector<LinkUse>& own : uses) {
      const double bytes = 100 * up_to(10);
      for (int32_t link = 0; link < std::ssize(links); ++link) {
        if (random() % 4 == 0 || (own.empty() && link + 1 == std::ssize(links)))
          own.push_back({link, bytes * up_to(2)});
      }
      const FlowOwner owner{FlowOwner::Engines, static_cast<int32_t>(flows.size())};
      flows.push_back({owner, 500 * up_to(6), bytes, up_to(3), random() % 2 == 0 ? kNever : up_to(8) / 4, own});
      network.add(flows.back());
    }
    const std::vector<double> ends_ns = expected_ends_ns(links, flows);
    size_t ended = 0;
    while (network.next_ns() != kNever) {
      const double now_ns = network.next_ns();
      for (const EndedFlow& flow : network.advance(now_ns)) {
        EXPECT_NEAR(now_ns, ends_ns[flow.owner.id], 1e-3);
        ++ended;
      }
      network.settle(now_ns);
    }
    EXPECT_EQ(ended, flows.size());
  }
}

}  // namespace
}  // namespace tilecast::timing
