// Collects the calls that are made while it lasts, for the profiler to time.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "simulator/timing.h"

namespace tilecast {

class Runtime;

class Recording {
 public:
  using Call = std::pair<std::shared_ptr<const Executable>, RecordedCall>;
  // A call's place in the recordings that were on when it was made. One that fails or is cancelled leaves it empty.
  class Place {
   public:
    Place() = default;
    Place(const Runtime& runtime, bool submitted);
    void fill(const std::shared_ptr<const Executable>& executable, int32_t entry, const ControlRecord& record) const;

   private:
    std::shared_ptr<std::optional<Call>> call_;
  };

  // Of one runtime, or by default of every one in the process, on any thread.
  explicit Recording(const Runtime* only);
  Recording() : Recording(nullptr) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { stop(); }

  // Calls that were submitted before this still arrive.
  void stop();
  // Appends the calls of another recording.
  void add(const Recording& other);

  // Those that have ended, in the order in which they were made.
  std::vector<Call> calls() const;
  int64_t call_count() const;
  bool has_submitted_call() const;

 private:
  const Runtime* only_;
  std::vector<std::shared_ptr<std::optional<Call>>> places_;
  bool has_submitted_call_ = false;
};

}  // namespace tilecast
