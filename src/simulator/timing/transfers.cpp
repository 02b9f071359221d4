#include "simulator/timing/transfers.h"

#include <algorithm>

#include "isa/access.h"
#include "isa/cost.h"

namespace tilecast::timing {
namespace {

bool same_memory(const Address& a, const Address& b) {
  return a.chiplet == b.chiplet && (a.space == b.space || (in_dram(a) && in_dram(b)));
}

void add_use(std::vector<LinkUse>& uses, int32_t link, int64_t bytes) {
  auto use = std::ranges::find(uses, link, &LinkUse::link);
  if (use == uses.end()) use = uses.insert(use, {link, 0});
  use->bytes += static_cast<double>(bytes);
}

}  // namespace

int32_t TransferStarter::start(int32_t command, const Transfer& transfer) {
  TimedCommand& timed = timeline_.commands[command];
  route_count_ = 0;
  activity_ = {};
  for (const Segment& segment : transfer.segments) add_segment(at_run_time(segment, timed.queue.chiplet));

  const std::span routes = std::span(routes_).first(route_count_);
  double all_flow_bytes = 0;
  for (const Route& route : routes) all_flow_bytes += static_cast<double>(route.flow_bytes);
  for (Route& route : routes) {
    timed.bytes += route.bytes;
    for (const Address& side : {route.source, route.destination}) {
      if (in_dram(side)) timeline_.dram_traffic.push_back({command, side.chiplet, route.bytes});
    }
    const double latency_ns =
        topology_.append_route(route.source, route.destination, static_cast<double>(route.bytes), route.uses);
    count_links(route);
    const auto flow_bytes = static_cast<double>(route.flow_bytes);
    network_.add({.owner = {FlowOwner::Transfer, command},
                  .begin_ns = timed.work_start_ns + latency_ns,
                  .bytes = flow_bytes,
                  .weight = transfer.weight * flow_bytes / all_flow_bytes,
                  .uses = route.uses});
  }
  timeline_.charge(target_, command, activity_);
  return static_cast<int32_t>(route_count_);
}

// A byte pays for each die link that it crosses, and once for leaving its device.
void TransferStarter::count_links(const Route& route) {
  const auto links = [&](Limit kind) {
    return std::ranges::count(route.uses, kind, [&](const LinkUse& use) { return topology_.links()[use.link].limit; });
  };
  const double bytes = real(route.bytes);
  activity_[Activity::DieLink] += bytes * real(links(Limit::DieLink));
  if (links(Limit::HostLink) > 0) activity_[Activity::HostLink] += bytes;
  if (links(Limit::DeviceLink) > 0) activity_[Activity::DeviceLink] += bytes;
}

const Segment& TransferStarter::at_run_time(const Segment& segment, int32_t chiplet) {
  if (!segment.count_word && !segment.offsets) return segment;
  shortened_ = segment;
  shortened_.loops.front().count = words_.outer_count(chiplet, segment);
  return shortened_;
}

TransferStarter::Route& TransferStarter::route_of(const Segment& segment) {
  for (Route& route : std::span(routes_).first(route_count_)) {
    if (same_memory(route.source, segment.source) && same_memory(route.destination, segment.destination)) return route;
  }
  if (route_count_ == routes_.size()) routes_.emplace_back();
  Route& route = routes_[route_count_++];
  route.source = segment.source;
  route.destination = segment.destination;
  route.bytes = route.flow_bytes = 0;
  route.uses.clear();
  return route;
}

void TransferStarter::add_segment(const Segment& segment) {
  const int64_t bytes = segment.bytes();
  if (bytes == 0) return;
  Route& route = route_of(segment);
  const int64_t read_bytes = add_side(segment, true, route);
  const int64_t written_bytes = add_side(segment, false, route);
  route.bytes += bytes;
  route.flow_bytes += std::max(read_bytes, written_bytes);
}

int64_t TransferStarter::add_side(const Segment& segment, bool source_side, Route& route) {
  const Address& side = source_side ? segment.source : segment.destination;
  const int64_t bytes = memory_bytes(target_, segment, source_side);
  if (in_dram(side)) {
    add_use(route.uses, topology_.dram(side.chiplet), bytes);
    activity_[Activity::Dram] += real(bytes);
  } else if (side.space == Space::Shared) {
    add_use(route.uses, topology_.shared_memory(side.chiplet), bytes);
    activity_[Activity::SharedMemory] += real(bytes);
  } else if (side.space == Space::Scratchpad) {
    for (const int32_t engine : segment.engines) add_use(route.uses, topology_.scratchpad(side.chiplet, engine), bytes);
    activity_[Activity::Scratchpad] += real(bytes * std::ssize(segment.engines));
  }
  return bytes;
}

}  // namespace tilecast::timing
