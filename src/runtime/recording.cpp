#include "runtime/recording.h"

#include <algorithm>
#include <mutex>

#include "support/per_process.h"

namespace tilecast {
namespace {

// Its mutex also guards every recording's places.
struct Registry {
  std::mutex mutex;
  std::vector<Recording*> recordings;
};

std::mutex& mutex() { return process_wide<Registry>().mutex; }

}  // namespace

Recording::Place::Place(const Runtime& runtime, bool submitted) {
  const std::scoped_lock lock(mutex());
  for (Recording* recording : process_wide<Registry>().recordings) {
    if (recording->only_ != nullptr && recording->only_ != &runtime) continue;
    if (!call_) call_ = std::make_shared<std::optional<Call>>();
    recording->places_.push_back(call_);
    recording->has_submitted_call_ |= submitted;
  }
}

void Recording::Place::fill(const std::shared_ptr<const Executable>& executable, int32_t entry,
                            const ControlRecord& record) const {
  if (!call_) return;
  const std::scoped_lock lock(mutex());
  call_->emplace(executable, RecordedCall{entry, record});
}

Recording::Recording(const Runtime* only) : only_(only) {
  const std::scoped_lock lock(mutex());
  process_wide<Registry>().recordings.push_back(this);
}

void Recording::stop() {
  const std::scoped_lock lock(mutex());
  std::erase(process_wide<Registry>().recordings, this);
}

void Recording::add(const Recording& other) {
  const std::scoped_lock lock(mutex());
  if (&other == this) return;
  places_.insert(places_.end(), other.places_.begin(), other.places_.end());
  has_submitted_call_ |= other.has_submitted_call_;
}

std::vector<Recording::Call> Recording::calls() const {
  const std::scoped_lock lock(mutex());
  std::vector<Call> calls;
  for (const auto& place : places_) {
    if (const std::optional<Call>& call = *place) calls.push_back(*call);
  }
  return calls;
}

int64_t Recording::call_count() const {
  const std::scoped_lock lock(mutex());
  return std::ranges::count_if(places_, [](const auto& place) { return place->has_value(); });
}

bool Recording::has_submitted_call() const {
  const std::scoped_lock lock(mutex());
  return has_submitted_call_;
}

}  // namespace tilecast
