#include "serving/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>

#include "error_text.h"
#include "serving/prefix_keys.h"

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

TEST(Scheduler, PreemptsTheLastAdmittedAndComputesItAgain) {
  Scheduler scheduler(small(2), {.keeps_headroom = false});
  scheduler.add(4, 3);
  scheduler.add(2, 3);
  EXPECT_THAT(remaining_steps(scheduler),
              ElementsAre("1: 0@0 0+4*", "1: 1@1 0+2*", "2: 0@0 4+1*", "2: 0@0 5+1*", "1: 1@0 0+3*", "2: 1@0 3+1*"));
  EXPECT_EQ(scheduler.counts().preemptions, 1);
}

TEST(Scheduler, LetsChunksAndDecodesTakeTurns) {
  Scheduler scheduler(small(), {.mixes_steps = true});
  scheduler.add(1, 4);
  scheduler.add(6, 1);
  EXPECT_THAT(remaining_steps(scheduler),
              ElementsAre("1: 0@0 0+1*", "2: 0@0 1+1*", "1: 1@1 0+4", "2: 0@0 2+1*", "1: 1@1 4+2*", "2: 0@0 3+1*"));
}

TEST(Scheduler, AdmitsNoneToAStaticBatchThatDecodes) {
  Scheduler scheduler(small(), {.is_continuous = false});
  for (const int64_t new_tokens : {2, 3, 1}) scheduler.add(1, new_tokens);
  EXPECT_THAT(remaining_steps(scheduler),
              ElementsAre("1: 0@0 0+1*", "1: 1@1 0+1*", "0: 0@0 1+1* 1@1 1+1*", "2: 1@1 2+1*", "1: 2@0 0+1*"));
}

TEST(Scheduler, SharesWholeBlocksOfAPrefixAndCopiesTheRest) {
  Capacity capacity{.prefill = {1, 1, 2}, .decodes = {{0, 2, 1}}, .max_len = 16, .block_size = 4, .blocks = 8};
  capacity.copy = {2, 1, 2};
  Scheduler scheduler(capacity, {.piece_tokens = 2});
  scheduler.add(6, 1, {7, 8, 9});
  scheduler.add(7, 1, {7, 8, 9});
  scheduler.add(4, 1, {7, 8});
  EXPECT_THAT(remaining_steps(scheduler), ElementsAre("1: 0@0 0+2", "1: 0@0 2+2", "1: 0@0 4+2*", "2: 1@0 4+2",
                                                      "1: 1@0 6+1*", "2: 2@0 0+2", "1: 2@0 2+2*"));
  EXPECT_EQ(scheduler.counts().prefix_hit_tokens, 8);
}

// Runs the steps on a cache whose every row holds the tokens up to its own, and checks what each sequence finds there.
class Ledger {
 public:
  explicit Ledger(Capacity capacity) : capacity_(std::move(capacity)) {}

  void add(RequestId id, const std::vector<Token>& prompt, int64_t new_tokens) { live_[id] = {prompt, new_tokens}; }
  void end(RequestId id) { live_.erase(id); }
  bool is_empty() const { return live_.empty(); }

  void start(const Step& step) {
    ASSERT_FALSE(step.work.empty());
    ASSERT_LE(std::ssize(step.work), step.entry.sequences);
    const StepKind kind = kind_of(capacity_, step);
    if (kind == StepKind::Decode) {
      EXPECT_EQ(step.entry.index, capacity_.decode_for(std::ssize(step.work)).index);
    }
    std::set<int64_t> places;
    for (const Work& work : step.work) {
      ASSERT_TRUE(live_.contains(work.request));
      Request& request = live_.at(work.request);
      EXPECT_TRUE(work.place < capacity_.places() && places.insert(work.place).second);
      ASSERT_EQ(work.cached + work.tokens + work.later, std::ssize(request.tokens)) << "it needs a token not yet made";
      for (int64_t at = 0; at < work.cached + work.tokens; ++at) {
        const std::vector<Token> expected(request.tokens.begin(), request.tokens.begin() + at + 1);
        const int64_t block = work.table.at(at / capacity_.block_size), row = at % capacity_.block_size;
        ASSERT_LT(block, capacity_.blocks);
        if (at >= work.cached)
          rows_[{block, row}] = kind == StepKind::Copy ? rows_[{work.source_block, row}] : expected;
        ASSERT_EQ((rows_[{block, row}]), expected);
      }
      if (std::exchange(request.has_started, true)) continue;
      for (const auto& [id, other] : live_)
        EXPECT_TRUE(other.has_started || id > work.request) << id << " is overtaken";
    }
  }

  std::vector<RequestId> finish(const Step& step) {
    std::vector<RequestId> ended;
    for (const Work& work : step.work) {
      if (!work.gives_token() || !live_.contains(work.request)) continue;
      Request& request = live_.at(work.request);
      request.tokens.push_back(static_cast<Token>(work.request));
      if (--request.tokens_left == 0) live_.erase(ended.emplace_back(work.request));
    }
    return ended;
  }

 private:
  struct Request {
    std::vector<Token> tokens;
    int64_t tokens_left = 0;
    bool has_started = false;
  };

  Capacity capacity_;
  std::map<RequestId, Request> live_;
  std::map<std::pair<int64_t, int64_t>, std::vector<Token>> rows_;
};

struct Dice {
  int64_t from_one_to(int64_t most) { return static_cast<int64_t>(random() % most) + 1; }
  bool toss() { return from_one_to(2) == 1; }

  std::mt19937_64 random;
};

std::pair<Capacity, SchedulerRules> drawn_service(Dice& dice) {
  const int64_t batch = dice.from_one_to(6), chunk = dice.from_one_to(5);
  Capacity capacity{.prefill = {0, 1, chunk}, .max_len = 1 + dice.from_one_to(30), .block_size = dice.from_one_to(9)};
  SchedulerRules rules{dice.from_one_to(3), dice.toss(), dice.toss(), dice.from_one_to(4) > 1, dice.toss()};
  if (const int64_t kind = dice.from_one_to(4); kind == 1) {
    capacity.block_size = chunk * dice.from_one_to(4);
    capacity.copy = {9, 1, chunk};
    rules.piece_tokens = chunk;
  } else if (kind == 2) {
    rules.piece_tokens = capacity.block_size;
  } else if (kind == 3) {
    capacity.long_after = dice.from_one_to(capacity.max_len);
  } else {
    capacity.prefill.sequences = dice.from_one_to(batch);
  }
  for (int32_t size = 1; size <= batch; ++size) {
    if (size == batch || dice.toss()) capacity.decodes.push_back({size, size, 1});
  }
  capacity.blocks =
      capacity.blocks_for(capacity.max_len) + dice.from_one_to(2 * capacity.blocks_for(capacity.max_len)) - 1;
  return {capacity, rules};
}

TEST(Scheduler, GivesEverySequenceItsOwnCacheUnderSeededTraffic) {
  int64_t preemptions = 0, hit_tokens = 0;
  for (uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice{std::mt19937_64(seed)};
    const auto [capacity, rules] = drawn_service(dice);
    Scheduler scheduler(capacity, rules);
    Ledger ledger(capacity);
    std::deque<Step> in_flight;
    for (RequestId added = 0; (added < 20 || !ledger.is_empty()) && !HasFailure();) {
      if (const int64_t event = dice.from_one_to(10); event <= 2 && added < 20) {
        std::vector<Token> prompt(dice.from_one_to(capacity.max_len - 1), -1);
        prompt[dice.from_one_to(std::ssize(prompt)) - 1] = -2;
        const int64_t new_tokens = dice.from_one_to(capacity.max_len - std::ssize(prompt));
        EXPECT_EQ(scheduler.add(std::ssize(prompt), new_tokens, keys_of_tokens(prompt, rules.piece_tokens)), added);
        ledger.add(added++, prompt, new_tokens);
      } else if (event == 3) {
        const RequestId id = dice.from_one_to(300) - 1;
        scheduler.end(id);
        ledger.end(id);
      } else if (std::ssize(in_flight) == rules.stages || (!in_flight.empty() && event <= 6)) {
        EXPECT_EQ(scheduler.finish_step(in_flight.front()), ledger.finish(in_flight.front()));
        in_flight.pop_front();
      } else if (std::optional<Step> step = scheduler.start_step()) {
        ledger.start(in_flight.emplace_back(std::move(*step)));
      } else {
        EXPECT_TRUE(ledger.is_empty() || !in_flight.empty()) << "it stopped with work to do";
      }
    }
    EXPECT_FALSE(scheduler.next_step());
    EXPECT_EQ(scheduler.free_blocks(), capacity.blocks);
    preemptions += scheduler.counts().preemptions;
    hit_tokens += scheduler.counts().prefix_hit_tokens;
  }
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(hit_tokens, 1000);
}

}  // namespace
}  // namespace tilecast::serving
