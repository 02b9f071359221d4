// The cost of every step of a run, from timing a few of them.
//
// A step is a point: its new tokens, its contexts' sum and their longest, and the blocks that those have filled. One
// that lies far from all timed steps of its entry is timed too. The others are interpolated. `refine` then times steps
// from all over the run, until they show that the interpolation is good.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "serving/local_fit.h"
#include "serving/step_timer.h"

namespace tilecast::serving {

struct TimingOptions {
  RoutingDraw routing;
  bool times_every_step = false;
  // Is called before each step is timed, and may throw to abandon the run.
  std::function<void()> poll;
};

class StepTimes {
 public:
  // The timer must outlive it.
  StepTimes(StepTimer& timer, TimingOptions options);

  const LanguageModel& model() const { return timer_->model(); }
  // The result lasts until the next call.
  const StepCost& estimate(const Step& step);
  // With steps that `estimate` was given.
  void refine();

  int64_t timed_steps() const { return timed_steps_; }
  // The root mean square of the relative errors that `refine` found, each before it learnt from that step.
  double error() const;
  // A step of each kind that was timed whole. After `refine`, it is the run's median.
  const std::map<StepKind, const TimedStep*>& typical() const { return typical_; }

 private:
  struct Cell {
    LocalFit fit;
    double least_s = 0;  // a bound for the fit, which may extrapolate
  };
  struct Entry {
    std::vector<Sample> samples;
    const TimedStep* whole = nullptr;
    bool was_foreseen = false;                 // the fit was right about the last step that lay far from all samples
    std::unordered_map<uint64_t, Cell> cells;  // near points share a fit
  };
  // Every `stride`th step, where the stride doubles as they grow many.
  struct Kept {
    std::vector<Step> steps;
    int64_t seen = 0;
    int64_t stride = 1;
  };

  Point point_of(const Step& step) const;
  const Cell& cell_of(const Step& step, const Point& point);
  TimedStep learn(const Step& step, bool times_whole);
  void keep(const Step& step);
  void refine_with(std::vector<Step> steps);

  StepTimer* timer_;
  TimingOptions options_;
  bool do_chunk_tokens_matter_;
  std::map<int32_t, Entry> entries_;
  std::map<StepKind, Kept> kept_;
  std::map<StepKind, const TimedStep*> typical_;
  StepCost estimate_;
  int64_t timed_steps_ = 0;
  std::vector<double> errors_;
};

}  // namespace tilecast::serving
