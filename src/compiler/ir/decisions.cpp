#include "compiler/ir/decisions.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "support/text.h"

namespace tilecast {

std::string_view name_of(Search search) {
  constexpr auto kNames = std::to_array<std::string_view>({"sharding", "group", "pieces", "tiling"});
  return kNames.at(static_cast<size_t>(search));
}

void refuse_decision(ErrorKind kind, const std::string& op, const std::string& reason) {
  fail(kind, "the decisions for op '{}' cannot be followed: {}. Mend them, or delete them to let the compiler choose",
       printable(op), reason);
}

void Chooser::restart(Search search) {
  turns_.erase(search);
  for (auto& [op, searches] : taken_.ops) searches.erase(search);
}

const Answer* Chooser::given_for(Search search, const std::string& op, const Shape& of, int64_t turn) const {
  const auto searches = given_.ops.find(op);
  if (searches == given_.ops.end() || !searches->second.contains(search)) return nullptr;
  const Answer* due = nullptr;
  for (const Answer& answer : searches->second.at(search)) {
    if (answer.of != of) continue;
    due = &answer;
    if (turn < answer.times) break;
    turn -= answer.times;
  }
  return due;
}

Answer::Fields Chooser::choose(Search search, const std::string& op, const Shape& of, const Answer::Fields& found) {
  Turn& turn = turns_[search][op][of];
  Answer::Fields fields = found;
  if (const Answer* given = given_for(search, op, of, turn.count)) {
    for (const auto& [name, value] : given->fields) {
      if (!fields.contains(name)) {
        std::vector<std::string> names;
        for (const auto& field : found) names.push_back(field.first);
        refuse_decision(
            ErrorKind::Input, op,
            fmt::format("a {} has no '{}', only {}", name_of(search), printable(name), fmt::join(names, ", ")));
      }
      fields[name] = value;
    }
    if (fields != found) edited_.insert(op);
  }
  std::vector<Answer>& answers = taken_.ops[op][search];
  if (turn.count++ > 0 && answers[turn.answer].fields == fields) {
    ++answers[turn.answer].times;
  } else {
    turn.answer = answers.size();
    answers.push_back({of, fields});
  }
  return fields;
}

void Chooser::check_part(const std::string& op, std::string_view field, const Shape& part, const Shape& least,
                         const Shape& whole) {
  if (std::ranges::equal(least, part, std::less_equal<>()) && std::ranges::equal(part, whole, std::less_equal<>()))
    return;
  refuse_decision(ErrorKind::Input, op,
                  fmt::format("'{}' is {}, but must lie between {} and {}", field, shape_text(part), shape_text(least),
                              shape_text(whole)));
}

void Chooser::check_all_taken() const {
  for (const auto& [op, searches] : given_.ops) {
    if (!taken_.ops.contains(op))
      refuse_decision(ErrorKind::Input, op, "this model, with these options, has no such op");
    for (const auto& [search, answers] : searches) {
      for (const Answer& answer : answers) {
        const bool is_taken =
            turns_.contains(search) && turns_.at(search).contains(op) && turns_.at(search).at(op).contains(answer.of);
        // Shardings come first, so no edit changes their kernels.
        if (is_taken || (!edited_.empty() && search != Search::Sharding)) continue;
        refuse_decision(ErrorKind::Input, op,
                        fmt::format("an answer for '{}' is of {}, but no part of the op has those extents",
                                    name_of(search), shape_text(answer.of)));
      }
    }
  }
}

}  // namespace tilecast
