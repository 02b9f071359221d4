// Times a step by playing its commands, and remembers the result.
//
// A deep model's entry is mostly *like* blocks, which do the same work on other weights, one after another. Once a step
// has been timed whole, another needs only the first of each kind played: the others change by as much as that one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "profiler/profile.h"
#include "serving/language_model.h"
#include "simulator/timing/script_cache.h"

namespace tilecast::serving {

inline constexpr double kSecondsPerUs = 1e-6;

struct StepCost {
  double latency_s = 0;
  double active_j = 0;           // beyond the devices' idle power
  std::vector<double> stages_s;  // how long it holds each stage of the pipeline
};

struct TimedStep {
  struct BlockCost {
    double time_s = 0;
    double active_j = 0;
  };

  StepCost cost;
  std::vector<BlockCost> blocks;
  int64_t commands = 0;  // that were played
  // These two only if it was timed whole.
  std::string limit;  // of the layers that take most of its time
  Summary summary;    // without its layers
};

// Any thread may call it. Calls take turns.
class StepTimer {
 public:
  StepTimer(std::shared_ptr<const Executable> executable, LanguageModel model)
      : executable_(std::move(executable)), model_(std::move(model)), scripts_(*executable_) {}

  const std::shared_ptr<const Executable>& executable() const { return executable_; }
  const LanguageModel& model() const { return model_; }

  PlannedCall plan(const Step& step, const RoutingDraw& routing) const;
  // The result lasts as long as the timer.
  const TimedStep& time_whole(const Step& step, const RoutingDraw& routing);
  // `whole` is of the same entry and routing.
  TimedStep time_beside(const TimedStep& whole, const Step& step, const RoutingDraw& routing);

 private:
  // For each block, how many it stands for: 0 if it is like an earlier one.
  const std::vector<int64_t>& like_counts(int32_t entry);
  const TimedStep& play(const PlannedCall& call, bool is_whole);

  std::shared_ptr<const Executable> executable_;
  LanguageModel model_;
  std::mutex mutex_;  // for all below
  timing::ScriptCache scripts_;
  std::map<int32_t, std::vector<int64_t>> like_counts_;
  std::map<std::tuple<int32_t, KnownInputs, double, uint64_t, bool>, TimedStep> played_;
};

}  // namespace tilecast::serving
