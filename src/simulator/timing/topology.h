// The links of a system, and the ones that lie between two of its memories.
#pragma once

#include <cstdint>
#include <vector>

#include "executable/executable.h"
#include "simulator/timing/network.h"

namespace tilecast::timing {

class Topology {
 public:
  explicit Topology(const Executable& executable);

  const std::vector<Link>& links() const { return links_; }

  int32_t dram(int32_t chiplet) const { return drams_ + chiplet; }
  int32_t shared_memory(int32_t chiplet) const { return shared_memories_ + chiplet; }
  int32_t scratchpad(int32_t chiplet, int32_t engine) const {
    return target_.has_scratchpads() ? scratchpads_ + chiplet * engines_ + engine : shared_memory(chiplet);
  }

  // Appends the host, device or die links from one memory to another, and returns the latency that the command's
  // start-up leaves out.
  double append_route(const Address& from, const Address& to, double bytes, std::vector<LinkUse>& uses) const;

 private:
  int32_t add_links(int32_t count, double bytes_per_ns, Limit limit);
  double append_mesh_route(int32_t from, int32_t to, double bytes, std::vector<LinkUse>& uses) const;
  double append_torus_route(int32_t from, int32_t to, double bytes, std::vector<LinkUse>& uses) const;

  const Target& target_;
  int32_t engines_ = 0;
  int32_t chiplets_per_device_ = 0;
  int32_t mesh_width_ = 0;
  int32_t torus_width_ = 0;
  int32_t torus_height_ = 0;
  std::vector<Link> links_;
  // The first link of each kind.
  int32_t drams_ = 0;
  int32_t shared_memories_ = 0;
  int32_t scratchpads_ = 0;
  int32_t die_links_ = 0;
  int32_t from_host_ = 0;
  int32_t to_host_ = 0;
  int32_t out_of_device_ = 0;
  int32_t into_device_ = 0;
  int32_t torus_links_ = 0;
};

}  // namespace tilecast::timing
