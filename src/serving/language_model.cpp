#include "serving/language_model.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "serving/ports.h"
#include "support/error.h"

namespace tilecast::serving {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxBatch = 1 << 16;
constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();
constexpr int32_t kDecodeEntry = 0;
constexpr int32_t kPrefillEntry = 1;
constexpr int32_t kFirstSmallerEntry = 2;

[[noreturn]] void damaged(std::string_view what) {
  fail(ErrorKind::File, "the language model's description is damaged ({}). Compile the model again", what);
}

bool is_within(const Json& value, int64_t lowest, int64_t highest) {
  return value.is_number_integer() && value.get<int64_t>() >= lowest && value.get<int64_t>() <= highest;
}

// Null if it is absent.
const Json& member(const Json& object, const char* key) {
  static const Json absent;
  return object.contains(key) ? object[key] : absent;
}

int64_t size_at(const Json& object, const char* key, int64_t lowest = 1, int64_t highest = kMaxSize) {
  const Json& value = member(object, key);
  if (!is_within(value, lowest, highest)) damaged(fmt::format("{} is not from {} to {}", key, lowest, highest));
  return value.get<int64_t>();
}

std::vector<Token> tokens_in(const Json& list) {
  std::vector<Token> tokens;
  for (const Json& each : list) tokens.push_back(is_within(each, 0, kMaxSize) ? each.get<Token>() : -1);
  return tokens;
}

Capacity capacity_in(const Json& sizes, PortsVersion ports) {
  const int64_t batch = size_at(sizes, "batch", 1, kMaxBatch);
  const bool is_paged = ports == PortsVersion::Paged;
  Capacity capacity{.prefill = {kPrefillEntry, is_paged ? 1 : batch, size_at(sizes, "chunk")},
                    .max_len = size_at(sizes, "max_len")};
  capacity.block_size = is_paged ? size_at(sizes, "block_size") : capacity.max_len;
  capacity.blocks = batch * capacity.blocks_for(capacity.max_len);
  if (is_paged && !member(sizes, "cache_blocks").is_null()) capacity.blocks = size_at(sizes, "cache_blocks");
  if (sizes.contains("long_after")) capacity.long_after = size_at(sizes, "long_after", 0);
  int32_t entry = kFirstSmallerEntry;
  for (const Json& smaller : member(sizes, "smaller_batches")) {
    const int64_t before = capacity.decodes.empty() ? 0 : capacity.places();
    if (!is_paged || !is_within(smaller, before + 1, batch - 1)) damaged("its batches do not ascend");
    capacity.decodes.push_back({entry++, smaller.get<int64_t>(), 1});
  }
  capacity.decodes.push_back({kDecodeEntry, batch, 1});
  return capacity;
}

TokenRules rules_in(const Json& saved) {
  if (saved.is_null()) return {};
  const auto count = [&](const char* key) { return size_at(saved, key, 0, std::numeric_limits<int64_t>::max()); };
  TokenRules rules{.repetition_penalty = saved.at("repetition_penalty").get<float>(),
                   .no_repeat_ngram_size = count("no_repeat_ngram_size"),
                   .min_length = count("min_length"),
                   .min_new_tokens = count("min_new_tokens"),
                   .suppress_tokens = tokens_in(member(saved, "suppress_tokens")),
                   .begin_suppress_tokens = tokens_in(member(saved, "begin_suppress_tokens"))};
  for (const Json& word : member(saved, "bad_words_ids")) rules.bad_words_ids.push_back(tokens_in(word));
  for (const Json& key : member(saved, "not_followed")) rules.not_followed.push_back(key.get<std::string>());
  return rules;
}

std::optional<Stack> stack_in(const Json& saved) {
  if (saved.is_null()) return std::nullopt;
  if (!saved.is_string()) damaged("its stack is not text");
  try {
    return parse_stack(saved.get<std::string>(), "its stack");
  } catch (const Error& error) {
    damaged(error.what());
  }
}

PortsVersion version_in(const Json& saved) {
  const int64_t version = saved.contains("ports") ? size_at(saved, "ports") : 1;
  if (version > static_cast<int64_t>(PortsVersion::Paged)) {
    fail(ErrorKind::File, "this language model's ports are of version {}, from a newer Tilecast. Upgrade to open it",
         version);
  }
  return static_cast<PortsVersion>(version);
}

}  // namespace

LanguageModel parse_language_model(std::string_view metadata) {
  const Json whole = Json::parse(metadata, nullptr, false);
  const Json& saved = member(whole, "llm");
  if (!saved.is_object()) {
    fail(ErrorKind::Input, "this executable is not a language model. Give one that LLM.save or --save wrote");
  }
  const Json& sizes = member(saved, "sizes");
  const PortsVersion ports = version_in(saved);
  try {
    return {.ports = ports,
            .capacity = capacity_in(sizes, ports),
            .vocabulary = size_at(sizes, "vocabulary"),
            .ring_rows = size_at(sizes, "ring_rows", 0),
            .end_tokens = tokens_in(member(saved, "end_tokens")),
            .rules = rules_in(member(saved, "token_rules")),
            .stack = stack_in(member(saved, "stack"))};
  } catch (const Json::exception&) {
    damaged("its token rules cannot be read");
  }
}

LanguageModel read_language_model(const Executable& executable) {
  LanguageModel model = parse_language_model(executable.metadata);
  std::vector<EntryShape> shapes = model.capacity.decodes;
  shapes.push_back(model.capacity.prefill);
  if (const auto last = static_cast<int32_t>(shapes.size());
      last < std::ssize(executable.entries) && executable.entries[last].name == "copy") {
    const int64_t chunk = model.capacity.prefill.tokens;
    if (model.capacity.block_size % chunk != 0) damaged("its blocks are not of whole chunks");
    model.capacity.copy = shapes.emplace_back(EntryShape{last, 1, chunk});
  }
  for (const EntryShape& shape : shapes) {
    if (shape.index >= std::ssize(executable.entries)) damaged("an entry is missing");
    if (const auto mismatch = find_mismatch(model, shape, executable.entries[shape.index])) damaged(*mismatch);
  }
  model.stages = executable.stages;
  model.replicas = executable.replicas;
  // Rings and recurrent states belong to a place.
  const auto is_private = [](const Port& port) { return port.name == "places" || port.name == "totals"; };
  model.can_share_prefixes = model.ports == PortsVersion::Paged && model.capacity.long_after == 0 &&
                             std::ranges::none_of(executable.entries[kPrefillEntry].inputs, is_private);
  return model;
}

}  // namespace tilecast::serving
