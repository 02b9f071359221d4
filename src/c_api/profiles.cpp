// Timing calls, and reading the result.
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "profiler/json.h"
#include "runtime/call_queue.h"
#include "support/text.h"

using namespace tilecast;
using namespace tilecast::c_api;

struct tilecast_profile {
  explicit tilecast_profile(Profile timed) : profile(std::move(timed)), summary(to_json(profile.summary())) {
    const auto record = nlohmann::json::parse(summary);
    for (const auto& [key, value] : record.items()) {
      if (value.is_number()) figures[key] = value.get<double>();
    }
  }

  Profile profile;
  std::string summary;
  std::map<std::string, double> figures;
};

struct tilecast_recording {
  Recording calls;
};

tilecast_status tilecast_profile_create(const tilecast_executable* executable, int64_t calls, int64_t in_flight,
                                        tilecast_profile** profile) {
  return tilecast_profile_create_entry(executable, nullptr, calls, in_flight, profile);
}

tilecast_status tilecast_profile_create_entry(const tilecast_executable* executable, const char* entry, int64_t calls,
                                              int64_t in_flight, tilecast_profile** profile) {
  return give(profile, "profile", [&] {
    return new tilecast_profile(
        Profile::of_entry(required(executable, "executable")->shared, entry_name(entry), calls, in_flight));
  });
}

tilecast_status tilecast_profile_begin(tilecast_runtime* runtime) {
  return guarded([&] {
    const std::scoped_lock lock(required(runtime, "runtime")->recording_mutex);
    if (runtime->recording) fail(ErrorKind::Input, "a profile has already begun: call tilecast_profile_end first");
    runtime->recording.emplace(&runtime->runtime);
  });
}

// After a failure the recording goes on, so that no call is lost.
tilecast_status tilecast_profile_end(tilecast_runtime* runtime, int64_t in_flight, tilecast_profile** profile) {
  return give(profile, "profile", [&] {
    const std::scoped_lock lock(required(runtime, "runtime")->recording_mutex);
    if (!runtime->recording) fail(ErrorKind::Input, "no profile has begun: call tilecast_profile_begin first");
    runtime->runtime.wait();
    auto* result = new tilecast_profile(Profile(runtime->recording->calls(), in_flight));
    runtime->recording.reset();
    return result;
  });
}

tilecast_status tilecast_recording_create(tilecast_recording** recording) {
  return give(recording, "recording", [] { return new tilecast_recording(); });
}

tilecast_status tilecast_recording_profile(const tilecast_recording* recording, int64_t in_flight,
                                           tilecast_profile** profile) {
  return give(profile, "profile", [&] {
    const Recording& calls = required(recording, "recording")->calls;
    CallQueue::wait_for_all();
    return new tilecast_profile(Profile(calls.calls(), in_flight));
  });
}

void tilecast_recording_free(tilecast_recording* recording) { delete recording; }

void tilecast_profile_free(tilecast_profile* profile) { delete profile; }

tilecast_status tilecast_profile_summary(const tilecast_profile* profile, const char** json) {
  return give(json, "json", [&] { return required(profile, "profile")->summary.c_str(); });
}

tilecast_status tilecast_profile_figure(const tilecast_profile* profile, const char* key, double* value) {
  return guarded([&] {
    const std::map<std::string, double>& figures = required(profile, "profile")->figures;
    const auto figure = figures.find(required(key, "key"));
    if (figure == figures.end()) {
      std::string keys;
      for (const auto& [name, other] : figures) keys += (keys.empty() ? "" : ", ") + name;
      fail(ErrorKind::Input, "the summary has no number '{}'. It has {}", printable(key), keys);
    }
    *required(value, "value") = figure->second;
  });
}

tilecast_status tilecast_profile_save_trace(const tilecast_profile* profile, const char* path) {
  return guarded([&] { required(profile, "profile")->profile.save_trace(required(path, "path")); });
}
