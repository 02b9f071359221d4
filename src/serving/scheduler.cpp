#include "serving/scheduler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"

namespace tilecast::serving {

EntryShape Capacity::decode_for(int64_t sequences) const {
  const auto found = std::ranges::lower_bound(decodes, sequences, {}, &EntryShape::sequences);
  if (found == decodes.end()) {
    fail(ErrorKind::Input, "{} sequences do not fit batch={}. Compile with a larger batch", sequences, places());
  }
  return *found;
}

std::optional<std::string> Capacity::find_misfit(int64_t prompt_tokens, int64_t new_tokens) const {
  if (prompt_tokens < 1) return "its prompt is empty";
  if (new_tokens < 1) return "it asks for no new token";
  if (new_tokens > max_len - prompt_tokens) return fmt::format("its prompt and new tokens exceed max_len={}", max_len);
  if (blocks_for(prompt_tokens + new_tokens - 1) > blocks) {
    return fmt::format("its prompt and new tokens exceed the whole cache, of {} tokens", blocks * block_size);
  }
  return std::nullopt;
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

const char* name_of(StepKind kind) { return std::array{"prefill", "decode", "copy"}[static_cast<size_t>(kind)]; }

StepKind kind_of(const Capacity& capacity, const Step& step) {
  if (step.entry.index == capacity.prefill.index) return StepKind::Prefill;
  return capacity.copy && step.entry.index == capacity.copy->index ? StepKind::Copy : StepKind::Decode;
}

Scheduler::Scheduler(Capacity capacity, const SchedulerRules& rules)
    : capacity_(std::move(capacity)), rules_(rules), pool_(capacity_.blocks) {
  for (int64_t place = 0; place < capacity_.places(); ++place) free_places_.insert(place);
}

RequestId Scheduler::add(int64_t prompt_tokens, int64_t new_tokens, std::vector<PrefixKey> keys) {
  capacity_.check_fits(prompt_tokens, new_tokens);
  const int64_t pieces = rules_.piece_tokens > 0 ? prompt_tokens / rules_.piece_tokens : 0;
  keys.resize(std::min(pieces, std::ssize(keys)));
  if (new_tokens > 0) queue_.push_back({next_request_, prompt_tokens, prompt_tokens + new_tokens - 1, std::move(keys)});
  return next_request_++;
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

std::optional<Step> Scheduler::start_step() {
  for (size_t nth = 0; capacity_.long_after > 0 && nth < running_.size(); ++nth) {
    Sequence& each = running_[nth];
    if (!has_grown_long(each) || !make_room(nth)) continue;
    each.prompt_tokens = std::exchange(each.cached, 0) + 1;
    each.has_begun = false;
  }
  if (rules_.mixes_steps && follows_chunk_) {
    if (std::optional<Step> step = decode_step()) return step;
  }
  int64_t in_prompt = std::ranges::count_if(running_, &Sequence::is_in_prompt);
  // No sooner than it can be prefilled, so that it finds the pieces of those before it.
  while (in_prompt < capacity_.prefill.sequences && admit_next()) ++in_prompt;
  if (in_prompt > 0) return prompt_step();
  return decode_step();
}

std::vector<RequestId> Scheduler::finish_step(const Step& step) {
  std::vector<RequestId> ended;
  auto sequence = running_.begin();
  for (const Work& work : step.work) {
    while (sequence != running_.end() && sequence->request < work.request) ++sequence;
    if (sequence == running_.end() || sequence->request != work.request || !work.gives_token()) continue;
    sequence->awaits_token = false;
    if (sequence->cached < sequence->most_cached) continue;
    release(*sequence);
    sequence = running_.erase(sequence);
    ended.push_back(work.request);
  }
  return ended;
}

std::optional<Step> Scheduler::next_step() {
  std::optional<Step> step = start_step();
  if (step) finish_step(*step);
  return step;
}

SchedulerCounts Scheduler::counts() const {
  SchedulerCounts counts = totals_;
  counts.running = std::ssize(running_);
  counts.waiting = std::ssize(queue_);
  counts.used_blocks = capacity_.blocks - pool_.free_blocks();
  return counts;
}

std::optional<Obstacle> Scheduler::obstacle() const {
  if (queue_.empty()) return std::nullopt;
  if (!has_place()) return Obstacle::Batch;
  return has_blocks_for(queue_.front(), find_prefix(queue_.front())) ? Obstacle::Prefill : Obstacle::Cache;
}

bool Scheduler::has_grown_long(const Sequence& sequence) const {
  return sequence.cached == capacity_.long_after && !sequence.is_in_prompt() && !sequence.awaits_token;
}

bool Scheduler::has_place() const { return !free_places_.empty() && (rules_.is_continuous || !has_batch_decoded_); }

bool Scheduler::admit_next() {
  if (running_.empty()) has_batch_decoded_ = false;
  if (queue_.empty() || !has_place()) return false;
  Prefix prefix = find_prefix(queue_.front());
  if (!has_blocks_for(queue_.front(), prefix)) return false;

  Sequence& admitted = running_.emplace_back(std::move(queue_.front()));
  queue_.pop_front();
  admitted.place = free_places_.extract(free_places_.begin()).value();
  admitted.table = std::move(prefix.whole_blocks);
  for (const int64_t block : admitted.table) pool_.share(block);
  admitted.cached = std::ssize(admitted.table) * capacity_.block_size;
  // The source may be among the blocks taken here, since the copies are the very next steps.
  admitted.copy_until = prefix.tokens;
  admitted.source_block = prefix.last_block;
  const int64_t blocks = capacity_.blocks_for(admitted.prompt_tokens);
  while (std::ssize(admitted.table) < blocks) admitted.table.push_back(pool_.take());
  if (rules_.piece_tokens > 0 && !admitted.was_preempted) {
    totals_.prefix_queried_tokens += admitted.prompt_tokens;
    totals_.prefix_hit_tokens += prefix.tokens;
  }
  return true;
}

// The last token is always computed, for its logits.
Scheduler::Prefix Scheduler::find_prefix(const Sequence& sequence) const {
  Prefix prefix;
  for (const PrefixKey key : sequence.keys) {
    const std::optional<int64_t> block = pool_.find(key);
    if (!block || prefix.tokens + rules_.piece_tokens >= sequence.prompt_tokens) break;
    prefix.tokens += rules_.piece_tokens;
    prefix.last_block = *block;
    if (prefix.tokens % capacity_.block_size == 0) prefix.whole_blocks.push_back(*block);
  }
  return prefix;
}

bool Scheduler::has_blocks_for(const Sequence& sequence, const Prefix& prefix) const {
  const auto is_in_use = [&](int64_t block) { return !pool_.is_free(block); };
  const auto will_grow = [&](const Sequence& each) {
    return capacity_.blocks_for(each.most_cached) > capacity_.blocks_for(std::max(each.prompt_tokens, each.cached));
  };
  int64_t needed = capacity_.blocks_for(sequence.prompt_tokens) - std::ranges::count_if(prefix.whole_blocks, is_in_use);
  if (rules_.keeps_headroom) needed += std::ranges::count_if(running_, will_grow) + (will_grow(sequence) ? 1 : 0);
  return needed <= pool_.free_blocks();
}

Step Scheduler::prompt_step() {
  Step step{capacity_.prefill};
  for (Sequence& each : running_) {
    if (!each.is_in_prompt() || std::ssize(step.work) == step.entry.sequences) continue;
    step.continues_prompt = std::exchange(each.has_begun, true);
    if (each.cached < each.copy_until) {
      ensure(capacity_.copy.has_value(), "a part of a block is shared, but the model cannot copy one");
      step.entry = capacity_.copy.value_or(step.entry);
    }
    step.work.push_back(advance(each, std::min(step.entry.tokens, each.prompt_tokens - each.cached)));
  }
  follows_chunk_ = kind_of(capacity_, step) == StepKind::Prefill;
  return step;
}

std::optional<Step> Scheduler::decode_step() {
  const int64_t dealt = rules_.fills_decodes ? capacity_.places() : std::ssize(running_);
  const int64_t most = (dealt + rules_.stages - 1) / rules_.stages;
  Step step;
  step.work.reserve(running_.size());
  for (size_t nth = 0; nth < running_.size() && std::ssize(step.work) < most; ++nth) {
    if (running_[nth].is_in_prompt() || running_[nth].awaits_token || has_grown_long(running_[nth])) continue;
    if (!make_room(nth)) break;
    step.work.push_back(advance(running_[nth], 1));
  }
  if (step.work.empty()) return std::nullopt;
  step.entry = capacity_.decode_for(std::ssize(step.work));
  follows_chunk_ = false;
  has_batch_decoded_ = true;
  return step;
}

// For one more token of the nth running sequence. It fails if that sequence is preempted itself, or if the one to be
// preempted is in an unfinished step.
bool Scheduler::make_room(size_t nth) {
  if (running_[nth].cached < std::ssize(running_[nth].table) * capacity_.block_size) return true;
  while (pool_.free_blocks() == 0) {
    Sequence& last = running_.back();
    if (last.awaits_token) return false;
    release(last);
    queue_.push_front({.request = last.request,
                       .prompt_tokens = std::max(last.prompt_tokens, last.cached + 1),
                       .most_cached = last.most_cached,
                       .keys = std::move(last.keys),
                       .was_preempted = true});
    running_.pop_back();
    ++totals_.preemptions;
    if (nth == running_.size()) return false;
  }
  running_[nth].table.push_back(pool_.take());
  return true;
}

Work Scheduler::advance(Sequence& sequence, int64_t tokens) {
  const int64_t cached = std::exchange(sequence.cached, sequence.cached + tokens);
  if (const int64_t size = rules_.piece_tokens; cached < std::ssize(sequence.keys) * size) {
    for (int64_t piece = cached / size; piece < std::min(sequence.cached / size, std::ssize(sequence.keys)); ++piece) {
      pool_.remember(sequence.table[piece * size / capacity_.block_size], sequence.keys[piece]);
    }
  }
  sequence.awaits_token = !sequence.is_in_prompt();
  return {.request = sequence.request,
          .place = sequence.place,
          .cached = cached,
          .tokens = tokens,
          .table = rules_.gives_tables ? sequence.table : std::vector<int64_t>(),
          .later = std::max<int64_t>(sequence.prompt_tokens - sequence.cached, 0),
          .source_block = sequence.source_block};
}

void Scheduler::release(const Sequence& sequence) {
  pool_.give_back(sequence.table);
  free_places_.insert(sequence.place);
}

}  // namespace tilecast::serving
