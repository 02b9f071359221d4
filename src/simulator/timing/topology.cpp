#include "simulator/timing/topology.h"

#include "isa/cost.h"

namespace tilecast::timing {
namespace {

// The links that leave a chiplet of a mesh, or a device of a torus.
enum Direction : uint8_t { East, West, South, North };
constexpr int32_t kDirections = 4;

}  // namespace

Topology::Topology(const Executable& executable)
    : target_(executable.target),
      engines_(static_cast<int32_t>(target_.engines())),
      chiplets_per_device_(static_cast<int32_t>(target_.chiplets)),
      mesh_width_(static_cast<int32_t>(mesh_width(target_))) {
  const int32_t chiplets = executable.devices * chiplets_per_device_;
  const auto cards = static_cast<int32_t>(ceil_div(executable.devices, target_.host_link.devices));
  using enum LinkKind;
  const auto rate = [&](LinkKind link) { return bytes_per_ns(target_, link); };
  drams_ = add_links(chiplets, rate(Dram), Limit::Dram);
  shared_memories_ = add_links(chiplets, rate(SharedMemory), Limit::Ports);
  scratchpads_ = add_links(chiplets * engines_, rate(Scratchpad), Limit::Ports);
  die_links_ = add_links(chiplets * kDirections, rate(Die), Limit::DieLink);
  from_host_ = add_links(cards, rate(Host), Limit::HostLink);
  to_host_ = add_links(cards, rate(Host), Limit::HostLink);
  if (target_.device_link.topology == Wiring::Switch) {
    out_of_device_ = add_links(executable.devices, rate(Device), Limit::DeviceLink);
    into_device_ = add_links(executable.devices, rate(Device), Limit::DeviceLink);
  } else {
    // Devices that only complete the last row pass traffic on.
    torus_width_ = static_cast<int32_t>(torus_width(target_, executable.devices));
    torus_height_ = static_cast<int32_t>(ceil_div(executable.devices, torus_width_));
    torus_links_ = add_links(torus_width_ * torus_height_ * kDirections, rate(Device), Limit::DeviceLink);
  }
}

int32_t Topology::add_links(int32_t count, double bytes_per_ns, Limit limit) {
  const auto first = static_cast<int32_t>(links_.size());
  for (int32_t index = 0; index < count; ++index) links_.push_back({bytes_per_ns, limit, index});
  return first;
}

double Topology::append_route(const Address& from, const Address& to, double bytes, std::vector<LinkUse>& uses) const {
  const int32_t from_device = from.chiplet / chiplets_per_device_;
  const int32_t to_device = to.chiplet / chiplets_per_device_;
  const auto devices_per_card = static_cast<int32_t>(target_.host_link.devices);
  if (from.space == Space::Host) {
    uses.push_back({from_host_ + to_device / devices_per_card, bytes});
  } else if (to.space == Space::Host) {
    uses.push_back({to_host_ + from_device / devices_per_card, bytes});
  } else if (from_device != to_device && target_.device_link.topology != Wiring::Switch) {
    return append_torus_route(from_device, to_device, bytes, uses);
  } else if (from_device != to_device) {
    uses.push_back({out_of_device_ + from_device, bytes});
    uses.push_back({into_device_ + to_device, bytes});
  } else {
    return append_mesh_route(from.chiplet, to.chiplet, bytes, uses);
  }
  return 0;
}

double Topology::append_mesh_route(int32_t from, int32_t to, double bytes, std::vector<LinkUse>& uses) const {
  double latency_ns = 0;
  const auto hop = [&](Direction direction, int32_t step) {
    uses.push_back({die_links_ + from * kDirections + direction, bytes});
    latency_ns += target_.die_link.latency_ns;
    from += step;
  };
  // The width divides a device's chiplets, so system-wide numbers give the same columns.
  while (from % mesh_width_ < to % mesh_width_) hop(East, 1);
  while (from % mesh_width_ > to % mesh_width_) hop(West, -1);
  while (from < to) hop(South, mesh_width_);
  while (from > to) hop(North, -mesh_width_);
  return latency_ns;
}

double Topology::append_torus_route(int32_t from, int32_t to, double bytes, std::vector<LinkUse>& uses) const {
  const size_t first = uses.size();
  const auto go_round = [&](int32_t size, int32_t stride, Direction up, Direction down) {
    int32_t place = from / stride % size;
    const int32_t goal = to / stride % size;
    const int32_t ahead = (goal - place + size) % size;
    // Half of the devices go each way to the one opposite.
    const bool goes_up = 2 * ahead == size ? place % 2 == 0 : 2 * ahead < size;
    while (place != goal) {
      uses.push_back({torus_links_ + from * kDirections + (goes_up ? up : down), bytes});
      const int32_t next = (place + (goes_up ? 1 : size - 1)) % size;
      from += (next - place) * stride;
      place = next;
    }
  };
  go_round(torus_width_, 1, East, West);
  go_round(torus_height_, torus_width_, South, North);
  return static_cast<double>(uses.size() - first - 1) * target_.device_link.latency_ns;
}

}  // namespace tilecast::timing
