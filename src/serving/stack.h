// A *stack* is the software that serves a language model on a chip: how it runs the model, how it schedules requests,
// and what time it spends on the host. Its *worker* prepares each call and samples from the logits, and its *scheduler*
// chooses each step. Members are named as a stack file's keys, which docs/stacks.md explains.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "executable/executable.h"
#include "executable/mesh.h"
#include "target/target.h"

namespace tilecast::serving {

struct Stack {
  struct Model {
    int64_t chunk = 0;
    int64_t longest_block = 0;  // a max_len up to this is one block
    int64_t block_size = 0;     // for a longer one
    bool halves_batches = false;
    bool attends_by_blocks = false;
    bool pipelines = false;
    bool spreads_experts = false;
  };
  // These times are in the commands.
  struct Worker {
    double step_us = 0;
    double prefill_us = 0;  // more, for a call that prefills
  };
  // These are added only in serving.
  struct Scheduler {
    double step_us = 0;
    double prefill_us = 0;       // more, for a step that prefills
    double request_us = 0;       // before a request joins the queue
    double prompt_token_us = 0;  // likewise, for each token of its prompt
    bool mixes_steps = false;    // a step may hold a chunk and decodes
    bool whole_prompts = false;  // a step runs all the chunks of a prompt
    bool continuous = false;     // if not, requests are admitted only when none is decoding
    bool prefix_in_chunks = false;
    double dram_fraction = 0;  // the cache takes what is left of this much
  };

  std::string name;
  Model model;
  Worker worker;
  Scheduler scheduler;
  std::vector<Target::Setting> settings;

  // The defaults of a model that it runs.
  int64_t block_size(int64_t max_len) const { return max_len <= model.longest_block ? max_len : model.block_size; }
  std::vector<int64_t> decode_batches(int64_t batch) const;
  // Refuses (ErrorKind::Unsupported) a layout that it cannot run. Replicas are separate servers, so any stack has them.
  void check_runs(const Mesh& mesh) const;
};

// `name` is a built-in stack or the path of a TOML file. Of its sections for chips, the one applies that is for the
// built-in chip most like `target`. A bad name or file is ErrorKind::Input.
Stack load_stack(const std::string& name, const Target& target);
// The changed keys are marked as fitted, with this source.
Stack with_fitted(Stack stack, const std::map<std::string, double>& values, const std::string& source);

// A complete file for one chip, which parse_stack reads back. `origin` names the text in errors.
std::string to_toml(const Stack& stack);
Stack parse_stack(std::string_view toml, const std::string& origin, std::string_view chip = "");

// Ends each call with a Host command that takes the worker's time. A second use replaces the first's times.
void charge_worker(const Stack& stack, Executable& executable);

}  // namespace tilecast::serving
