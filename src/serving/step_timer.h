// Times a step by playing its commands, and remembers the result.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "profiler/profile.h"
#include "serving/language_model.h"

namespace tilecast::serving {

struct StepCost {
  std::vector<double> stages_s;  // how long it holds each stage of the pipeline, one after another
  double active_j = 0;           // beyond the devices' idle power
};

struct TimedStep {
  StepCost cost;
  std::string limit;  // of the layers that take most of its time, as a summary names it
  int64_t commands = 0;
  std::vector<std::string> assumptions;
};

// Any thread may call it.
class StepTimer {
 public:
  StepTimer(std::shared_ptr<const Executable> executable, LanguageModel model)
      : executable_(std::move(executable)), model_(std::move(model)) {}

  const std::shared_ptr<const Executable>& executable() const { return executable_; }
  const LanguageModel& model() const { return model_; }

  PlannedCall plan(const Step& step, const RoutingDraw& routing) const;
  // The result lasts as long as the timer.
  const TimedStep& time(const Step& step, const RoutingDraw& routing);

 private:
  std::shared_ptr<const Executable> executable_;
  LanguageModel model_;
  std::mutex mutex_;
  std::map<std::tuple<int32_t, KnownInputs, double, uint64_t>, TimedStep> timed_;
};

}  // namespace tilecast::serving
