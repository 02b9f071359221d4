#include "simulator/timing/network.h"

#include <algorithm>

namespace tilecast::timing {
namespace {

// Rates within this ratio differ only by rounding.
constexpr double kSameRate = 1 + 1e-12;

}  // namespace

bool Network::LinkState::contended() const { return demand > bytes_per_ns * kSameRate; }

Network::Network(std::span<const Link> links, std::vector<LevelChange>& dram_gb_per_s) : dram_gb_per_s_(dram_gb_per_s) {
  links_.reserve(links.size());
  for (const Link& link : links) links_.push_back({link});
}

void Network::add(const FlowRequest& request) {
  const int32_t id = flows_.take();
  Flow& flow = flows_[id];
  flow.owner = request.owner;
  flow.weight = request.weight;
  flow.bytes_left = request.bytes;
  flow.rate = 0;
  flow.moving = false;
  flow.solo_rate = request.max_bytes_per_ns;
  flow.solo_limit = Limit::Ports;
  flow.links.clear();
  for (const LinkUse& use : request.uses) {
    const double load = use.bytes / request.bytes;
    flow.links.push_back({use.link, load});
    if (const double rate = links_[use.link].bytes_per_ns / load; rate < flow.solo_rate) {
      flow.solo_rate = rate;
      flow.solo_limit = links_[use.link].limit;
    }
  }
  agenda_.set(id, request.begin_ns);
}

std::span<const EndedFlow> Network::advance(double now_ns) {
  ended_.clear();
  while (agenda_.has_due(now_ns)) {
    const int32_t id = agenda_.pop();
    if (flows_[id].moving) {
      end(id, now_ns);
    } else {
      begin(id, now_ns);
    }
  }
  return ended_;
}

void Network::begin(int32_t id, double now_ns) {
  Flow& flow = flows_[id];
  flow.moving = true;
  flow.updated_ns = now_ns;
  bool unhindered = true;
  for (const Share& share : flow.links) {
    LinkState& link = links_[share.id];
    link.flows.push_back({id, share.load});
    link.demand += flow.solo_rate * share.load;
    if (link.contended()) {
      list(share.id);
      unhindered = false;
    }
  }
  if (unhindered) set_rate(id, flow.solo_rate, flow.solo_limit, now_ns);
}

void Network::end(int32_t id, double now_ns) {
  const Flow& flow = flows_[id];
  for (const Share& share : flow.links) {
    LinkState& link = links_[share.id];
    if (link.contended()) list(share.id);
    *std::ranges::find(link.flows, id, &Share::id) = link.flows.back();
    link.flows.pop_back();
    link.demand = link.flows.empty() ? 0 : link.demand - flow.solo_rate * share.load;
  }
  log_rate_change(flow, -flow.rate, now_ns);
  ended_.push_back({flow.owner, flow.limit});
  flows_.give_back(id);
}

void Network::set_rate(int32_t id, double rate, Limit limit, double now_ns) {
  Flow& flow = flows_[id];
  flow.limit = limit;
  if (rate <= flow.rate * kSameRate && flow.rate <= rate * kSameRate) return;
  log_rate_change(flow, rate - flow.rate, now_ns);
  flow.bytes_left = std::max(0.0, flow.bytes_left - flow.rate * (now_ns - flow.updated_ns));
  flow.updated_ns = now_ns;
  flow.rate = rate;
  agenda_.set(id, now_ns + flow.bytes_left / rate);
}

void Network::log_rate_change(const Flow& flow, double change, double now_ns) {
  if (flow.owner.kind == FlowOwner::Engines) return;
  for (const Share& share : flow.links) {
    const LinkState& link = links_[share.id];
    if (link.limit != Limit::Dram) continue;
    const bool is_same = !dram_gb_per_s_.empty() && dram_gb_per_s_.back().time_ns == now_ns &&
                         dram_gb_per_s_.back().chiplet == link.chiplet;
    (is_same ? dram_gb_per_s_.back() : dram_gb_per_s_.emplace_back(LevelChange{now_ns, link.chiplet})).change +=
        change * share.load;
  }
}

void Network::list(int32_t link) {
  if (links_[link].listed) return;
  links_[link].listed = true;
  affected_links_.push_back(link);
}

void Network::settle(double now_ns) {
  if (affected_links_.empty()) return;
  collect_affected();
  while (!open_flows_.empty()) give_out_next(now_ns);
  for (const int32_t link : affected_links_) links_[link].listed = false;
  affected_links_.clear();
}

void Network::collect_affected() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (size_t at = 0; at < affected_links_.size(); ++at) {
    LinkState& link = links_[affected_links_[at]];
    link.spare = link.bytes_per_ns;
    link.open_weight = 0;
    link.open_flows = static_cast<int32_t>(link.flows.size());
    for (const Share& share : link.flows) {
      Flow& flow = flows_[share.id];
      link.open_weight += flow.weight * share.load;
      if (flow.open) continue;
      flow.open = true;
      open_flows_.push_back(share.id);
      for (const Share& other : flow.links) {
        if (links_[other.id].contended()) list(other.id);
      }
    }
  }
}

// Progressive filling: all open flows speed up in proportion to their weights, until some reach their solo rate or a
// link is full. Those flows keep that rate.
void Network::give_out_next(double now_ns) {
  const LinkState* fullest = nullptr;
  double rate_per_weight = kNever;
  for (const int32_t id : affected_links_) {
    const LinkState& link = links_[id];
    if (link.open_flows > 0 && link.spare < rate_per_weight * link.open_weight) {
      fullest = &link;
      rate_per_weight = link.spare / link.open_weight;
    }
  }
  bool reached_solo_rate = false;
  for (const int32_t id : open_flows_) {
    const Flow& flow = flows_[id];
    if (flow.solo_rate > rate_per_weight * flow.weight) continue;
    close(id, flow.solo_rate, flow.solo_limit, now_ns);
    reached_solo_rate = true;
  }
  if (!reached_solo_rate && fullest != nullptr) {
    for (const Share& share : fullest->flows) {
      const Flow& flow = flows_[share.id];
      if (flow.open) close(share.id, rate_per_weight * flow.weight, fullest->limit, now_ns);
    }
  }
  std::erase_if(open_flows_, [&](int32_t id) { return !flows_[id].open; });
}

void Network::close(int32_t id, double rate, Limit limit, double now_ns) {
  Flow& flow = flows_[id];
  flow.open = false;
  for (const Share& share : flow.links) {
    LinkState& link = links_[share.id];
    if (!link.listed) continue;
    link.spare -= rate * share.load;
    link.open_weight -= flow.weight * share.load;
    --link.open_flows;
  }
  set_rate(id, rate, limit, now_ns);
}

}  // namespace tilecast::timing
