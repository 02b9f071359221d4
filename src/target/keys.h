// The table of a target's keys, which drives parsing, overrides, range checks and printing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "target/target.h"

namespace tilecast {

// The source of an optional key that a file left out.
inline constexpr std::string_view kNotGiven = "not given";

// A target with one setting per key. Only the optional ones have a value.
Target blank_target();

using Member = std::variant<bool*, int64_t*, double*, std::string*, Format*, Dataflow*, Wiring*>;

struct Range {
  double min = 0;
  double max = 0;
};

// Converts and range-checks the value, and puts it in the member. `origin` opens any error.
Target::Setting store_setting(Target::Setting setting, Member member, Range range, std::string_view origin);
// Likewise for a target's key, which it also records in `settings`.
void apply_setting(Target& target, Target::Setting setting, std::string_view origin);

// For a target that began as `base`. Drops the inherited keys of parts that it lacks, and throws if it has set one of
// those, lacks another key, or contradicts itself.
void complete(Target& target, const Target& base, std::string_view origin);

// The members' present values, in the table's order.
std::vector<Target::Setting> current_settings(Target target);

// As TOML spells it.
std::string toml_text(const TargetValue& value);

// The syntax of a target file, for other files of marked values. Keys are dotted, and `format` is only checked.
std::string read_settings_file(const std::string& path);
std::vector<Target::Setting> parse_settings(std::string_view toml, std::string_view origin);
std::string settings_toml(std::span<const Target::Setting> settings);

}  // namespace tilecast
