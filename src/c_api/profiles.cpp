// Timing calls, and reading the result.
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "profiler/json.h"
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

tilecast_status tilecast_profile_create(const tilecast_executable* executable, int64_t calls, int64_t in_flight,
                                        tilecast_profile** profile) {
  return give(profile, "profile", [&] {
    return new tilecast_profile(Profile(required(executable, "executable")->shared, calls, in_flight));
  });
}

tilecast_status tilecast_profile_begin(tilecast_runtime* runtime) {
  const auto begin = [runtime] {
    if (runtime->recording) fail(ErrorKind::Input, "a profile has already begun: call tilecast_profile_end first");
    runtime->recording.emplace();
  };
  return guarded([&] { required(runtime, "runtime")->worker.add(begin).wait(); });
}

tilecast_status tilecast_profile_end(tilecast_runtime* runtime, int64_t in_flight, tilecast_profile** profile) {
  std::unique_ptr<tilecast_profile> result;
  // After a failure the recording goes on, so that no call is lost.
  const auto end = [&] {
    if (!runtime->recording) fail(ErrorKind::Input, "no profile has begun: call tilecast_profile_begin first");
    if (runtime->recording->empty()) fail(ErrorKind::Input, "this profile holds no call: run or submit one first");
    result = std::make_unique<tilecast_profile>(Profile(runtime->executable, *runtime->recording, in_flight));
    runtime->recording.reset();
  };
  return give(profile, "profile", [&] {
    required(runtime, "runtime")->worker.add(end).wait();
    return result.release();
  });
}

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
