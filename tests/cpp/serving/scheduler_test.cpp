#include "serving/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "error_text.h"

namespace tilecast::serving {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Chunks of 4, and decode for 1 or 2.
Capacity small(int64_t blocks = 8) {
  return {.prefill = {1, 1, 4}, .decodes = {{2, 1, 1}, {0, 2, 1}}, .max_len = 16, .block_size = 4, .blocks = blocks};
}

// As "entry: request@place cached+tokens", with a star where a token comes.
std::vector<std::string> remaining_steps(Scheduler& scheduler) {
  std::vector<std::string> texts;
  while (const std::optional<Step> step = scheduler.next_step()) {
    std::string& text = texts.emplace_back(fmt::format("{}:", step->entry.index));
    for (const Work& work : step->work) {
      text += fmt::format(" {}@{} {}+{}{}", work.request, work.place, work.cached, work.tokens,
                          work.gives_token() ? "*" : "");
    }
  }
  return texts;
}

TEST(Scheduler, GivesAFinishedSequencesPlaceToTheNextPrompt) {
  Scheduler scheduler(small());
  scheduler.add(6, 2);
  scheduler.add(1, 4);
  scheduler.add(9, 0);
  scheduler.add(3, 2);
  EXPECT_THAT(remaining_steps(scheduler),
              ElementsAre("1: 0@0 0+4", "1: 0@0 4+2*", "1: 1@1 0+1*", "0: 0@0 6+1* 1@1 1+1*", "1: 3@0 0+3*",
                          "0: 1@1 2+1* 3@0 3+1*", "2: 1@1 3+1*"));
}

TEST(Scheduler, KeepsARequestAndThoseBehindItWaitingForBlocks) {
  Scheduler scheduler(small(2));
  scheduler.add(2, 2);
  scheduler.add(5, 1);
  scheduler.add(1, 1);
  EXPECT_THAT(remaining_steps(scheduler),
              ElementsAre("1: 0@0 0+2*", "2: 0@0 2+1*", "1: 1@0 0+4", "1: 1@0 4+1*", "1: 2@0 0+1*"));
}

TEST(Scheduler, PrefillsASequenceAgainWhenItGrowsLong) {
  Capacity capacity = small();
  capacity.long_after = 4;
  Scheduler scheduler(capacity);
  scheduler.add(3, 4);
  scheduler.add(5, 1);
  EXPECT_THAT(remaining_steps(scheduler), ElementsAre("1: 0@0 0+3*", "1: 1@1 0+4", "1: 1@1 4+1*", "2: 0@0 3+1*",
                                                      "1: 0@0 0+4", "1: 0@0 4+1*", "2: 0@0 5+1*"));
}

TEST(Scheduler, RefusesWhatCouldNeverRun) {
  Scheduler scheduler(small(2));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { scheduler.add(10, 7); }), HasSubstr("compile with max_len=17"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { scheduler.add(1, INT64_MAX); }), HasSubstr("max_len=16"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { scheduler.add(8, 2); }), HasSubstr("need 3 blocks"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { scheduler.add(0, 1); }), HasSubstr("empty"));
  EXPECT_FALSE(scheduler.next_step());
}

// Follows the steps from outside, and checks that no two live requests share anything.
class Ledger {
 public:
  explicit Ledger(Capacity capacity) : capacity_(std::move(capacity)) {}

  void add(RequestId id, int64_t prompt_tokens, int64_t new_tokens) { live_[id] = {prompt_tokens, new_tokens}; }
  void end(RequestId id) { live_.erase(id); }
  bool is_empty() const { return live_.empty(); }

  void check(const Step& step) {
    ASSERT_FALSE(step.work.empty());
    ASSERT_LE(std::ssize(step.work), step.entry.sequences);
    const bool is_prefill = step.entry.index == capacity_.prefill.index;
    if (!is_prefill) check_decode(step);
    for (const Work& work : step.work) {
      ASSERT_TRUE(live_.contains(work.request));
      Request& request = live_.at(work.request);
      if (!request.first) start(request, work);
      EXPECT_EQ(work.place, request.first.value_or(work).place);
      EXPECT_EQ(work.table, request.first.value_or(work).table);
      EXPECT_EQ(work.cached, request.cached);
      EXPECT_EQ(work.tokens, is_prefill ? std::min(step.entry.tokens, request.prompt_tokens - work.cached) : 1);
      EXPECT_EQ(is_prefill, work.cached < request.prompt_tokens);
      request.cached += work.tokens;
      EXPECT_LE(request.cached, std::ssize(work.table) * capacity_.block_size);
      EXPECT_EQ(work.gives_token(), request.cached >= request.prompt_tokens);
      request.tokens_left -= work.gives_token() ? 1 : 0;
    }
    std::erase_if(live_, [](const auto& each) { return each.second.tokens_left == 0; });
  }

 private:
  struct Request {
    int64_t prompt_tokens = 0;
    int64_t tokens_left = 0;
    int64_t cached = 0;
    std::optional<Work> first;
  };

  void start(Request& request, const Work& work) {
    std::set<int64_t> blocks(work.table.begin(), work.table.end());
    EXPECT_EQ(blocks.size(), work.table.size());
    EXPECT_TRUE(*blocks.begin() >= 0 && *blocks.rbegin() < capacity_.blocks);
    EXPECT_TRUE(work.place >= 0 && work.place < capacity_.places());
    for (const auto& [id, other] : live_) {
      EXPECT_TRUE(other.first || id >= work.request) << "request " << id << " was overtaken";
      if (!other.first) continue;
      EXPECT_NE(other.first->place, work.place);
      for (const int64_t block : other.first->table) EXPECT_FALSE(blocks.contains(block));
    }
    request.first = work;
  }

  // It takes all that have started, in the smallest entry that holds them, and only if no other could start.
  void check_decode(const Step& step) const {
    const int64_t running = std::ranges::count_if(live_, [](const auto& each) { return each.second.cached > 0; });
    EXPECT_EQ(std::ssize(step.work), running);
    for (const EntryShape& other : capacity_.decodes) {
      EXPECT_TRUE(other.sequences < running || other.sequences >= step.entry.sequences);
    }
    const auto next = std::ranges::find_if(live_, [](const auto& each) { return each.second.cached == 0; });
    if (next == live_.end() || running == capacity_.places()) return;
    int64_t free_blocks = capacity_.blocks;
    for (const Work& work : step.work) free_blocks -= std::ssize(work.table);
    EXPECT_GT(next->second.prompt_tokens + next->second.tokens_left - 1, free_blocks * capacity_.block_size);
  }

  Capacity capacity_;
  std::map<RequestId, Request> live_;
};

TEST(Scheduler, KeepsItsPromisesUnderSeededTraffic) {
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto from_one_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
    const int64_t batch = from_one_to(6);
    Capacity capacity{.prefill = {0, from_one_to(batch), from_one_to(9)},
                      .max_len = 1 + from_one_to(40),
                      .block_size = from_one_to(9)};
    for (int32_t size = 1; size <= batch; ++size) {
      if (size == batch || from_one_to(2) == 1) capacity.decodes.push_back({size, size, 1});
    }
    capacity.blocks = capacity.blocks_for(capacity.max_len) * from_one_to(batch);

    Scheduler scheduler(capacity);
    Ledger ledger(capacity);
    for (RequestId added = 0; (added < 25 || !ledger.is_empty()) && !HasFailure();) {
      if (const int64_t event = from_one_to(8); event <= 2 && added < 25) {
        const int64_t prompt_tokens = from_one_to(capacity.max_len - 1);
        const int64_t new_tokens = from_one_to(capacity.max_len - prompt_tokens);
        EXPECT_EQ(scheduler.add(prompt_tokens, new_tokens), added);
        ledger.add(added++, prompt_tokens, new_tokens);
      } else if (event == 3) {
        const RequestId id = from_one_to(80) - 1;
        scheduler.end(id);
        ledger.end(id);
      } else if (const std::optional<Step> step = scheduler.next_step()) {
        ledger.check(*step);
      } else {
        EXPECT_TRUE(ledger.is_empty());
      }
    }
    EXPECT_FALSE(scheduler.next_step());
    EXPECT_EQ(scheduler.free_blocks(), capacity.blocks);
  }
}

}  // namespace
}  // namespace tilecast::serving
