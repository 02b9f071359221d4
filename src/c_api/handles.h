// What the handles of tilecast.h hold. Each shares the executable, so they can be freed in any order.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "c_api/tilecast.h"
#include "c_api/worker.h"
#include "runtime/runtime.h"
#include "simulator/timing.h"

namespace tilecast::c_api {
inline constexpr int32_t kMainEntry = 0;
}

struct tilecast_executable {
  std::shared_ptr<const tilecast::Executable> shared;
  std::vector<tilecast_port> inputs;
  std::vector<tilecast_port> outputs;
};

struct tilecast_runtime {
  std::shared_ptr<const tilecast::Executable> executable;
  tilecast::Runtime runtime;
  std::optional<std::vector<tilecast::RecordedCall>> recording;  // only the worker touches it
  tilecast::c_api::Worker worker;                                // last, so that it ends while the rest is alive
};

struct tilecast_call {
  tilecast::c_api::Outcome outcome;
};
