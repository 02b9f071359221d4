#include "serving/simulation.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include <array>
#include <tuple>
#include <utility>

#include "bindings.h"
#include "serving/engine.h"
#include "serving/figures.h"
#include "serving/serving_trace.h"
#include "signal_poller.h"
#include "support/file.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using serving::Engine;
using serving::Simulation;
using serving::StepTimer;
using Record = nb::typed<nb::dict, nb::str, nb::any>;
using RequestRow = std::tuple<double, int64_t, int64_t, std::vector<uint64_t>, int64_t>;
using TokenRow = std::tuple<int64_t, serving::Token, double, std::optional<std::string>>;

constexpr double kMsPerSecond = 1000;

// `check` may raise to abandon the work, as a signal handler may. It must outlive the simulation.
void make_simulation(Simulation* self, std::shared_ptr<StepTimer> timer, std::vector<RequestRow> rows, int64_t replicas,
                     int64_t max_concurrency, bool prefix_cache, int64_t spare_blocks, double routing_skew,
                     uint64_t seed, bool times_every_step, const nb::callable& check) {
  const serving::TimingOptions timing{{routing_skew, seed}, times_every_step, SignalPoller(check)};
  const nb::gil_scoped_release release;
  std::vector<serving::TrafficRequest> requests;
  requests.reserve(rows.size());
  for (auto& [arrival_s, prompt_tokens, new_tokens, hashes, hash_tokens] : rows) {
    requests.push_back({arrival_s, prompt_tokens, new_tokens, std::move(hashes), hash_tokens});
  }
  new (self) Simulation(std::move(timer), std::move(requests),
                        {{replicas, prefix_cache, false, spare_blocks}, max_concurrency, timing});
}

Record request_record(const Simulation& simulation, size_t nth) {
  const serving::TrafficRequest& request = simulation.requests().at(nth);
  const serving::Outcome& outcome = simulation.record().outcomes.at(nth);
  const auto unless_failed = [&](auto value) { return outcome.failure ? nb::none() : nb::cast(value); };
  Record record;
  record["arrival_s"] = request.arrival_s;
  record["prompt_tokens"] = request.prompt_tokens;
  record["new_tokens"] = request.new_tokens;
  record["ttft_ms"] = unless_failed(outcome.ttft_s() * kMsPerSecond);
  record["tpot_ms"] = unless_failed(outcome.tpot_s() * kMsPerSecond);
  record["e2el_ms"] = unless_failed(outcome.e2el_s() * kMsPerSecond);
  record["wait_ms"] = unless_failed(outcome.wait_s() * kMsPerSecond);
  record["sent_s"] = outcome.sent_s;
  record["cached_tokens"] = unless_failed(outcome.cached_tokens);
  record["replica"] = unless_failed(outcome.replica);
  record["first_step"] = unless_failed(outcome.first_step);
  record["last_step"] = unless_failed(outcome.last_step);
  record["failure"] = outcome.failure;
  return record;
}

std::tuple<Record, PlannedCall> find_step(const Simulation& simulation, int64_t number) {
  const serving::ServedStep served = [&] {
    const nb::gil_scoped_release release;
    return simulation.step(number);
  }();
  std::vector<int64_t> requests, contexts;
  int64_t tokens = 0;
  for (const serving::Work& work : served.step.work) {
    requests.push_back(work.request);
    contexts.push_back(work.cached);
    tokens += work.tokens;
  }
  Record record;
  record["kind"] = serving::name_of(served.kind);
  record["replica"] = served.replica;
  record["start_s"] = served.start_s;
  record["duration_ms"] = (served.end_s - served.start_s) * kMsPerSecond;
  record["scheduler_ms"] = served.scheduler_s * kMsPerSecond;
  record["requests"] = requests;
  record["contexts"] = contexts;
  record["tokens"] = tokens;
  return {record, simulation.timer().plan(served.step, simulation.options().timing.routing)};
}

std::vector<TokenRow> step_engine(Engine& engine) {
  constexpr std::array kReasons = {"", "stop", "length"};
  std::vector<TokenRow> rows;
  for (const serving::ServedToken& made : engine.advance()) {
    std::optional<std::string> reason;
    if (made.finish != serving::Finish::NotYet) reason = kReasons[static_cast<size_t>(made.finish)];
    rows.emplace_back(made.request, made.token, made.time_s, std::move(reason));
  }
  return rows;
}

std::map<std::string, int64_t> engine_counts(const Engine& engine) {
  const serving::SchedulerCounts counts = engine.service().counts();
  return {{"running", counts.running},
          {"waiting", counts.waiting},
          {"used_blocks", counts.used_blocks},
          {"blocks", engine.blocks()},
          {"preemptions", counts.preemptions},
          {"steps", engine.service().steps()},
          {"prefix_queried_tokens", counts.prefix_queried_tokens},
          {"prefix_hit_tokens", counts.prefix_hit_tokens}};
}

}  // namespace

void bind_simulation(nb::module_& module) {
  nb::class_<StepTimer>(module, "StepTimer")
      .def(
          "__init__",
          [](StepTimer* self, const std::shared_ptr<const Executable>& executable) {
            new (self) StepTimer(executable, serving::read_language_model(*executable));
          },
          "executable"_a)
      .def_prop_ro("executable", [](const StepTimer& self) { return self.executable(); })
      .def_prop_ro("stack",
                   [](const StepTimer& self) {
                     const std::optional<serving::Stack>& stack = self.model().stack;
                     return stack ? std::optional(stack->name) : std::nullopt;
                   })
      .def_prop_ro("replicas", [](const StepTimer& self) { return self.model().replicas; })
      .def_prop_ro("can_share_prefixes", [](const StepTimer& self) { return self.model().can_share_prefixes; });
  nb::class_<Simulation>(module, "Simulation")
      .def("__init__", &make_simulation, "timer"_a, "requests"_a, "replicas"_a, "max_concurrency"_a, "prefix_cache"_a,
           "spare_blocks"_a, "routing_skew"_a, "seed"_a, "times_every_step"_a, "check"_a, nb::keep_alive<1, 11>())
      .def("summary_json", &serving::summary_json, "goals"_a, WithoutGil())
      .def("curves_json", &serving::curves_json, WithoutGil())
      .def("__len__", [](const Simulation& self) { return self.requests().size(); })
      .def("request", &request_record, "nth"_a)
      .def("step", &find_step, "number"_a)
      .def(
          "save_trace",
          [](const Simulation& self, const std::filesystem::path& path) {
            write_file(path, serving::encode_trace(self));
          },
          "path"_a, WithoutGil());
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<std::shared_ptr<StepTimer>, bool, bool>(), "timer"_a, "values"_a, "prefix_cache"_a, WithoutGil())
      .def(
          "add",
          [](Engine& self, std::vector<serving::Token> tokens, int64_t max_new_tokens,
             const serving::GenerateOptions& options, double arrival_s) {
            return self.add({std::move(tokens), max_new_tokens}, options, arrival_s);
          },
          "tokens"_a, "max_new_tokens"_a, "options"_a, "arrival_s"_a)
      .def("cancel", &Engine::cancel, "request"_a)
      .def("step", &step_engine, WithoutGil())
      .def("counts", &engine_counts)
      .def_prop_ro("now_s", [](const Engine& self) { return self.service().now_s(); })
      .def_prop_ro("next_s", [](const Engine& self) { return self.service().next_s(); });
}

}  // namespace tilecast
