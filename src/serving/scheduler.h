// Decides which sequences each call of a language model works on. It knows their lengths, and never their tokens.
//
// A *request* waits in the queue until a *place* in the batch is free, and enough blocks of the cache for its prompt.
// It takes more blocks as it grows. If there are none, the request admitted last is *preempted*: it returns to the
// head of the queue, and all its tokens so far are prefilled again. Requests are admitted in order, and prompts go
// before decoding, or take turns with it. A *step* is one call: a chunk of a prompt, one token of the running
// sequences, or the copy of a cached piece of a prompt.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "serving/block_pool.h"
#include "support/error.h"

namespace tilecast::serving {

using RequestId = int64_t;

// An entry of the executable, which takes so many new tokens of each of so many sequences.
struct EntryShape {
  int32_t index = 0;
  int64_t sequences = 1;
  int64_t tokens = 1;
};

struct Capacity {
  EntryShape prefill;
  std::vector<EntryShape> decodes;  // smallest first
  int64_t max_len = 0;
  int64_t block_size = 1;
  int64_t blocks = 0;
  // Unless it is 0, the model computes all tokens of a longer sequence in another way. One that grows past it is
  // prefilled again.
  int64_t long_after = 0;
  std::optional<EntryShape> copy;  // copies a chunk's rows of the cache from one block to another

  int64_t places() const { return decodes.back().sequences; }
  int64_t blocks_for(int64_t tokens) const { return (tokens + block_size - 1) / block_size; }
  // The smallest that holds them.
  EntryShape decode_for(int64_t sequences) const;
  // Why a request could never run, in words that do not depend on its lengths.
  std::optional<std::string> find_misfit(int64_t prompt_tokens, int64_t new_tokens) const;
  // Refuses (ErrorKind::Input) such a request.
  void check_fits(int64_t prompt_tokens, int64_t new_tokens) const;
};

// One sequence's part of a step.
struct Work {
  RequestId request = 0;
  int64_t place = 0;
  int64_t cached = 0;  // tokens before the step's
  int64_t tokens = 0;
  std::vector<int64_t> table;  // its blocks, in order
  int64_t later = 0;           // tokens of its prompt after the step's
  int64_t source_block = 0;    // of a copy

  bool gives_token() const { return later == 0; }
};

enum class StepKind : uint8_t { Prefill, Decode, Copy };
const char* name_of(StepKind kind);

struct Step {
  EntryShape entry;
  std::vector<Work> work;
  bool continues_prompt = false;  // the step before it worked on the same prompt
};

StepKind kind_of(const Capacity& capacity, const Step& step);

struct SchedulerRules {
  // The running sequences are dealt into so many decode steps, which a pipeline holds at once.
  int64_t stages = 1;
  // Whether each of those is filled to its share of the places. If not, they are made equal.
  bool fills_decodes = false;
  // Whether a decode step follows each chunk, so that a long prompt holds up nobody's next token for long.
  bool mixes_steps = false;
  // Whether a request may join sequences that have begun to decode.
  bool is_continuous = true;
  // Whether admission leaves a free block for each sequence that will need one, which makes preemption rarer.
  bool keeps_headroom = true;
  // The tokens in a piece of the prefix cache, or 0 for none. Less than a block needs the entry that copies.
  int64_t piece_tokens = 0;
  // Timing needs none.
  bool gives_tables = true;
};

struct SchedulerCounts {
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t used_blocks = 0;
  int64_t preemptions = 0;
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
};

// What keeps the head of the queue waiting: no place, no blocks, or another prompt's prefill.
enum class Obstacle : uint8_t { Batch, Cache, Prefill };

class Scheduler {
 public:
  explicit Scheduler(Capacity capacity, const SchedulerRules& rules = {});

  // Requests are numbered from 0. One that wants no new token takes no step. `keys` are of its first pieces.
  RequestId add(int64_t prompt_tokens, int64_t new_tokens, std::vector<PrefixKey> keys = {});
  // Before its last token, whether it runs or waits. For one that has ended, it does nothing.
  void end(RequestId request);

  // Nothing if all that could run waits for a token of an unfinished step. Steps must run in the order of their starts.
  std::optional<Step> start_step();
  // Returns the requests to which it gave their last tokens.
  std::vector<RequestId> finish_step(const Step& step);
  // Both at once. Nothing once every request has ended.
  std::optional<Step> next_step();

  int64_t free_blocks() const { return pool_.free_blocks(); }
  SchedulerCounts counts() const;
  std::optional<Obstacle> obstacle() const;

 private:
  struct Sequence {
    RequestId request = 0;
    int64_t prompt_tokens = 0;  // with the new tokens that must be prefilled again
    int64_t most_cached = 0;    // the last new token is never cached
    std::vector<PrefixKey> keys;
    int64_t cached = 0;
    int64_t copy_until = 0;  // tokens up to here come from the source block
    int64_t source_block = 0;
    int64_t place = 0;
    std::vector<int64_t> table;
    bool has_begun = false;  // since its admission
    bool awaits_token = false;
    bool was_preempted = false;

    bool is_in_prompt() const { return cached < prompt_tokens; }
  };
  struct Prefix {
    int64_t tokens = 0;
    std::vector<int64_t> whole_blocks;
    int64_t last_block = 0;
  };

  bool has_grown_long(const Sequence& sequence) const;
  bool has_place() const;
  bool admit_next();
  Prefix find_prefix(const Sequence& sequence) const;
  bool has_blocks_for(const Sequence& sequence, const Prefix& prefix) const;
  Step prompt_step();
  std::optional<Step> decode_step();
  bool make_room(size_t nth);
  Work advance(Sequence& sequence, int64_t tokens);
  void release(const Sequence& sequence);

  Capacity capacity_;
  SchedulerRules rules_;
  BlockPool pool_;
  std::set<int64_t> free_places_;
  // Both are in the order of the requests' numbers, and those that run have the lower ones.
  std::deque<Sequence> queue_;
  std::vector<Sequence> running_;
  RequestId next_request_ = 0;
  SchedulerCounts totals_;
  bool follows_chunk_ = false;
  bool has_batch_decoded_ = false;
};

}  // namespace tilecast::serving
