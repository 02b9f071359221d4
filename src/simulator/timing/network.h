// Flows of bytes that share links by weighted max-min fairness.
//
// A flow's solo rate is what it would get alone. A link is contended while the solo rates of its flows add up to more
// than it carries. Other links cannot slow a flow, so a change is followed only across contended ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "simulator/timing.h"
#include "simulator/timing/agenda.h"
#include "simulator/timing/pool.h"

namespace tilecast::timing {

struct Link {
  double bytes_per_ns = 0;
  Limit limit = Limit::Ports;
  int32_t chiplet = 0;  // of a DRAM
};

// What a whole flow takes from one link.
struct LinkUse {
  int32_t link = 0;
  double bytes = 0;
};

struct FlowOwner {
  enum Kind : uint8_t { Transfer, Engines };
  Kind kind = Transfer;
  int32_t id = 0;
};

struct FlowRequest {
  FlowOwner owner;
  double begin_ns = 0;
  double bytes = 0;  // more than 0
  double weight = 1;
  double max_bytes_per_ns = kNever;  // of a port that nothing else uses
  std::span<const LinkUse> uses;     // each link once
};

struct EndedFlow {
  FlowOwner owner;
  Limit limit = Limit::Ports;  // of the link that last set its rate
};

class Network {
 public:
  Network(std::span<const Link> links, std::vector<LevelChange>& dram_gb_per_s);

  void add(const FlowRequest& request);

  // When a flow next begins or ends.
  double next_ns() const { return agenda_.next_ns(); }
  // Begins and ends the flows that are due. The result lasts until the next call.
  std::span<const EndedFlow> advance(double now_ns);
  // Shares out the links whose flows have changed. Call it before time moves on.
  void settle(double now_ns);

 private:
  struct Share {
    int32_t id = 0;   // of a flow's link, or of a link's flow
    double load = 0;  // the link's bytes for each byte of the flow
  };
  struct LinkState : Link {
    std::vector<Share> flows;
    double demand = 0;  // at solo rates
    bool is_contended = false;
    bool listed = false;  // in affected_links_
    double spare = 0;     // while settling: the rate not yet given out, and the weight that still wants it
    double open_weight = 0;
    int32_t open_flows = 0;

    void set_demand(double rate);
  };
  struct Flow {
    FlowOwner owner;
    std::vector<Share> links;
    double weight = 1;
    double solo_rate = 0;
    double solo_per_weight = 0;
    double rate = 0;
    double bytes_left = 0;  // at updated_ns
    double updated_ns = 0;
    Limit solo_limit = Limit::Ports;
    Limit limit = Limit::Ports;
    bool moving = false;
    bool open = false;  // while settling: it has no rate yet
  };

  void begin(int32_t id, double now_ns);
  void end(int32_t id, double now_ns);
  void set_rate(int32_t id, double rate, Limit limit, double now_ns);
  void log_rate_change(const Flow& flow, double change, double now_ns);
  void list(int32_t link);
  void collect_affected();
  void give_out_next(double now_ns);
  bool close_at_solo_rate(double rate_per_weight, double now_ns);
  void close(int32_t id, double rate, Limit limit, double now_ns);

  std::vector<LinkState> links_;
  std::vector<LevelChange>& dram_gb_per_s_;
  Pool<Flow> flows_;
  Agenda agenda_;
  std::vector<EndedFlow> ended_;
  std::vector<int32_t> affected_links_;
  // A flow's end cannot change those that had less for their weight, since they had their rates before it had its own.
  double settled_per_weight_ = kNever;
  std::vector<int32_t> open_flows_;  // when settling began
  size_t open_count_ = 0;
  double least_solo_per_weight_ = 0;  // no open flow has less
};

}  // namespace tilecast::timing
