// Decides which sequences each call of a language model works on. It knows their lengths, and never their tokens.
//
// A *request* waits in the queue until a *place* in the batch is free, and enough blocks of the cache for all that it
// may come to hold. It keeps both until it ends. Requests are admitted in order, and prompts go before decoding, so a
// place is filled again at once. A *step* is one call: a chunk of a prompt, or one token of every running sequence.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "serving/block_pool.h"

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

  int64_t places() const { return decodes.back().sequences; }
  int64_t blocks_for(int64_t tokens) const { return (tokens + block_size - 1) / block_size; }
  // The smallest that holds them.
  EntryShape decode_for(int64_t sequences) const;
  // Refuses (ErrorKind::Input) a request that could never run.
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

  bool gives_token() const { return later == 0; }
};

struct Step {
  EntryShape entry;
  std::vector<Work> work;
};

class Scheduler {
 public:
  explicit Scheduler(Capacity capacity);

  // Requests are numbered from 0. One that wants no new token takes no step.
  RequestId add(int64_t prompt_tokens, int64_t new_tokens);
  // Nothing once every request has ended. Steps must run in the order in which they were given.
  std::optional<Step> next_step();
  // Before its last token, whether it runs or waits. For one that has ended, it does nothing.
  void end(RequestId request);

  int64_t free_blocks() const { return pool_.free_blocks(); }

 private:
  struct Sequence {
    RequestId request = 0;
    int64_t prompt_tokens = 0;
    int64_t most_cached = 0;  // the last new token is never cached
    int64_t cached = 0;
    int64_t place = 0;
    std::vector<int64_t> table;
  };

  void admit();
  void release(const Sequence& sequence);

  Capacity capacity_;
  BlockPool pool_;
  std::set<int64_t> free_places_;
  std::deque<Sequence> queue_;
  std::vector<Sequence> running_;  // in the order of admission
  RequestId next_request_ = 0;
};

}  // namespace tilecast::serving
