// A service that takes requests as they come, and gives their tokens with simulated times. One thread at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "serving/continuations.h"
#include "serving/service.h"

namespace tilecast::serving {

enum class Finish : uint8_t { NotYet, Stop, Length };

struct ServedToken {
  static constexpr Token kNoValue = -1;

  RequestId request = 0;
  Token token = kNoValue;
  double time_s = 0;
  Finish finish = Finish::NotYet;
};

class Engine {
 public:
  // With values, each replica has a runtime of its own.
  Engine(std::shared_ptr<StepTimer> timer, bool has_values, bool prefix_cache);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Refuses (ErrorKind::Input) a request that could never run.
  RequestId add(Prompt prompt, const GenerateOptions& options, double arrival_s);
  void cancel(RequestId request);
  // Runs the service's next event. After an exception, cancel every request.
  std::vector<ServedToken> advance(const Runtime::Poll& poll = {});

  const Service& service() const { return service_; }
  int64_t blocks() const { return timer_->model().capacity.blocks * timer_->model().replicas; }

 private:
  struct Open {
    int64_t tokens_left = 0;
    ServedToken next;  // made when its step starts, and given when that ends
  };

  std::shared_ptr<StepTimer> timer_;
  StepTimes times_;
  Service service_;
  std::vector<std::unique_ptr<Runtime>> runtimes_;
  Continuations continuations_;
  std::map<RequestId, Open> open_;
  RequestId next_request_ = 0;
};

}  // namespace tilecast::serving
