// What an executable's metadata says of the language model in it: the object under "llm", which _llm/build.py writes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "executable/executable.h"
#include "serving/scheduler.h"
#include "serving/stack.h"
#include "serving/token_rules.h"

namespace tilecast::serving {

// What the entries and their ports mean. Files keep these numbers, so a change of meaning takes a new one.
enum class PortsVersion : uint8_t {
  CachePerPlace = 1,  // release 0.1.0
  Paged = 2,
};

struct LanguageModel {
  PortsVersion ports = PortsVersion::Paged;
  Capacity capacity;
  int64_t vocabulary = 0;
  int64_t ring_rows = 0;  // the tokens that a sliding layer caches, or 0 if there is none
  std::vector<Token> end_tokens;
  TokenRules rules;
  std::optional<Stack> stack;  // none for the driver alone, and Tilecast's own scheduler
  int64_t stages = 1;          // of its pipeline
  int64_t replicas = 1;        // the executable is one of them
  // Whether the blocks of a prompt's first tokens are all that the model keeps of them, whatever follows.
  bool can_share_prefixes = false;
};

// Metadata of anything else is ErrorKind::Input, and what is damaged or newer is ErrorKind::File.
LanguageModel parse_language_model(std::string_view metadata);
// Also checks it against the executable's entries.
LanguageModel read_language_model(const Executable& executable);

}  // namespace tilecast::serving
