#include "serving/stack.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/text.h"
#include "target/keys.h"
#include "target/spelling.h"

namespace tilecast::serving {
namespace {

struct BuiltinFile {
  std::string_view name;
  std::string_view text;
};
constexpr auto kBuiltinFiles = std::to_array<BuiltinFile>({
#include "builtin_stacks.inc"
});

struct Key {
  std::string_view name;
  Member (*member)(Stack&);
  Range range;
  std::string_view fallback;
};

constexpr Range kTime{0, 1e7};
constexpr Range kTokens{1, 1 << 24};
constexpr std::string_view kChips = "chips.";

// Saved models hold these keys, so none may be renamed, removed or given a narrower range.
// clang-format off
#define KEY(path, ...) Key{#path, [](Stack& stack) -> Member { return &stack.path; }, __VA_ARGS__}
// clang-format on
constexpr std::array kKeys = {
    KEY(name, {}, "stack"),
    KEY(model.chunk, {1, 4096}, "128"),
    KEY(model.longest_block, kTokens, "128"),
    KEY(model.block_size, kTokens, "128"),
    KEY(model.halves_batches, {}, "false"),
    KEY(model.attends_by_blocks, {}, "false"),
    KEY(model.pipelines, {}, "true"),
    KEY(model.spreads_experts, {}, "true"),
    KEY(worker.step_us, kTime, "0"),
    KEY(worker.prefill_us, kTime, "0"),
    KEY(scheduler.step_us, kTime, "0"),
    KEY(scheduler.prefill_us, kTime, "0"),
    KEY(scheduler.request_us, kTime, "0"),
    KEY(scheduler.prompt_token_us, kTime, "0"),
    KEY(scheduler.mixes_steps, {}, "false"),
    KEY(scheduler.whole_prompts, {}, "false"),
    KEY(scheduler.continuous, {}, "true"),
    KEY(scheduler.prefix_in_chunks, {}, "false"),
    KEY(scheduler.dram_fraction, {0.01, 1}, "1"),
};
#undef KEY

void apply(Stack& stack, Target::Setting setting, std::string_view origin) {
  const auto* key = std::ranges::find(kKeys, setting.key, &Key::name);
  if (key == kKeys.end()) {
    std::vector<std::string> names;
    for (const Key& known : kKeys) names.emplace_back(known.name);
    fail(ErrorKind::Input, "{}: unknown key '{}'.{} docs/stacks.md lists every key.", origin, printable(setting.key),
         suggestion(setting.key, names));
  }
  stack.settings.resize(kKeys.size());
  stack.settings[key - kKeys.begin()] = store_setting(std::move(setting), key->member(stack), key->range, origin);
}

// Takes "chips.NAME." off the key, and returns the name, which is empty for a key of all chips.
std::string take_chip(std::string& key, std::string_view origin) {
  if (!key.starts_with(kChips)) return {};
  const size_t end = std::min(key.find('.', kChips.size()), key.size());
  std::string chip = key.substr(kChips.size(), end - kChips.size());
  if (const std::vector<std::string> chips = builtin_targets(); std::ranges::count(chips, chip) == 0) {
    fail(ErrorKind::Input, "{}: there is no built-in chip '{}'. A section is for one of {}", origin, printable(chip),
         fmt::join(chips, ", "));
  }
  key.erase(0, end + 1);
  return chip;
}

// A user's target is mostly a copy of a built-in one, perhaps under another name.
std::string most_like(const Target& target) {
  const std::vector<std::string> chips = builtin_targets();
  if (std::ranges::count(chips, target.name) > 0) return target.name;
  const auto shared_values = [&](const std::string& chip) {
    const Target builtin = load_target(chip);
    return std::inner_product(builtin.settings.begin(), builtin.settings.end(), target.settings.begin(), 0, std::plus(),
                              [](const auto& left, const auto& right) { return left.value == right.value; });
  };
  return std::ranges::max(chips, {}, shared_values);
}

// The reader of marked values speaks of targets.
template <typename Read>
Stack as_input(const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(ErrorKind::Input, error.what());
  }
}

}  // namespace

std::vector<int64_t> Stack::decode_batches(int64_t batch) const {
  std::vector<int64_t> batches = {batch};
  while (model.halves_batches && batches.back() > 1) batches.push_back(batches.back() / 2);
  return batches;
}

void Stack::check_runs(const Mesh& mesh) const {
  const bool lacks_pipeline = mesh.pipeline > 1 && !model.pipelines;
  if (!lacks_pipeline && (!mesh.expert || model.spreads_experts)) return;
  fail(ErrorKind::Unsupported, "{} has no {} parallelism on this chip. Use tensor or data parallelism, or no stack",
       name, lacks_pipeline ? "pipeline" : "expert");
}

Stack parse_stack(std::string_view toml, const std::string& origin, std::string_view chip) {
  Stack stack;
  for (const Key& key : kKeys) {
    apply(stack, {std::string(key.name), std::string(key.fallback), Provenance::Assumed, std::string(kNotGiven)},
          origin);
  }
  Stack other_chips;  // only so that their mistakes are found
  std::vector<Target::Setting> of_chip;
  for (Target::Setting& setting : parse_settings(toml, origin)) {
    const std::string owner = take_chip(setting.key, origin);
    if (!owner.empty() && owner == chip) {
      of_chip.push_back(std::move(setting));
    } else {
      apply(owner.empty() ? stack : other_chips, std::move(setting), origin);
    }
  }
  for (Target::Setting& setting : of_chip) apply(stack, std::move(setting), origin);
  return stack;
}

Stack load_stack(const std::string& name, const Target& target) {
  const auto* builtin = std::ranges::find(kBuiltinFiles, lower_case(name), &BuiltinFile::name);
  if (builtin != kBuiltinFiles.end()) return parse_stack(builtin->text, name, most_like(target));
  if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
    std::vector<std::string> names;
    for (const BuiltinFile& file : kBuiltinFiles) names.emplace_back(file.name);
    fail(ErrorKind::Input, "unknown stack '{}'.{} Give {} or the path of a TOML file", printable(name),
         suggestion(name, names), fmt::join(names, ", "));
  }
  return as_input([&] { return parse_stack(read_settings_file(name), printable(name), most_like(target)); });
}

Stack with_fitted(Stack stack, const std::map<std::string, double>& values, const std::string& source) {
  return as_input([&] {
    for (const auto& [key, value] : values) apply(stack, {key, value, Provenance::Fitted, source}, stack.name);
    return stack;
  });
}

std::string to_toml(const Stack& stack) { return "format = 1\n" + settings_toml(stack.settings); }

}  // namespace tilecast::serving
