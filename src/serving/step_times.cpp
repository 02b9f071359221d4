#include "serving/step_times.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace tilecast::serving {
namespace {

// Added to the coordinates, since a ratio between short contexts means little.
constexpr Point kOffsets = {2, 2048, 1024, 2};
// A step is timed if a coordinate is e to this power times the nearest timed step's, or if its time seems to differ
// from that step's by this share.
constexpr double kFar = 1.1;
constexpr double kLargeChange = 0.2;
// While the fit foresees such steps within this error, it is trusted so many times as far.
constexpr double kForeseen = 0.005, kFurther = 3;

// A sample's values. Those of the stages come last.
enum Value : uint8_t { kLatency, kEnergy, kFirstStage };

constexpr size_t kMostKept = 2048;
// Refining ends when the mean's standard error is below this, and so many steps and commands have been timed.
constexpr double kTolerance = 0.003;
constexpr size_t kFewestChecks = 4, kMostChecks = 48;
constexpr int64_t kFewestCommands = 10'000;
// Once this many have been timed, twice the tolerance will do.
constexpr int64_t kManyCommands = 150'000;

// Four cells to each doubling of a coordinate.
uint64_t cell_key(const Point& point) {
  uint64_t key = 0;
  for (const double coordinate : point) key = key << 16 | std::bit_cast<uint32_t>(static_cast<float>(coordinate)) >> 21;
  return key;
}

double root_mean_square(std::span<const double> values) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

// Shares from 0 to 1 that spread evenly, however few are taken. The tail, which decides a p99, comes second.
double nth_share(size_t nth) {
  if (nth == 1) return 0.99;
  double share = 0, digit = 0.5;
  for (size_t rest = std::max<size_t>(nth, 1); rest > 0; rest /= 2, digit /= 2) share += rest % 2 == 1 ? digit : 0;
  return share;
}

bool do_chunk_tokens_matter(const StepTimer& timer) {
  const EntryShape& prefill = timer.model().capacity.prefill;
  const auto inputs = [&](int64_t tokens) { return timer.plan({prefill, {{.tokens = tokens}}}, {}).inputs; };
  return prefill.sequences > 1 || inputs(1) != inputs(prefill.tokens);
}

}  // namespace

StepTimes::StepTimes(StepTimer& timer, TimingOptions options)
    : timer_(&timer), options_(std::move(options)), do_chunk_tokens_matter_(do_chunk_tokens_matter(timer)) {}

const StepCost& StepTimes::estimate(const Step& step) {
  if (options_.times_every_step) return estimate_ = learn(step, true).cost;
  keep(step);
  const Point point = point_of(step);
  const Cell& cell = cell_of(step, point);
  estimate_.latency_s = std::max(cell.fit.value(kLatency, point), cell.least_s);
  estimate_.active_j = std::max(cell.fit.value(kEnergy, point), 0.0);
  estimate_.stages_s.resize(model().stages);
  for (size_t stage = 0; stage < estimate_.stages_s.size(); ++stage) {
    estimate_.stages_s[stage] = std::max(cell.fit.value(kFirstStage + stage, point), 0.0);
  }
  return estimate_;
}

void StepTimes::refine() {
  for (auto& [kind, kept] : std::exchange(kept_, {})) refine_with(std::move(kept.steps));
  kept_.clear();
}

double StepTimes::error() const { return root_mean_square(errors_); }

Point StepTimes::point_of(const Step& step) const {
  const StepKind kind = kind_of(model().capacity, step);
  if (kind == StepKind::Copy) return kOffsets;
  const bool counts_blocks = model().stack && model().stack->model.attends_by_blocks;
  int64_t tokens = 0, sum = 0, longest = 0, blocks = 0;
  for (const Work& work : step.work) {
    tokens += work.tokens;
    sum += work.cached;
    longest = std::max(longest, work.cached);
    if (counts_blocks) blocks += work.cached / model().capacity.block_size;
  }
  // The length of a chunk counts in sixteenths.
  const double rows = kind == StepKind::Decode ? static_cast<double>(tokens)
                      : do_chunk_tokens_matter_
                          ? 16 * static_cast<double>(tokens) / static_cast<double>(step.entry.tokens)
                          : 0;
  return {kOffsets[0] + rows, kOffsets[1] + static_cast<double>(sum), kOffsets[2] + static_cast<double>(longest),
          kOffsets[3] + static_cast<double>(blocks)};
}

const StepTimes::Cell& StepTimes::cell_of(const Step& step, const Point& point) {
  Entry& entry = entries_[step.entry.index];
  const uint64_t key = cell_key(point);
  if (const auto found = entry.cells.find(key); found != entry.cells.end()) return found->second;
  double foreseen_s = 0;
  if (!entry.samples.empty()) {
    const Sample& nearest =
        *std::ranges::min_element(entry.samples, {}, [&](const Sample& each) { return distance(each.point, point); });
    LocalFit fit(entry.samples, point);
    foreseen_s = fit.value(kLatency, point);
    const double change = std::abs(foreseen_s / nearest.values[kLatency] - 1);
    if (distance(nearest.point, point) < kFar && change < kLargeChange * (entry.was_foreseen ? kFurther : 1)) {
      return entry.cells.emplace(key, Cell{std::move(fit), nearest.values[kLatency] / 2}).first->second;
    }
  }
  const double latency_s = learn(step, entry.whole == nullptr).cost.latency_s;
  entry.was_foreseen = std::abs(foreseen_s / latency_s - 1) < kForeseen;
  return entry.cells.emplace(key, Cell{LocalFit(entry.samples, point), latency_s / 2}).first->second;
}

TimedStep StepTimes::learn(const Step& step, bool times_whole) {
  if (options_.poll) options_.poll();
  ++timed_steps_;
  Entry& entry = entries_[step.entry.index];
  if (times_whole) entry.whole = &timer_->time_whole(step, options_.routing);
  typical_.try_emplace(kind_of(model().capacity, step), entry.whole);
  TimedStep timed = times_whole ? *entry.whole : timer_->time_beside(*entry.whole, step, options_.routing);
  Sample& sample = entry.samples.emplace_back(Sample{point_of(step), {timed.cost.latency_s, timed.cost.active_j}});
  sample.values.insert(sample.values.end(), timed.cost.stages_s.begin(), timed.cost.stages_s.end());
  entry.cells.clear();
  return timed;
}

void StepTimes::keep(const Step& step) {
  Kept& kept = kept_[kind_of(model().capacity, step)];
  if (kept.seen++ % kept.stride != 0) return;
  if (kept.steps.size() == kMostKept) {
    for (size_t at = 1; at < kMostKept / 2; ++at) kept.steps[at] = std::move(kept.steps[2 * at]);
    kept.steps.resize(kMostKept / 2);
    kept.stride *= 2;
  }
  kept.steps.push_back(step);
}

// Steps are drawn by how many sequences waited for them, in the order of their sizes.
void StepTimes::refine_with(std::vector<Step> steps) {
  std::ranges::stable_sort(steps, {},
                           [&](const Step& step) { return std::pair(step.entry.sequences, point_of(step)[1]); });
  std::vector<double> reach;
  for (const Step& step : steps)
    reach.push_back((reach.empty() ? 0 : reach.back()) + static_cast<double>(step.work.size()));

  std::vector<double> errors;
  int64_t commands = 0;
  for (size_t nth = 0; nth < kMostChecks; ++nth) {
    const Step& step = steps[std::ranges::lower_bound(reach, nth_share(nth) * reach.back()) - reach.begin()];
    const Point point = point_of(step);
    const auto is_same = [&](const Sample& each) { return each.point == point; };
    if (nth == 0) typical_[kind_of(model().capacity, step)] = &timer_->time_whole(step, options_.routing);
    if (std::ranges::any_of(entries_[step.entry.index].samples, is_same)) continue;
    const double estimate_s = estimate(step).latency_s;
    const TimedStep timed = learn(step, nth == 0);
    errors.push_back(estimate_s / timed.cost.latency_s - 1);
    commands += timed.commands;
    const double standard_error = root_mean_square(errors) / std::sqrt(static_cast<double>(errors.size()));
    const double tolerance = commands < kManyCommands ? kTolerance : 2 * kTolerance;
    if (errors.size() >= kFewestChecks && commands >= kFewestCommands && standard_error < tolerance) break;
  }
  errors_.insert(errors_.end(), errors.begin(), errors.end());
}

}  // namespace tilecast::serving
