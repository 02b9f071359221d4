#include "serving/scheduler.h"

#include <algorithm>
#include <utility>

namespace tilecast::serving {

EntryShape Capacity::decode_for(int64_t sequences) const {
  const auto found = std::ranges::lower_bound(decodes, sequences, {}, &EntryShape::sequences);
  if (found == decodes.end()) {
    fail(ErrorKind::Input, "{} sequences do not fit batch={}. Compile with a larger batch", sequences, places());
  }
  return *found;
}

void Capacity::check_fits(int64_t prompt_tokens, int64_t new_tokens) const {
  if (prompt_tokens < 1) fail(ErrorKind::Input, "a prompt is empty; it needs at least one token");
  if (new_tokens < 0) fail(ErrorKind::Input, "a request cannot ask for {} new tokens", new_tokens);
  const uint64_t total = static_cast<uint64_t>(prompt_tokens) + static_cast<uint64_t>(new_tokens);
  if (std::cmp_greater(total, max_len)) {
    fail(ErrorKind::Input,
         "a prompt of {0} tokens and {1} new ones do not fit max_len={2}. Ask for fewer, or compile with max_len={3} "
         "(--max-len {3})",
         prompt_tokens, new_tokens, max_len, total);
  }
  if (const int64_t needed = blocks_for(prompt_tokens + new_tokens - 1); needed > blocks) {
    fail(ErrorKind::Input, "a prompt of {} tokens and {} new ones need {} blocks, but the cache has {}. Ask for fewer",
         prompt_tokens, new_tokens, needed, blocks);
  }
}

Scheduler::Scheduler(Capacity capacity) : capacity_(std::move(capacity)), pool_(capacity_.blocks) {
  for (int64_t place = 0; place < capacity_.places(); ++place) free_places_.insert(place);
}

RequestId Scheduler::add(int64_t prompt_tokens, int64_t new_tokens) {
  capacity_.check_fits(prompt_tokens, new_tokens);
  if (new_tokens > 0) queue_.push_back({next_request_, prompt_tokens, prompt_tokens + new_tokens - 1});
  return next_request_++;
}

std::optional<Step> Scheduler::next_step() {
  admit();
  if (running_.empty()) return std::nullopt;
  const auto is_in_prompt = [](const Sequence& each) { return each.cached < each.prompt_tokens; };
  for (Sequence& each : running_) {
    if (is_in_prompt(each) || each.cached != capacity_.long_after) continue;
    each.prompt_tokens = std::exchange(each.cached, 0) + 1;
  }
  const bool is_prefill = std::ranges::any_of(running_, is_in_prompt);
  Step step{is_prefill ? capacity_.prefill : capacity_.decode_for(std::ssize(running_))};
  for (Sequence& each : running_) {
    if (is_in_prompt(each) != is_prefill || std::ssize(step.work) == step.entry.sequences) continue;
    const int64_t tokens = is_prefill ? std::min(step.entry.tokens, each.prompt_tokens - each.cached) : 1;
    const int64_t cached = std::exchange(each.cached, each.cached + tokens);
    const int64_t later = std::max<int64_t>(each.prompt_tokens - each.cached, 0);
    step.work.push_back({each.request, each.place, cached, tokens, each.table, later});
    if (each.cached == each.most_cached) release(each);
  }
  std::erase_if(running_, [](const Sequence& each) { return each.cached == each.most_cached; });
  return step;
}

void Scheduler::end(RequestId request) {
  if (const auto running = std::ranges::find(running_, request, &Sequence::request); running != running_.end()) {
    release(*running);
    running_.erase(running);
    return;
  }
  const auto waiting = std::ranges::lower_bound(queue_, request, {}, &Sequence::request);
  if (waiting != queue_.end() && waiting->request == request) queue_.erase(waiting);
}

void Scheduler::admit() {
  for (; !queue_.empty() && !free_places_.empty(); queue_.pop_front()) {
    const int64_t blocks = capacity_.blocks_for(queue_.front().most_cached);
    if (blocks > pool_.free_blocks()) return;
    Sequence& admitted = running_.emplace_back(std::move(queue_.front()));
    admitted.place = free_places_.extract(free_places_.begin()).value();
    admitted.table = pool_.take(blocks);
  }
}

void Scheduler::release(const Sequence& sequence) {
  pool_.give_back(sequence.table);
  free_places_.insert(sequence.place);
}

}  // namespace tilecast::serving
