// The event loop. A command is in turn: waiting for others, signalled, ready at its station, running and ended.
#include <algorithm>
#include <deque>
#include <functional>
#include <queue>

#include "isa/access.h"
#include "isa/cost.h"
#include "simulator/timing.h"
#include "simulator/timing/engines.h"
#include "simulator/timing/itinerary.h"
#include "simulator/timing/transfers.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace timing {
namespace {

template <typename T>
using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<>>;

constexpr int32_t kNoStage = -1;

class Simulation {
 public:
  Simulation(const Executable& executable, const Itinerary& itinerary, ScriptCache& scripts, Timeline& timeline)
      : executable_(executable),
        target_(executable.target),
        itinerary_(itinerary),
        timeline_(timeline),
        topology_(executable),
        words_(executable),
        network_(topology_.links(), timeline.dram_gb_per_s),
        transfers_(target_, topology_, words_, network_, timeline),
        engines_(executable, topology_, words_, network_, scripts, timeline),
        commands_(timeline.commands.size()),
        calls_(timeline.calls.size()),
        replicas_(executable.replicas),
        stages_(static_cast<size_t>(executable.replicas) * executable.stages),
        stations_(itinerary.stations.size()),
        engine_users_(executable.devices * target_.chiplets * target_.engines(), kNoCommand) {
    for (size_t visit = 0; visit < itinerary.visits.size(); ++visit) prepare_visit(visit);
    for (int32_t call = 0; call < std::ssize(calls_); ++call)
      replicas_[timeline.calls[call].replica].waiting.push(call);
  }

  void run() {
    for (int32_t replica = 0; replica < std::ssize(replicas_); ++replica) make_calls(replica);
    while (next_ns() != kNever) {
      now_ns_ = std::max(now_ns_, next_ns());
      for (const EndedFlow& flow : network_.advance(now_ns_)) end_flow(flow);
      while (!events_.empty() && is_due(events_.top().time_ns)) handle_next_event();
      dispatch();
      if (!is_due(next_ns())) network_.settle(now_ns_);
    }
    refuse_deadlock();
  }

 private:
  struct Event {
    enum Kind : uint8_t { CommandEnds, CommandIsReady, CallEnters, CallReturns };
    double time_ns = 0;
    Kind kind = CommandEnds;
    int32_t id = 0;

    auto operator<=>(const Event&) const = default;
  };
  struct CommandState {
    double ready_ns = 0;
    int32_t unmet = 0;  // commands that it waits for; once it runs, its flows or teams
    int32_t station = 0;
    int32_t stage = kNoStage;  // that its call must own, among those of all replicas
    bool ended = false;
  };
  struct CallState {
    int32_t visit = 0;
    int32_t left_in_visit = 0;
  };
  struct Replica {
    std::queue<int32_t> waiting;
    int64_t in_flight = 0;
  };
  // A call's turn at a stage lasts until the last of its exclusive commands there has ended.
  struct Turn {
    int32_t call = 0;
    int32_t commands_left = 0;
    double start_ns = kNever;
    std::vector<int32_t> parked;  // commands that wait only for the turn
  };
  struct Stage {
    std::deque<Turn> turns;  // by call; the first is the owner's
    int32_t handed_over_by = kNoCommand;
  };
  struct Station {
    MinHeap<int32_t> ready;  // commands are numbered by call, so the oldest call comes first
    bool busy = false;
    int32_t last_command = kNoCommand;
  };

  double next_ns() const { return std::min(events_.empty() ? kNever : events_.top().time_ns, network_.next_ns()); }
  bool is_due(double time_ns) const { return time_ns <= now_ns_ + kSameInstantNs; }
  double half_driver_ns(int32_t call) const { return driver_us(executable_, timeline_.calls[call].entry) * 1000 / 2; }

  void prepare_visit(size_t visit) {
    const TimedVisit& timed = timeline_.visits[visit];
    const PreparedBlock& block = *itinerary_.visits[visit].block;
    for (int32_t index = 0; index < std::ssize(timed.block->commands); ++index) {
      const int32_t queue = timed.block->commands[index].queue;
      CommandState& state = commands_[timed.first_command + index];
      state = {.unmet = block.dependencies.predecessor_count(index), .station = block.stations[queue]};
      if (!block.exclusive[index]) continue;
      state.stage = timeline_.calls[timed.call].replica * executable_.stages +
                    stage_of(executable_, timed.block->queues[queue].chiplet);
      std::deque<Turn>& turns = stages_[state.stage].turns;
      if (turns.empty() || turns.back().call != timed.call) turns.push_back({timed.call});
      ++turns.back().commands_left;
    }
  }

  void handle_next_event() {
    const Event event = events_.top();
    events_.pop();
    switch (event.kind) {
      case Event::CommandEnds:
        return end_command(event.id);
      case Event::CommandIsReady:
        return make_ready(event.id);
      case Event::CallEnters:
        return enter_visit(event.id, itinerary_.first_visits[event.id]);
      case Event::CallReturns:
        timeline_.calls[event.id].end_ns = now_ns_;
        --replicas_[timeline_.calls[event.id].replica].in_flight;
        make_calls(timeline_.calls[event.id].replica);
    }
  }

  void make_calls(int32_t number) {
    Replica& replica = replicas_[number];
    for (; !replica.waiting.empty(); replica.waiting.pop(), ++replica.in_flight) {
      const int32_t call = replica.waiting.front();
      if (replica.in_flight >= itinerary_.most_in_flight[call]) return;
      timeline_.calls[call].start_ns = now_ns_;
      events_.push({now_ns_ + half_driver_ns(call), Event::CallEnters, call});
    }
  }

  void enter_visit(int32_t call, int32_t visit) {
    if (visit == itinerary_.first_visits[call + 1]) {
      events_.push({now_ns_ + half_driver_ns(call), Event::CallReturns, call});
      return;
    }
    const TimedVisit& timed = timeline_.visits[visit];
    const auto count = static_cast<int32_t>(timed.block->commands.size());
    calls_[call].visit = visit;
    calls_[call].left_in_visit = count;
    for (int32_t command = timed.first_command; command < timed.first_command + count; ++command) {
      if (commands_[command].unmet > 0) continue;
      commands_[command].ready_ns = now_ns_;
      follow(command, timeline_.calls[call].last_to_end);
      signal(command);
    }
  }

  // Holds a command back until the signal of one that has ended reaches it.
  void follow(int32_t command, int32_t earlier) {
    if (earlier == kNoCommand) return;
    TimedCommand& timed = timeline_.commands[command];
    const TimedCommand& from = timeline_.commands[earlier];
    const double ready_ns = from.end_ns + (from.queue == timed.queue ? 0 : signal_ns(target_, from.queue, timed.queue));
    if (ready_ns < commands_[command].ready_ns) return;
    commands_[command].ready_ns = ready_ns;
    timed.cause = earlier;
  }

  // All that the command waits for in its own call has ended.
  void signal(int32_t command) {
    if (commands_[command].stage != kNoStage) {
      Stage& stage = stages_[commands_[command].stage];
      const int32_t call = timeline_.commands[command].call;
      if (call != stage.turns.front().call) {
        std::ranges::lower_bound(stage.turns, call, {}, &Turn::call)->parked.push_back(command);
        return;
      }
      follow(command, stage.handed_over_by);
    }
    if (is_due(commands_[command].ready_ns)) {
      make_ready(command);
    } else {
      events_.push({commands_[command].ready_ns, Event::CommandIsReady, command});
    }
  }

  void count_in_turn(int32_t command) {
    const int32_t number = commands_[command].stage;
    Stage& stage = stages_[number];
    Turn& turn = stage.turns.front();
    turn.start_ns = std::min(turn.start_ns, timeline_.commands[command].start_ns);
    if (--turn.commands_left > 0) return;
    timeline_.calls[turn.call].stage_ns[number % executable_.stages] = now_ns_ - turn.start_ns;
    stage.handed_over_by = command;
    stage.turns.pop_front();
    if (stage.turns.empty()) return;
    for (const int32_t parked : stage.turns.front().parked) signal(parked);
  }

  void make_ready(int32_t command) {
    stations_[commands_[command].station].ready.push(command);
    woken_stations_.push_back(commands_[command].station);
  }

  void dispatch() {
    for (const int32_t id : woken_stations_) {
      Station& station = stations_[id];
      if (station.busy || station.ready.empty()) continue;
      const int32_t command = station.ready.top();
      if (!claim_engines(command)) continue;
      station.ready.pop();
      station.busy = true;
      blame_if_later(command, station.last_command);
      station.last_command = command;
      start_command(command);
    }
    woken_stations_.clear();
  }

  void blame_if_later(int32_t command, int32_t earlier) {
    if (earlier == kNoCommand || timeline_.commands[earlier].end_ns <= commands_[command].ready_ns) return;
    commands_[command].ready_ns = timeline_.commands[earlier].end_ns;
    timeline_.commands[command].cause = earlier;
  }

  // Two queues of a chiplet may name the same engine, which runs one program at a time.
  bool claim_engines(int32_t command) {
    const TimedCommand& timed = timeline_.commands[command];
    const auto* work = std::get_if<EngineWork>(&timed.command->work);
    if (work == nullptr) return true;
    const std::span users = std::span(engine_users_).subspan(timed.queue.chiplet * target_.engines());
    for (const EngineWork::Launch& launch : work->launches) {
      if (const int32_t user = users[launch.engine]; user != kNoCommand && !commands_[user].ended) {
        blocked_stations_.emplace(user, commands_[command].station);
        return false;
      }
    }
    for (const EngineWork::Launch& launch : work->launches) {
      blame_if_later(command, users[launch.engine]);
      users[launch.engine] = command;
    }
    return true;
  }

  void start_command(int32_t command) {
    TimedCommand& timed = timeline_.commands[command];
    timed.skipped = words_.skips(timed.queue.chiplet, *timed.command);
    timed.start_ns = now_ns_;
    timed.end_ns = timed.work_start_ns = now_ns_ + (timed.skipped ? 0 : startup_ns(target_, timed.queue.kind));
    if (!timed.skipped) start_work(command, timed);
    if (commands_[command].unmet == 0) events_.push({timed.end_ns, Event::CommandEnds, command});
  }

  void start_work(int32_t command, TimedCommand& timed) {
    timed.macs = timed.command->macs;
    std::visit(Overloaded{[&](const HostOp& work) {
                            timed.end_ns += host_ns(target_, work, operations_of(command, work));
                            timed.bytes = bytes_touched(work);
                            timed.limit = Limit::Host;
                          },
                          [&](const EngineWork& work) { commands_[command].unmet = engines_.start(command, work); },
                          [&](const Transfer& work) { commands_[command].unmet = transfers_.start(command, work); },
                          [&](const ControlProgram&) { timed.end_ns += control_ns(target_, replay_control(command)); },
                          [](const Confirmation&) {}},
               timed.command->work);
  }

  int64_t operations_of(int32_t command, const HostOp& work) const {
    const int32_t visit = calls_[timeline_.commands[command].call].visit;
    const auto& counted = itinerary_.visits[visit].record->host_operations;
    const auto found = counted.find(command - timeline_.visits[visit].first_command);
    return found == counted.end() ? work.operations : found->second;
  }

  ControlWork replay_control(int32_t command) {
    const TimedCommand& timed = timeline_.commands[command];
    const int32_t visit = calls_[timed.call].visit;
    const int32_t index = command - timeline_.visits[visit].first_command;
    const std::vector<ControlRecord::Run>& runs = itinerary_.visits[visit].record->runs;
    const auto run = std::ranges::lower_bound(runs, index, {}, &ControlRecord::Run::command);
    if (run == runs.end() || run->command != index) {
      fail(ErrorKind::Input, "a recorded call lacks the result of command {}; record it on this executable", index);
    }
    for (const ControlRecord::Word& word : run->words) words_.write(timed.queue.chiplet, word.address, word.value);
    return run->work;
  }

  void end_flow(const EndedFlow& flow) {
    if (flow.owner.kind == FlowOwner::Transfer) {
      timeline_.commands[flow.owner.id].end_ns = now_ns_;
      timeline_.commands[flow.owner.id].limit = flow.limit;
      end_part(flow.owner.id);
    } else if (const std::optional<int32_t> command = engines_.resume(flow.owner.id, now_ns_)) {
      end_part(*command);
    }
  }

  void end_part(int32_t command) {
    if (--commands_[command].unmet == 0)
      events_.push({timeline_.commands[command].end_ns, Event::CommandEnds, command});
  }

  void end_command(int32_t command) {
    TimedCommand& timed = timeline_.commands[command];
    CallState& call = calls_[timed.call];
    timed.end_ns = now_ns_;
    commands_[command].ended = true;
    timeline_.calls[timed.call].last_to_end = command;
    free_station(command);

    const int32_t first = timeline_.visits[call.visit].first_command;
    for (const Dependencies::Edge& edge :
         itinerary_.visits[call.visit].block->dependencies.successors(command - first)) {
      follow(first + edge.to, command);
      if (--commands_[first + edge.to].unmet == 0) signal(first + edge.to);
    }
    if (commands_[command].stage != kNoStage) count_in_turn(command);
    if (--call.left_in_visit == 0) enter_visit(timed.call, call.visit + 1);
  }

  void free_station(int32_t command) {
    stations_[commands_[command].station].busy = false;
    woken_stations_.push_back(commands_[command].station);
    const auto [begin, end] = blocked_stations_.equal_range(command);
    for (auto blocked = begin; blocked != end; ++blocked) woken_stations_.push_back(blocked->second);
    blocked_stations_.erase(begin, end);
  }

  void refuse_deadlock() const {
    const auto stuck = std::ranges::find(commands_, false, &CommandState::ended);
    if (stuck == commands_.end()) return;
    const TimedCommand& timed = timeline_.commands[stuck - commands_.begin()];
    const Entry& entry = executable_.entries[timeline_.calls[timed.call].entry];
    fail(ErrorKind::Hazard, "deadlock: a {} command of layer '{}' on chiplet {} can never start; compile again",
         name_of(timed.queue.kind), printable(entry.layers[timed.command->layer].name), timed.queue.chiplet);
  }

  const Executable& executable_;
  const Target& target_;
  const Itinerary& itinerary_;
  Timeline& timeline_;
  Topology topology_;
  ControlWords words_;
  Network network_;
  TransferStarter transfers_;
  EnginePlayer engines_;

  double now_ns_ = 0;
  MinHeap<Event> events_;
  std::vector<CommandState> commands_;
  std::vector<CallState> calls_;
  std::vector<Replica> replicas_;
  std::vector<Stage> stages_;
  std::vector<Station> stations_;
  std::vector<int32_t> woken_stations_;
  std::vector<int32_t> engine_users_;                 // the last command of each engine
  std::multimap<int32_t, int32_t> blocked_stations_;  // by the command that holds their engine
};

}  // namespace
}  // namespace timing

std::string_view name_of(Limit limit) {
  constexpr std::array<std::string_view, kLimitCount> kNames = {
      "tensor unit", "vector unit", "ports", "DRAM", "die link", "host link", "device link", "start-up/sync", "host"};
  return kNames.at(static_cast<size_t>(limit));
}

Timeline simulate_timing(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight) {
  timing::ScriptCache scripts(executable);
  return simulate_timing(executable, calls, in_flight, scripts);
}

Timeline simulate_timing(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight,
                         timing::ScriptCache& scripts) {
  Timeline timeline;
  const timing::Itinerary itinerary = timing::lay_out_calls(executable, calls, in_flight, timeline);
  timing::Simulation(executable, itinerary, scripts, timeline).run();
  return timeline;
}

}  // namespace tilecast
