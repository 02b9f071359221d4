#include "target/keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <type_traits>

#include "support/error.h"
#include "support/overloaded.h"
#include "support/text.h"
#include "target/consistency.h"
#include "target/spelling.h"

namespace tilecast {
namespace {

// In the order of their enums.
constexpr std::array<std::string_view, 3> words_of(const Dataflow* /*member*/) {
  return {"broadcast", "weight-stationary", "output-stationary"};
}
constexpr std::array<std::string_view, 3> words_of(const Wiring* /*member*/) { return {"switch", "ring", "torus"}; }
template <typename T>
concept Choice = std::is_same_v<T, Dataflow> || std::is_same_v<T, Wiring>;

struct Key {
  std::string_view name;
  Member (*member)(Target&);
  Range range;
  std::string_view fallback;  // of an optional key
};

constexpr Range kRate{1e-3, 1e9};
constexpr Range kTime{0, 1e9};
constexpr Range kFraction{1e-3, 1};
constexpr Range kAmount{0, 1e9};
constexpr Range kCount{1, 1 << 16};
constexpr double kGibInKib = 1 << 20;
// As TOML spells it. A value and its source must fit a line of the file that to_toml writes, which executables embed.
constexpr size_t kMaxTextBytes = 2000;

// Stored files hold these keys, so none may be renamed, removed or given a narrower range. Those files lack any key
// that is added, so a new key needs a fallback that changes nothing.
// clang-format off
#define KEY(path, ...) Key{#path, [](Target& target) -> Member { return &target.path; }, __VA_ARGS__}
// clang-format on
constexpr std::array kKeys = {
    KEY(name, {}),
    KEY(calibrated, {}),
    KEY(float16, {}),
    KEY(sram_levels, {1, 2}, "2"),
    KEY(has_host, {}, "true"),
    KEY(chiplets, {1, 64}),
    KEY(mesh_width, {0, 64}, "0"),
    KEY(clusters, {1, kMaxEngines}),
    KEY(engines_per_cluster, {1, kMaxEngines}),
    KEY(clock_ghz, {1e-3, 1e3}),
    KEY(price_per_hour, kAmount, "0"),
    KEY(engine.scratchpad_kib, {16, kGibInKib}),
    KEY(engine.scratchpad_gb_per_s, kRate),
    KEY(engine.port_gb_per_s, kRate),
    KEY(engine.port_latency_ns, kTime),
    KEY(engine.startup_ns, kTime),
    KEY(engine.arrays, {1, 64}, "1"),
    KEY(engine.dataflow, {}, "broadcast"),
    KEY(engine.mac_depth, {1, 4096}),
    KEY(engine.mac_columns, {1, 4096}),
    KEY(engine.fill_cycles, {0, 1 << 16}, "0"),
    KEY(engine.weight_load_cycles, {0, 1 << 16}, "0"),
    KEY(engine.mac_sustained, kFraction),
    KEY(engine.f16_rate, {0, 64}, "1"),
    KEY(engine.bf16_rate, {0, 64}, "1"),
    KEY(engine.dlf16_rate, {0, 64}, "1"),
    KEY(engine.f32_rate, {0, 64}),
    KEY(engine.int8_rate, {0, 64}),
    KEY(engine.fp8_rate, {0, 64}),
    KEY(engine.f32_as_bf16, {}, "false"),
    KEY(engine.vector_lanes, kCount),
    KEY(engine.vector_sustained, kFraction, "1"),
    KEY(engine.wide_vector_rate, kFraction, "1"),
    KEY(engine.vector_alignment, {1, 1024}),
    KEY(engine.special_cycles, {1, 1024}),
    KEY(engine.strided_cycles, {1, 1024}),
    KEY(engine.cross_lane_cycles, {0, 1024}, "0"),
    KEY(engine.pipeline_cycles, {0, 1 << 16}),
    KEY(engine.max_tile_extent, {64, 1 << 20}),
    KEY(engine.max_tile_macs, {1 << 12, 0x1p40}),
    KEY(shared_memory.size_kib, {32, kGibInKib}),
    KEY(shared_memory.gb_per_s, kRate),
    KEY(shared_memory.burst_bytes, {1, 4096}),
    KEY(dram.size_gib, {1e-6, 4096}),
    KEY(dram.reserved_fraction, {0, 0.99}),
    KEY(dram.gb_per_s, kRate),
    KEY(dram.sustained, kFraction),
    KEY(dram.latency_ns, kTime, "0"),
    KEY(dram.burst_bytes, {1, 4096}),
    KEY(dma.startup_ns, kTime),
    KEY(dma.task_channels, {1, 64}),
    KEY(dma.urgent_weight, {1, 1024}),
    KEY(sync.local_ns, kTime),
    KEY(sync.chiplet_ns, kTime),
    KEY(sync.device_ns, kTime),
    KEY(command_processor.memory_kib, {1, 1 << 16}),
    KEY(command_processor.startup_ns, kTime),
    KEY(command_processor.read_ns, kTime),
    KEY(command_processor.launch_ns, kTime, "0"),
    KEY(die_link.gb_per_s, kRate),
    KEY(die_link.latency_ns, kTime),
    KEY(host_link.gb_per_s, kRate),
    KEY(host_link.sustained, kFraction),
    KEY(host_link.latency_ns, kTime),
    KEY(host_link.devices, {1, 1024}),
    KEY(device_link.topology, {}, "switch"),
    KEY(device_link.torus_width, {0, 1024}, "0"),
    KEY(device_link.gb_per_s, kRate),
    KEY(device_link.sustained, kFraction),
    KEY(device_link.latency_ns, kTime),
    KEY(device_link.reaches_shared_memory, {}),
    KEY(device_link.collectives, {}),
    KEY(device_link.max_devices, {1, 1024}),
    KEY(host.call_us, kTime),
    KEY(host.startup_ns, kTime),
    KEY(host.gb_per_s, kRate),
    KEY(host.ops_per_ns, kRate),
    KEY(energy.idle_w, kAmount, "0"),
    KEY(energy.busy_w, kAmount, "0"),
    KEY(energy.mac_pj, kAmount, "0"),
    KEY(energy.int8_mac_pj, kAmount, "0"),
    KEY(energy.fp8_mac_pj, kAmount, "0"),
    KEY(energy.f32_mac_pj, kAmount, "0"),
    KEY(energy.vector_pj, kAmount, "0"),
    KEY(energy.scratchpad_pj, kAmount, "0"),
    KEY(energy.shared_memory_pj, kAmount, "0"),
    KEY(energy.dram_pj, kAmount, "0"),
    KEY(energy.die_link_pj, kAmount, "0"),
    KEY(energy.host_link_pj, kAmount, "0"),
    KEY(energy.device_link_pj, kAmount, "0"),
    KEY(validation.points, kAmount, "0"),
    KEY(validation.median_error, kAmount, "0"),
    KEY(validation.p90_error, kAmount, "0"),
    KEY(validation.shortest_us, kAmount, "0"),
    KEY(validation.longest_us, kAmount, "0"),
    KEY(validation.most_devices, kAmount, "0"),
    KEY(validation.precisions, {}, "any"),
    KEY(validation.stack, {}, "any"),
};
#undef KEY

size_t index_of(const std::string& name, std::string_view origin) {
  const auto* key = std::ranges::find(kKeys, name, &Key::name);
  if (key != kKeys.end()) return key - kKeys.begin();
  std::vector<std::string> names;
  for (const Key& known : kKeys) names.emplace_back(known.name);
  fail(ErrorKind::Target, "{}: unknown key '{}'.{} docs/targets.md lists every key.", origin, printable(name),
       suggestion(name, names));
}

std::optional<double> number_in(const TargetValue& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&value)) return *real;
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error != std::errc() || end != text->data() + text->size()) return std::nullopt;
  return number;
}

// Each of these returns what the value should have been, or nothing if it was stored.
std::string assign(bool* member, const TargetValue& value, Range /*range*/) {
  const auto* text = std::get_if<std::string>(&value);
  const std::string word = text != nullptr ? lower_case(*text) : toml_text(value);
  if (word != "true" && word != "false") return "true or false";
  *member = word == "true";
  return {};
}

template <Choice Enum>
std::string assign(Enum* member, const TargetValue& value, Range /*range*/) {
  const auto* text = std::get_if<std::string>(&value);
  const auto words = words_of(member);
  const auto* word = std::ranges::find(words, text != nullptr ? lower_case(*text) : "");
  if (word == words.end()) return fmt::format("one of {}", fmt::join(words, ", "));
  *member = static_cast<Enum>(word - words.begin());
  return {};
}

template <typename Number>
std::string assign(Number* member, const TargetValue& value, Range range) {
  constexpr bool kWhole = std::is_integral_v<Number>;
  const double number = number_in(value).value_or(NAN);
  const bool valid = number >= range.min && number <= range.max && (!kWhole || number == std::floor(number));
  if (!valid) return fmt::format("a {}number from {} to {}", kWhole ? "whole " : "", range.min, range.max);
  *member = static_cast<Number>(number);
  return {};
}

std::string assign(std::string* member, const TargetValue& value, Range /*range*/) {
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr || text->empty() || printable(*text) != *text) return "some text without control characters";
  *member = *text;
  return {};
}

std::string assign(Format* member, const TargetValue& value, Range /*range*/) {
  const auto* text = std::get_if<std::string>(&value);
  const Format format = parse_format(text != nullptr ? *text : "").value_or(Format::F32);
  if (!is_float(format) || size_bytes(format) != 2) return "f16, bf16 or dlf16";
  *member = format;
  return {};
}

TargetValue value_of(Member member) {
  return std::visit(Overloaded{[](Format* format) -> TargetValue { return std::string(name_of(*format)); },
                               []<Choice Enum>(Enum* choice) -> TargetValue {
                                 return std::string(words_of(choice).at(static_cast<size_t>(*choice)));
                               },
                               []<typename Other>(Other* other) -> TargetValue { return *other; }},
                    member);
}

std::string quoted(std::string_view text) {
  std::string escaped;
  for (const char letter : text) escaped.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
  return '"' + printable(escaped) + '"';
}

void apply_fallback(Target& target, const Key& key) {
  apply_setting(target, {std::string(key.name), std::string(key.fallback), Provenance::Assumed, std::string(kNotGiven)},
                "the defaults");
}

// Leaves a number that is safe to divide by, and no time or energy.
void drop_setting(Target& target, size_t index) {
  const Key& key = kKeys[index];
  std::visit([&](auto* typed) { assign(typed, key.range.min, key.range); }, key.member(target));
  target.settings.at(index) = {};
}

}  // namespace

Target blank_target() {
  Target target{};
  target.settings.resize(kKeys.size());
  for (const Key& key : kKeys) {
    if (!key.fallback.empty()) apply_fallback(target, key);
  }
  return target;
}

Target::Setting store_setting(Target::Setting setting, Member member, Range range, std::string_view origin) {
  if (std::max(toml_text(setting.value).size(), toml_text(setting.source).size()) > kMaxTextBytes) {
    fail(ErrorKind::Target, "{}: the value or the source of {} is too long; keep each under {} bytes", origin,
         setting.key, kMaxTextBytes);
  }
  const std::string expected = std::visit([&](auto* typed) { return assign(typed, setting.value, range); }, member);
  if (!expected.empty()) {
    fail(ErrorKind::Target, "{}: {} must be {}, not {}", origin, setting.key, expected, toml_text(setting.value));
  }
  setting.value = value_of(member);
  return setting;
}

void apply_setting(Target& target, Target::Setting setting, std::string_view origin) {
  const size_t index = index_of(setting.key, origin);
  target.settings.at(index) =
      store_setting(std::move(setting), kKeys[index].member(target), kKeys[index].range, origin);
}

void complete(Target& target, const Target& base, std::string_view origin) {
  for (size_t index = 0; index < kKeys.size(); ++index) {
    const Key& key = kKeys[index];
    const Target::Setting& setting = target.settings.at(index);
    const Target::Setting& inherited = base.settings.at(index);
    if (const std::string_view reason = why_absent(target, key.name); !reason.empty()) {
      if (!setting.key.empty() && (inherited.key.empty() || inherited.value != setting.value)) {
        fail(ErrorKind::Target, "{}: {} is given, but {}. Change one of them", origin, key.name, reason);
      }
      drop_setting(target, index);
    } else if (setting.key.empty() && !key.fallback.empty()) {
      apply_fallback(target, key);
    } else if (setting.key.empty()) {
      fail(ErrorKind::Target, "{}: key '{}' is missing. Add it, or start from a built-in chip with base = \"{}\".",
           origin, key.name, builtin_targets().front());
    }
  }
  check_consistent(target, origin);
}

std::vector<Target::Setting> current_settings(Target target) {
  std::vector<Target::Setting> settings = std::move(target.settings);
  settings.resize(kKeys.size());
  for (size_t index = 0; index < kKeys.size(); ++index) {
    if (!why_absent(target, kKeys[index].name).empty()) {
      settings[index] = {};
      continue;
    }
    const TargetValue value = value_of(kKeys[index].member(target));
    if (settings[index].key == kKeys[index].name && settings[index].value == value) continue;
    settings[index] = {std::string(kKeys[index].name), value, Provenance::Overridden, ""};
  }
  return settings;
}

std::string toml_text(const TargetValue& value) {
  return std::visit(Overloaded{[](const std::string& text) { return quoted(std::string_view(text)); },
                               [](auto other) { return fmt::format("{}", other); }},
                    value);
}

}  // namespace tilecast
