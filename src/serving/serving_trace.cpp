#include "serving/serving_trace.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "profiler/perfetto.h"

namespace tilecast::serving {
namespace {

using profiler::kNoTrack;
using profiler::Slice;
using profiler::TrackId;

// In a longer run, a slice stands for all the steps in a row that work on the same requests.
constexpr int64_t kMostSingleSteps = 100'000;

int64_t ns(double seconds) { return std::llround(seconds * 1e9); }

// Steps in a row.
struct Stretch {
  StepKind kind = StepKind::Decode;
  double start_s = 0;
  double end_s = 0;
  int64_t first_step = 0;
  int64_t steps = 0;
  int64_t tokens = 0;
  int64_t cached = 0;  // before the first
  std::vector<RequestId> requests;

  Slice slice(TrackId track, std::string name, std::string_view category) const {
    return {track,     ns(start_s),
            ns(end_s), std::move(name),
            category,  {{"step", first_step}, {"steps", steps}, {"tokens", tokens}, {"cached_tokens", cached}}};
  }
};

class Tracer {
 public:
  explicit Tracer(const Simulation& simulation)
      : simulation_(simulation), merges_steps_(simulation.record().totals.steps() > kMostSingleSteps) {
    for (int64_t replica = 0; replica < simulation.options().service.replicas; ++replica) {
      const TrackId group = writer_.add_track(kNoTrack, fmt::format("Replica {}", replica));
      replicas_.push_back(
          {writer_.add_track(group, "Steps"),
           {writer_.add_counter(group, "Waiting", "requests"), writer_.add_counter(group, "Running", "requests"),
            writer_.add_counter(group, "Cache in use", "blocks")}});
    }
    const TrackId group = writer_.add_track(kNoTrack, "Requests");
    for (size_t id = 0; id < simulation.requests().size(); ++id) add_request(group, id);
  }

  void note(const ServiceEvent& event, const Service& service) {
    Replica& replica = replicas_[event.replica];
    const SchedulerCounts counts = service.scheduler(event.replica).counts();
    const std::array levels = {counts.waiting, counts.running, counts.used_blocks};
    for (size_t nth = 0; nth < levels.size(); ++nth) {
      if (std::exchange(replica.levels[nth], levels[nth]) == levels[nth]) continue;
      writer_.set_counter(replica.counters[nth], ns(service.now_s()), static_cast<double>(levels[nth]));
    }
    if (event.kind != ServiceEvent::Kind::StepStarted) return;
    note_step(replica, *event.step);
    for (const Work& work : event.step->step.work) note_work(*event.step, work);
  }

  std::string finish() && {
    for (Replica& replica : replicas_) flush(replica);
    for (Request& request : requests_) flush(request);
    return std::move(writer_).finish();
  }

 private:
  struct Replica {
    TrackId steps = kNoTrack;
    std::array<TrackId, 3> counters{};
    std::array<int64_t, 3> levels{-1, -1, -1};
    Stretch open;
  };
  struct Request {
    TrackId track = kNoTrack;
    Stretch open;
  };

  void add_request(TrackId group, size_t id) {
    const TrafficRequest& request = simulation_.requests()[id];
    const Outcome& outcome = simulation_.record().outcomes[id];
    Slice slice{.track = requests_.emplace_back(Request{writer_.add_track(group, fmt::format("Request {}", id))}).track,
                .start_ns = ns(outcome.sent_s),
                .end_ns = ns(outcome.failure ? outcome.sent_s : outcome.started_s),
                .name = outcome.failure ? "failed" : "waiting",
                .category = "request",
                .annotations = {{"prompt_tokens", request.prompt_tokens}, {"new_tokens", request.new_tokens}}};
    if (outcome.failure) {
      slice.annotations.emplace_back("reason", *outcome.failure);
    } else {
      slice.annotations.emplace_back("replica", outcome.replica);
    }
    writer_.add_slice(slice);
  }

  void note_step(Replica& replica, const ServedStep& served) {
    Stretch stretch{served.kind, served.start_s, served.end_s, served.number, 1};
    for (const Work& work : served.step.work) {
      stretch.tokens += work.tokens;
      stretch.cached += work.cached;
      stretch.requests.push_back(work.request);
    }
    if (merges_steps_ && replica.open.kind == stretch.kind && replica.open.requests == stretch.requests) {
      extend(replica.open, served, stretch.tokens);
      return;
    }
    flush(replica);
    replica.open = std::move(stretch);
  }

  void note_work(const ServedStep& served, const Work& work) {
    Request& request = requests_[work.request];
    const bool starts_again = served.kind != StepKind::Decode && !served.step.continues_prompt;
    if (request.open.steps > 0 && request.open.kind == served.kind && !starts_again) {
      extend(request.open, served, work.tokens);
      return;
    }
    flush(request);
    if (starts_again && request.open.steps > 0 && request.open.end_s <= served.start_s) {
      writer_.add_slice({request.track, ns(request.open.end_s), ns(served.start_s), "preempted", "request"});
    }
    request.open = {served.kind, served.start_s, served.end_s, served.number, 1, work.tokens, work.cached};
  }

  static void extend(Stretch& stretch, const ServedStep& served, int64_t tokens) {
    stretch.end_s = served.end_s;
    ++stretch.steps;
    stretch.tokens += tokens;
  }

  void flush(const Replica& replica) {
    const Stretch& open = replica.open;
    if (open.steps == 0) return;
    Slice slice = open.slice(replica.steps, name_of(open.kind), "step");
    if (open.kind == StepKind::Decode) {
      slice.annotations.emplace_back("sequences", std::ssize(open.requests));
    } else {
      slice.annotations.emplace_back("request", open.requests.front());
    }
    writer_.add_slice(slice);
  }

  void flush(const Request& request) {
    if (request.open.steps > 0)
      writer_.add_slice(request.open.slice(request.track, name_of(request.open.kind), "request"));
  }

  const Simulation& simulation_;
  bool merges_steps_;
  profiler::PerfettoWriter writer_;
  std::vector<Replica> replicas_;
  std::vector<Request> requests_;
};

}  // namespace

std::string encode_trace(const Simulation& simulation) {
  Tracer tracer(simulation);
  simulation.replay([&](const ServiceEvent& event, const Service& service) {
    tracer.note(event, service);
    return true;
  });
  return std::move(tracer).finish();
}

}  // namespace tilecast::serving
