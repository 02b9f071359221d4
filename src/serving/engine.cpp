#include "serving/engine.h"

#include <cmath>
#include <utility>

#include "serving/prefix_keys.h"
#include "support/error.h"

namespace tilecast::serving {

Engine::Engine(std::shared_ptr<StepTimer> timer, bool has_values, bool prefix_cache)
    : timer_(std::move(timer)),
      times_(*timer_, {}),
      service_(times_, {timer_->model().replicas, prefix_cache, has_values}),
      continuations_(timer_->model()) {
  for (int64_t replica = 0; has_values && replica < timer_->model().replicas; ++replica) {
    runtimes_.push_back(std::make_unique<Runtime>(timer_->executable()));
  }
}

RequestId Engine::add(Prompt prompt, const GenerateOptions& options, double arrival_s) {
  if (!std::isfinite(arrival_s)) fail(ErrorKind::Input, "a request cannot arrive at {} s", arrival_s);
  if (!runtimes_.empty()) check_prompt(timer_->model(), prompt, options);
  const RequestId request = next_request_;
  service_.add(request, arrival_s, std::ssize(prompt.tokens), prompt.max_new_tokens,
               keys_of_tokens(prompt.tokens, service_.piece_tokens()));
  open_[request] = {prompt.max_new_tokens, {request}};
  if (!runtimes_.empty()) continuations_.add(request, std::move(prompt), options, 0);
  return next_request_++;
}

void Engine::cancel(RequestId request) {
  service_.end(request);
  continuations_.erase(request);
  open_.erase(request);
}

std::vector<ServedToken> Engine::advance(const Runtime::Poll& poll) {
  const ServiceEvent event = service_.advance();
  if (event.kind == ServiceEvent::Kind::StepStarted && !runtimes_.empty()) {
    const RunCall run = run_on(*runtimes_[event.replica], *timer_->executable(), poll);
    for (const NewToken& made : continuations_.run(event.step->step, run)) {
      ServedToken& next = open_.at(static_cast<RequestId>(made.prompt)).next;
      next.token = made.token;
      if (made.is_end_token) next.finish = Finish::Stop;
    }
  }
  if (event.kind != ServiceEvent::Kind::StepEnded) return {};

  std::vector<ServedToken> tokens;
  for (const Work& work : event.step->step.work) {
    const auto open = open_.find(work.request);
    if (!work.gives_token() || open == open_.end()) continue;
    ServedToken& token = tokens.emplace_back(open->second.next);
    token.time_s = event.step->end_s;
    if (--open->second.tokens_left == 0 && token.finish == Finish::NotYet) token.finish = Finish::Length;
    if (token.finish != Finish::NotYet) cancel(work.request);
  }
  return tokens;
}

}  // namespace tilecast::serving
