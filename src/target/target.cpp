#include "target/target.h"

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <optional>

#include "support/error.h"
#include "support/file.h"
#include "support/text.h"
#include "target/calibration.h"
#include "target/keys.h"
#include "target/spelling.h"

namespace tilecast {
namespace {

constexpr int64_t kFileFormat = 1;
constexpr size_t kMaxFileBytes = 1 << 20;
constexpr size_t kMaxLineBytes = 4096;  // bounds the depth of a dotted key, over which the parser recurses
constexpr std::array<std::string_view, 4> kMarks = {"published", "fitted", "assumed", "overridden"};  // by Provenance

struct BuiltinFile {
  std::string_view name;
  std::string_view text;
};
constexpr auto kBuiltinFiles = std::to_array<BuiltinFile>({
#include "builtin_targets.inc"
});

toml::table parse_toml(std::string_view text, std::string_view origin) {
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    if (end - start > kMaxLineBytes) fail(ErrorKind::Target, "{} is not a target file: a line is too long", origin);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail(ErrorKind::Target, "{}, line {}: not valid TOML: {}", origin, error.source().begin.line,
         printable(error.description()));
  }
}

TargetValue value_of(const toml::node& node, const std::string& key, std::string_view origin) {
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* real = node.as_floating_point()) return real->get();
  if (const auto* text = node.as_string()) return text->get();
  fail(ErrorKind::Target, "{}: {} must be a number, true, false or text", origin, printable(key));
}

// From { value = 256, published = "source" }.
Target::Setting marked_setting(const toml::table& table, const std::string& key, std::string_view origin) {
  Target::Setting setting{key, value_of(*table.get("value"), key, origin), Provenance::Assumed, ""};
  for (const auto& [name, node] : table) {
    if (name == "value") continue;
    const auto* mark = std::ranges::find(kMarks, name.str());
    if (mark == kMarks.end() || table.size() > 2 || !node.is_string()) {
      fail(ErrorKind::Target, "{}: beside its value, {} takes one of published, fitted or assumed = \"source\"", origin,
           printable(key));
    }
    setting.provenance = static_cast<Provenance>(mark - kMarks.begin());
    setting.source = node.as_string()->get();
  }
  return setting;
}

std::vector<Target::Setting> settings_in(const toml::table& table, const std::string& prefix, std::string_view origin) {
  std::vector<Target::Setting> settings;
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (key == "format" || key == "cards") continue;
    const toml::table* inner = node.as_table();
    if (inner == nullptr) {
      settings.push_back({key, value_of(node, key, origin), Provenance::Assumed, ""});
    } else if (inner->contains("value")) {
      settings.push_back(marked_setting(*inner, key, origin));
    } else {
      std::ranges::move(settings_in(*inner, key + ".", origin), std::back_inserter(settings));
    }
  }
  return settings;
}

void apply_table(Target& target, const toml::table& table, std::string_view origin) {
  for (Target::Setting& setting : settings_in(table, "", origin)) {
    if (setting.key != "checksum" && setting.key != "base") apply_setting(target, std::move(setting), origin);
  }
}

struct Builtin {
  std::string name;
  Target target;
};

// Every chip and card.
const std::vector<Builtin>& builtins() {
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> found;
    for (const BuiltinFile& file : kBuiltinFiles) {
      const toml::table table = parse_toml(file.text, file.name);
      Target chip = blank_target();
      apply_table(chip, table, file.name);
      complete(chip, blank_target(), file.name);
      found.push_back({std::string(file.name), chip});
      if (!table.contains("cards")) continue;
      for (const auto& [card, differences] : table["cards"].ref<toml::table>()) {
        found.push_back({std::string(card.str()), chip});
        apply_table(found.back().target, differences.ref<toml::table>(), card.str());
      }
    }
    return found;
  }();
  return all;
}

const Target* find_builtin(std::string_view name) {
  for (const Builtin& builtin : builtins()) {
    if (lower_case(builtin.name) == lower_case(name)) return &builtin.target;
  }
  return nullptr;
}

std::string builtin_advice(std::string_view name) {
  std::vector<std::string> names;
  for (const Builtin& builtin : builtins()) names.push_back(builtin.name);
  return fmt::format("{} The built-in targets are {}.", suggestion(name, names), fmt::join(names, ", "));
}

void check_format(const toml::table& table, std::string_view origin) {
  if (!table.contains("format")) return;
  const int64_t format = table["format"].value<int64_t>().value_or(0);
  if (format < 1) fail(ErrorKind::Target, "{}: format must be a whole number, such as {}", origin, kFileFormat);
  if (format > kFileFormat) {
    fail(ErrorKind::Target, "{}: this Tilecast reads target files up to format = {}. Upgrade it to read newer ones.",
         origin, kFileFormat);
  }
}

Target base_of(const toml::table& table, std::string_view origin) {
  if (!table.contains("base")) return blank_target();
  const std::string name = table["base"].value_or(std::string());
  if (const Target* base = find_builtin(name)) return *base;
  fail(ErrorKind::Target, "{}: unknown base '{}'.{}", origin, printable(name), builtin_advice(name));
}

// A chip that differs from the one that was checked against cards has not been checked.
bool was_changed(const Target& target, const Target& original) {
  return original.calibrated && checksum_of(target) != checksum_of(original);
}

bool was_edited(const Target& target, const toml::table& table, const Target& base) {
  if (table.contains("base") && !table.contains("calibrated")) return was_changed(target, base);
  if (table.contains("checksum")) return table["checksum"].value_or(std::string()) != checksum_of(target);
  // Release 0.1.0 wrote no checksum.
  const Target* builtin = table.contains("base") ? nullptr : find_builtin(target.name);
  return builtin != nullptr && contradicts_published(target, *builtin);
}

Target read_target_file(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    fail(ErrorKind::Target, "unknown target '{}': it is not a chip, a card or a TOML file that exists.{}",
         printable(path), builtin_advice(path));
  }
  return parse_target(read_settings_file(path), printable(path));
}

}  // namespace

Target load_target(const std::string& name, const std::map<std::string, TargetValue>& overrides) {
  const Target* builtin = find_builtin(name);
  return with_overrides(builtin != nullptr ? *builtin : read_target_file(name), overrides);
}

Target with_overrides(const Target& target, const std::map<std::string, TargetValue>& overrides) {
  const std::string origin = "target " + target.name;
  Target result = target;
  result.settings = current_settings(target);
  const Target base = result;
  for (const auto& [key, value] : overrides) apply_setting(result, {key, value, Provenance::Overridden, ""}, origin);
  complete(result, base, origin);
  if (!overrides.contains("calibrated") && was_changed(result, target)) withdraw_calibration(result);
  return result;
}

std::vector<std::string> builtin_targets() {
  std::vector<std::string> names;
  for (const BuiltinFile& file : kBuiltinFiles) names.emplace_back(file.name);
  return names;
}

std::string to_toml(const Target& target) {
  std::string text = fmt::format("format = {}\n", kFileFormat);
  if (target.calibrated) text += fmt::format("checksum = \"{}\"\n", checksum_of(target));
  return text + settings_toml(current_settings(target));
}

std::string settings_toml(std::span<const Target::Setting> settings) {
  std::string text;
  std::string section;
  for (const Target::Setting& setting : settings) {
    if (setting.key.empty()) continue;
    const size_t dot = setting.key.find('.');
    if (dot != std::string::npos && setting.key.substr(0, dot) != section) {
      section = setting.key.substr(0, dot);
      text += fmt::format("\n[{}]\n", section);
    }
    std::string value = toml_text(setting.value);
    if (setting.provenance != Provenance::Assumed || !setting.source.empty()) {
      value = fmt::format("{{ value = {}, {} = {} }}", value, kMarks.at(static_cast<size_t>(setting.provenance)),
                          toml_text(setting.source));
    }
    text += fmt::format("{} = {}\n", setting.key.substr(section.empty() ? 0 : dot + 1), value);
  }
  return text;
}

std::string read_settings_file(const std::string& path) {
  Bytes file;
  try {
    file = read_file(path, kMaxFileBytes + 1);
  } catch (const Error& error) {
    throw Error(ErrorKind::Target, error.what());
  }
  if (file.data.size() > kMaxFileBytes) fail(ErrorKind::Target, "{} is too large for a target file", printable(path));
  return {reinterpret_cast<const char*>(file.data.data()), file.data.size()};
}

std::vector<Target::Setting> parse_settings(std::string_view toml, std::string_view origin) {
  const toml::table table = parse_toml(toml, origin);
  check_format(table, origin);
  return settings_in(table, "", origin);
}

Target parse_target(const std::string& toml, const std::string& origin) {
  const toml::table table = parse_toml(toml, origin);
  check_format(table, origin);
  const Target base = base_of(table, origin);
  Target target = base;
  if (!table.contains("name")) {
    apply_setting(target, {"name", std::filesystem::path(origin).stem().string(), Provenance::Assumed, ""}, origin);
  }
  apply_table(target, table, origin);
  complete(target, base, origin);
  if (target.calibrated && was_edited(target, table, base)) withdraw_calibration(target);
  return target;
}

}  // namespace tilecast
