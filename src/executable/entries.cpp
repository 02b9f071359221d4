#include "executable/entries.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

std::string choices_text(const Executable& executable, std::span<const int32_t> buckets) {
  std::vector<std::string> choices;
  for (const int32_t bucket : buckets) {
    const Entry& entry = executable.entries[bucket];
    std::vector<std::string> inputs;
    for (const Port& port : entry.inputs) {
      inputs.push_back(fmt::format("'{}' {}", printable(port.name), shape_text(port.shape)));
    }
    choices.push_back(fmt::format("{} takes {}", printable(entry.name), fmt::join(inputs, ", ")));
  }
  return fmt::to_string(fmt::join(choices, "; "));
}

}  // namespace

std::string_view without_sizes(std::string_view name) { return name.substr(0, name.find('[')); }

std::vector<std::string> entry_names(const Executable& executable) {
  std::vector<std::string> names;
  for (const Entry& entry : executable.entries) {
    if (std::ranges::find(names, without_sizes(entry.name)) == names.end())
      names.emplace_back(without_sizes(entry.name));
  }
  return names;
}

std::vector<int32_t> find_buckets(const Executable& executable, std::optional<std::string_view> name) {
  const std::string_view wanted = name.value_or(without_sizes(executable.entries.at(0).name));
  std::vector<int32_t> buckets;
  for (int32_t index = 0; index < std::ssize(executable.entries); ++index) {
    const Entry& entry = executable.entries[index];
    if (entry.name == wanted || without_sizes(entry.name) == wanted) buckets.push_back(index);
  }
  if (!buckets.empty()) return buckets;
  std::vector<std::string> choices = entry_names(executable);
  for (const Entry& entry : executable.entries) {
    if (entry.name != without_sizes(entry.name)) choices.push_back(entry.name);
  }
  for (std::string& choice : choices) choice = printable(choice);
  fail(ErrorKind::Input, "there is no entry '{}'; choose from '{}'", printable(wanted), fmt::join(choices, "', '"));
}

int32_t choose_bucket(const Executable& executable, std::span<const int32_t> buckets,
                      const std::function<bool(const Entry&)>& fits, const std::function<std::string()>& given) {
  std::vector<int32_t> fitting;
  std::ranges::copy_if(buckets, std::back_inserter(fitting), [&](int32_t at) { return fits(executable.entries[at]); });
  if (fitting.empty()) {
    fail(ErrorKind::Input, "no bucket takes inputs of {}: {}. Pad them to one of these, or compile with more buckets",
         given(), choices_text(executable, buckets));
  }
  if (fitting.size() > 1) {
    fail(ErrorKind::Input, "several buckets take inputs of {}: {}. Name one as the entry", given(),
         choices_text(executable, fitting));
  }
  return fitting.front();
}

int32_t choose_bucket(const Executable& executable, std::span<const int32_t> buckets, std::span<const Shape> shapes) {
  const auto fits = [&](const Entry& entry) { return std::ranges::equal(entry.inputs, shapes, {}, &Port::shape); };
  return choose_bucket(executable, buckets, fits, [&] {
    std::vector<std::string> texts;
    for (const Shape& shape : shapes) texts.push_back(shape_text(shape));
    return fmt::format("shape {}", fmt::join(texts, ", "));
  });
}

}  // namespace tilecast
