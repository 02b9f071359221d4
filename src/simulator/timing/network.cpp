#include "simulator/timing/network.h"

#include <algorithm>

namespace tilecast::timing {
namespace {

// Rates within this ratio differ only by rounding.
constexpr double kSameRate = 1 + 1e-12;
constexpr double kClearlyLess = 1 - 1e-9;

}  // namespace

void Network::LinkState::set_demand(double rate) {
  demand = rate;
  is_contended = demand > bytes_per_ns * kSameRate;
}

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
  flow.solo_per_weight = flow.solo_rate / flow.weight;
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
    link.set_demand(link.demand + flow.solo_rate * share.load);
    if (link.is_contended) {
      list(share.id);
      unhindered = false;
    }
  }
  if (unhindered) return set_rate(id, flow.solo_rate, flow.solo_limit, now_ns);
  settled_per_weight_ = 0;
}

void Network::end(int32_t id, double now_ns) {
  const Flow& flow = flows_[id];
  for (const Share& share : flow.links) {
    LinkState& link = links_[share.id];
    if (link.is_contended) {
      list(share.id);
      settled_per_weight_ = std::min(settled_per_weight_, kClearlyLess * flow.rate / flow.weight);
    }
    *std::ranges::find(link.flows, id, &Share::id) = link.flows.back();
    link.flows.pop_back();
    link.set_demand(link.flows.empty() ? 0 : link.demand - flow.solo_rate * share.load);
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
  while (open_count_ > 0) give_out_next(now_ns);
  open_flows_.clear();
  for (const int32_t link : affected_links_) links_[link].listed = false;
  affected_links_.clear();
  settled_per_weight_ = kNever;
}

void Network::collect_affected() {
  least_solo_per_weight_ = kNever;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (size_t at = 0; at < affected_links_.size(); ++at) {
    LinkState& link = links_[affected_links_[at]];
    link.spare = link.bytes_per_ns;
    link.open_weight = 0;
    link.open_flows = 0;
    for (const Share& share : link.flows) {
      Flow& flow = flows_[share.id];
      if (flow.rate < settled_per_weight_ * flow.weight) {
        link.spare -= flow.rate * share.load;
        continue;
      }
      ++link.open_flows;
      link.open_weight += flow.weight * share.load;
      if (flow.open) continue;
      flow.open = true;
      open_flows_.push_back(share.id);
      least_solo_per_weight_ = std::min(least_solo_per_weight_, flow.solo_per_weight);
      for (const Share& other : flow.links) {
        if (links_[other.id].is_contended) list(other.id);
      }
    }
  }
  open_count_ = open_flows_.size();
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
  if (rate_per_weight >= least_solo_per_weight_ && close_at_solo_rate(rate_per_weight, now_ns)) return;
  for (const Share& share : fullest->flows) {
    const Flow& flow = flows_[share.id];
    if (flow.open) close(share.id, rate_per_weight * flow.weight, fullest->limit, now_ns);
  }
}

// Returns whether any flow has reached it.
bool Network::close_at_solo_rate(double rate_per_weight, double now_ns) {
  const size_t open_before = open_count_;
  least_solo_per_weight_ = kNever;
  for (const int32_t id : open_flows_) {
    const Flow& flow = flows_[id];
    if (!flow.open) continue;
    if (flow.solo_per_weight > rate_per_weight) {
      least_solo_per_weight_ = std::min(least_solo_per_weight_, flow.solo_per_weight);
    } else {
      close(id, flow.solo_rate, flow.solo_limit, now_ns);
    }
  }
  return open_count_ < open_before;
}

void Network::close(int32_t id, double rate, Limit limit, double now_ns) {
  Flow& flow = flows_[id];
  flow.open = false;
  --open_count_;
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
