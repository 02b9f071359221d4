// The table of a target's keys, which drives parsing, overrides, range checks and printing.
#pragma once

#include <string>
#include <string_view>

#include "target/target.h"

namespace tilecast {

// The source of an optional key that a file left out.
inline constexpr std::string_view kNotGiven = "not given";

// A target with one setting per key. Only the optional ones have a value.
Target blank_target();

// Converts and range-checks the value, and records it in the member and in `settings`. `origin` opens any error.
void apply_setting(Target& target, Target::Setting setting, std::string_view origin);

// Throws unless every key of a target that began blank has been set.
void check_complete(const Target& target, std::string_view origin);

// The members' present values, in the table's order.
std::vector<Target::Setting> current_settings(Target target);

// As TOML spells it.
std::string toml_text(const TargetValue& value);

}  // namespace tilecast
