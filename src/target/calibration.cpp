#include "target/calibration.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "target/keys.h"

namespace tilecast {
namespace {

bool changes_results(const std::string& key) {
  return !key.empty() && key != "name" && key != "calibrated" && key != "price_per_hour" &&
         !key.starts_with("validation.");
}

}  // namespace

std::string checksum_of(const Target& target) {
  const std::vector<Target::Setting> settings = current_settings(target);
  const std::vector<Target::Setting> defaults = blank_target().settings;
  std::vector<std::string> lines;
  for (size_t at = 0; at < settings.size(); ++at) {
    const Target::Setting& setting = settings[at];
    if (!changes_results(setting.key) || (!defaults[at].key.empty() && defaults[at].value == setting.value)) continue;
    lines.push_back(fmt::format("{} = {}\n", setting.key, toml_text(setting.value)));
  }
  std::ranges::sort(lines);
  std::string text;
  for (const std::string& line : lines) text += line;
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

bool contradicts_published(const Target& target, const Target& builtin) {
  return !std::ranges::equal(target.settings, builtin.settings, [](const auto& mine, const auto& theirs) {
    return theirs.provenance != Provenance::Published || mine.provenance == Provenance::Fitted ||
           mine.source == kNotGiven || mine.value == theirs.value;
  });
}

void withdraw_calibration(Target& target) {
  if (target.calibrated) apply_setting(target, {"calibrated", false, Provenance::Overridden, ""}, target.name);
}

}  // namespace tilecast
