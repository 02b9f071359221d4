#include "simulator/hazards/order.h"

#include <algorithm>
#include <queue>

#include "executable/structure.h"
#include "support/error.h"

namespace tilecast::hazards {
namespace {

struct Node {
  int32_t position = 0;
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  size_t unmet = 0;
  size_t users = 0;
  std::vector<int32_t> clock;  // at its end; kept only until its last user has run
};

std::vector<Node> link_commands(const Block& block) {
  std::vector<Node> nodes(block.commands.size());
  std::vector<std::vector<int32_t>> members(block.queues.size());
  for (int32_t index = 0; index < std::ssize(nodes); ++index) {
    std::vector<int32_t>& queue = members[block.commands[index].queue];
    nodes[index].position = static_cast<int32_t>(queue.size());
    if (!queue.empty()) nodes[index].before.push_back(queue.back());
    queue.push_back(index);
  }
  for (int32_t index = 0; index < std::ssize(nodes); ++index) {
    Node& node = nodes[index];
    for (const Wait& wait : block.commands[index].waits) {
      if (wait.count > 0) node.before.push_back(members[wait.queue][wait.count - 1]);
    }
    node.unmet = node.before.size();
    for (const int32_t earlier : node.before) {
      nodes[earlier].after.push_back(index);
      ++nodes[earlier].users;
    }
  }
  return nodes;
}

// A stuck command always waits for another stuck one, so following the waits leads into a cycle.
void check_none_stuck(const Entry& entry, const Block& block, const std::vector<Node>& nodes) {
  const auto stuck = std::ranges::find_if(nodes, [](const Node& node) { return node.unmet > 0; });
  if (stuck == nodes.end()) return;
  const auto blocker = [&](size_t index) {
    return *std::ranges::find_if(nodes[index].before, [&](int32_t earlier) { return nodes[earlier].unmet > 0; });
  };
  size_t index = stuck - nodes.begin();
  for (std::vector<bool> seen(nodes.size()); !seen[index]; index = blocker(index)) seen[index] = true;
  fail(ErrorKind::Hazard, "deadlock: {} waits for {}, which cannot end before it", command_text(entry, block, index),
       command_text(entry, block, blocker(index)));
}

}  // namespace

void visit_in_order(const Entry& entry, const Block& block,
                    const std::function<void(const Actor&, std::span<const int32_t>)>& visit) {
  std::vector<Node> nodes = link_commands(block);
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready;
  for (int32_t index = 0; index < std::ssize(nodes); ++index) {
    if (nodes[index].unmet == 0) ready.push(index);
  }
  while (!ready.empty()) {
    const int32_t index = ready.top();
    ready.pop();
    Node& node = nodes[index];
    std::vector<int32_t> clock(block.queues.size());
    for (const int32_t before : node.before) {
      Node& earlier = nodes[before];
      for (size_t lane = 0; lane < clock.size(); ++lane) clock[lane] = std::max(clock[lane], earlier.clock[lane]);
      if (--earlier.users == 0) earlier.clock = std::vector<int32_t>();
    }
    const int32_t lane = block.commands[index].queue;
    visit({lane, node.position, index}, clock);
    clock[lane] = node.position + 1;
    if (node.users > 0) node.clock = std::move(clock);
    for (const int32_t later : node.after) {
      if (--nodes[later].unmet == 0) ready.push(later);
    }
  }
  check_none_stuck(entry, block, nodes);
}

}  // namespace tilecast::hazards
