// What the handles of tilecast.h hold. Each shares the executable, so they can be freed in any order.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "c_api/tilecast.h"
#include "runtime/recording.h"
#include "runtime/runtime.h"
#include "serving/language_model.h"
#include "support/per_process.h"

namespace tilecast::c_api {

inline std::optional<std::string_view> entry_name(const char* name) {
  if (name == nullptr) return std::nullopt;
  return name;
}

struct Generator {
  std::recursive_mutex mutex;
  bool is_busy = false;
  std::optional<serving::LanguageModel> model;  // read on first use
};

}  // namespace tilecast::c_api

struct tilecast_executable {
  std::shared_ptr<const tilecast::Executable> shared;
  std::vector<tilecast_entry> entries;
  // What the entries point to.
  std::deque<tilecast_port> ports;
  std::deque<std::vector<const tilecast_port*>> port_lists;
};

struct tilecast_runtime {
  std::shared_ptr<const tilecast::Executable> executable;
  tilecast::Runtime runtime;
  std::mutex recording_mutex;
  std::optional<tilecast::Recording> recording;
  tilecast::PerProcess<tilecast::c_api::Generator> generator{};
};
