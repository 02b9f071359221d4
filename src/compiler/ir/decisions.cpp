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

void DecisionLog::add(Search search, const std::string& op, const Shape& of, const Answer::Fields& fields) {
  auto known = numbers_.find(std::tie(of, fields));
  if (known == numbers_.end()) known = numbers_.emplace(std::tuple(of, fields), numbers_.size()).first;
  std::vector<Taken>& taken = taken_[search];
  if (!taken.empty() && taken.back().answer == known->second && taken.back().op == op) {
    ++taken.back().times;
  } else {
    taken.push_back({op, known->second});
  }
}

GraphDecisions DecisionLog::by_op() const {
  std::vector<Answer> different(numbers_.size());
  for (const auto& [answer, number] : numbers_) different[number] = {std::get<0>(answer), std::get<1>(answer)};
  GraphDecisions decisions{sram_retries};
  for (const auto& [search, all] : taken_) {
    std::map<std::pair<std::string_view, Shape>, size_t> latest;  // by op and extents
    for (const Taken& taken : all) {
      const Answer& answer = different[taken.answer];
      std::vector<Answer>& answers = decisions.ops[taken.op][search];
      const auto [place, is_first] = latest.try_emplace({taken.op, answer.of});
      if (is_first || answers[place->second].fields != answer.fields) {
        place->second = answers.size();
        answers.push_back({answer.of, answer.fields, 0});
      }
      answers[place->second].times += taken.times;
    }
  }
  return decisions;
}

void Chooser::restart(Search search) {
  for (auto& [op, searches] : turns_) searches.erase(search);
  taken_.forget(search);
}

const Answer* Chooser::take_given(Search search, const std::string& op, const Shape& of) {
  const auto searches = given_.ops.find(op);
  if (searches == given_.ops.end()) return nullptr;
  int64_t turn = turns_[op][search][of]++;
  if (!searches->second.contains(search)) return nullptr;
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
  Answer::Fields fields = found;
  if (const Answer* given = take_given(search, op, of)) {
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
  taken_.add(search, op, of, fields);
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
    if (!turns_.contains(op)) refuse_decision(ErrorKind::Input, op, "this model, with these options, has no such op");
    for (const auto& [search, answers] : searches) {
      for (const Answer& answer : answers) {
        const bool is_taken = turns_.at(op).contains(search) && turns_.at(op).at(search).contains(answer.of);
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
