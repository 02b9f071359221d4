#include "graph/size_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/elements.h"
#include "graph/interpreter.h"
#include "graph/queries.h"
#include "graph/value.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {

using enum Arithmetic;

Interval SizeTable::ends(ValueId value) {
  catch_up();
  return intervals_[index_of(value)];
}

bool SizeTable::has_formula(ValueId value) {
  catch_up();
  return !formulas_[index_of(value)].empty();
}

void SizeTable::assume(ValueId value, const Interval& ends) {
  const Interval known = this->ends(value);
  if (known.least >= ends.least && known.most <= ends.most) return;
  const Interval both = intervals_[index_of(value)] = overlap(known, ends);
  int64_t element = 0;
  for (Formula& formula : formulas_[index_of(value)]) {
    const std::string key = fmt::format("{} within {} {}", key_of(Convert, {formula}), both.least, both.most);
    const std::set<ValueId> traps = formula.traps;
    formula = unknown(key, {value, element++, both, known.most <= ends.most ? std::optional(formula) : std::nullopt});
    formula.traps = traps;
  }
}

ValueId SizeTable::simplified(ValueId size) { return make(Formula(formula_of(size))); }

bool SizeTable::are_equal(ValueId a, ValueId b) {
  const Formula first = formula_of(a);
  return first.constant == formula_of(b).constant && first.terms == formula_of(b).terms;
}

ValueId SizeTable::with_traps_of(ValueId size, ValueId other) {
  Formula formula = formula_of(size);
  formula.traps.insert(formula_of(other).traps.begin(), formula_of(other).traps.end());
  return make(formula);
}

void SizeTable::add_trap(ValueId zero) {
  catch_up();
  formulas_[index_of(zero)] = {{.traps = {zero}}};
  intervals_[index_of(zero)] = {0, 0};
}

void SizeTable::replace(ValueId size, ValueId by) { made_[formula_of(size)] = by; }

SizeTable::Envelope SizeTable::envelope(ValueId size) { return envelope_of(Formula(formula_of(size))); }

SizeTable::Envelope SizeTable::envelope_of(const Formula& formula) {
  int64_t factor = 0;
  for (const auto& [which, times] : formula.terms) factor = std::gcd(factor, times);
  Formula root{.terms = formula.terms};
  for (auto& [which, times] : root.terms) times /= factor;
  if (ends_of(root).least < 0 || root.terms.empty()) return {make(formula)};
  const Unknown lone = unknowns_[root.terms.begin()->first];
  Envelope inner{make(root)};
  if (root.terms.size() == 1 && root.terms.begin()->second == 1 && lone.above && ends_of(*lone.above).least >= 0) {
    inner = envelope_of(*lone.above);
    inner.slope /= real(lone.divisor);
    inner.offset /= real(lone.divisor);
  }
  return {inner.root, inner.slope * real(factor), inner.offset * real(factor) + real(formula.constant)};
}

const SizeTable::Formula& SizeTable::formula_of(ValueId size) {
  catch_up();
  ensure(formulas_[index_of(size)].size() == 1, "a size must be one integer");
  return formulas_[index_of(size)].front();
}

Interval SizeTable::ends_of(const Formula& formula) const {
  Interval total{real(formula.constant), real(formula.constant)};
  for (const auto& [which, times] : formula.terms) {
    const Interval& own = unknowns_[which].ends;
    total.least += real(times) * (times > 0 ? own.least : own.most);
    total.most += real(times) * (times > 0 ? own.most : own.least);
  }
  return total;
}

ValueId SizeTable::make(const Formula& formula) {
  const auto number = [&](int64_t value) { return Value(builder_, builder_.integers({Format::I64, {}}, {value})); };
  if (formula.terms.empty()) return number(formula.constant);
  if (const auto found = made_.find(formula); found != made_.end()) return found->second;
  std::optional<Value> total;
  const auto add = [&](const Value& term) { total = total ? *total + term : term; };
  for (const auto& [which, times] : formula.terms) {
    const Value source(builder_, unknowns_[which].value);
    const Value list = source.rank() == 0 ? source : source.reshape({element_count(source.shape())});
    const Value term = (list.rank() == 0 ? list : list.slice(0, unknowns_[which].element, 1)).reshape({});
    add(times == 1 ? term.convert(Format::I64) : term.convert(Format::I64) * number(times));
  }
  if (formula.constant != 0) add(number(formula.constant));
  for (const ValueId trap : formula.traps) add({builder_, trap});
  const ValueId value = total.value();
  catch_up();
  formulas_[index_of(value)] = {formula};
  intervals_[index_of(value)] = ends_of(formula);
  return made_[formula] = value;
}

void SizeTable::catch_up() {
  const Graph& graph = builder_.graph();
  for (size_t at = intervals_.size(); at < graph.nodes.size(); ++at) {
    intervals_.push_back(interval_of(graph, graph.nodes[at], intervals_));
    formulas_.push_back(study(static_cast<ValueId>(at)));
    if (formulas_.back().empty()) continue;
    Interval all = ends_of(formulas_.back().front());
    for (const Formula& formula : formulas_.back()) all = hull(all, ends_of(formula));
    intervals_.back() = all;
  }
}

SizeTable::Formulas SizeTable::study(ValueId value) {
  const Node& node = builder_.node(value);
  const int64_t elements = element_count(node.type.shape);
  if (elements > kMaxElements) return {};
  const auto has_formulas = [&](ValueId input) { return !formulas_[index_of(input)].empty(); };
  const bool is_followed = !node.inputs.empty() && std::ranges::all_of(node.inputs, has_formulas);
  const bool picks = is_any_of<primitive::Gather>(node) && builder_.contents(node.inputs[1]);
  if (is_followed && (is_view(node) || is_any_of<primitive::Concat>(node) || picks)) return rearranged(node);
  if (is_float(node.type.format)) {
    const bool is_exact = is_followed && is_arithmetic(node, Convert) && size_bytes(node.type.format) >= 4;
    return is_exact ? formulas_[index_of(node.inputs[0])] : Formulas{};
  }
  const auto* each = as<primitive::Elementwise>(node);
  if (is_followed && each != nullptr) return elementwise(value, each->op);
  const auto* reduce = as<primitive::Reduce>(node);
  if (is_followed && reduce != nullptr && elements == 1) return reduced(value, reduce->op);
  Formulas formulas;
  if (const std::optional<Constant> constant = builder_.contents(value)) {
    for (const int64_t number : read_integers(*constant)) formulas.push_back({number});
    return formulas;
  }
  // Exporters repeat a NonZero for each use of a mask.
  std::string call = is_any_of<primitive::HostOp>(node) ? to_text(node.primitive) : "";
  for (size_t at = 0; !call.empty() && at < node.inputs.size(); ++at)
    call += fmt::format(" {}", index_of(node.inputs[at]));
  for (int64_t at = 0; at < elements; ++at) {
    formulas.push_back(unknown(call.empty() ? "" : fmt::format("{}[{}]", call, at), {value, at, intervals_.back()}));
  }
  return formulas;
}

// Runs the node on its operands' places in a list of all their formulas.
SizeTable::Formulas SizeTable::rearranged(const Node& node) const {
  Formulas all;
  std::vector<Constant> operands;
  for (const ValueId input : node.inputs) {
    const Formulas& own = formulas_[index_of(input)];
    const Shape places = axis_range(std::ssize(all), std::ssize(all) + std::ssize(own));
    const bool is_index = is_any_of<primitive::Gather>(node) && !operands.empty();
    operands.push_back(is_index ? builder_.contents(input).value() : store(Format::I64, builder_.shape(input), places));
    all.insert(all.end(), own.begin(), own.end());
  }
  Formulas result;
  const Node on_places{node.primitive, node.inputs, {Format::I64, node.type.shape}};
  for (const int64_t place : read_integers(evaluate(on_places, operands))) result.push_back(all[place]);
  return result;
}

SizeTable::Formulas SizeTable::elementwise(ValueId value, Arithmetic op) {
  const Node& node = builder_.node(value);
  Formulas result;
  for (int64_t at = 0; at < element_count(node.type.shape); ++at) {
    Formulas operands;
    for (const ValueId input : node.inputs) operands.push_back(formulas_[index_of(input)][at]);
    result.push_back(apply(op, operands, value, at));
  }
  return result;
}

SizeTable::Formulas SizeTable::reduced(ValueId value, Arithmetic op) {
  const Formulas& operands = formulas_[index_of(builder_.node(value).inputs[0])];
  if (operands.size() == 2) return {apply(op, operands, value, 0)};
  std::optional<Formula> total = operands[0];
  Interval ends = ends_of(operands[0]);
  for (const Formula& next : std::span(operands).subspan(1)) {
    if (total) total = solve(op, {*total, next});
    ends = interval_of(op, builder_.format(value), std::vector{ends, ends_of(next)});
  }
  const bool wraps = size_bytes(builder_.format(value)) < 4;
  return {total && !wraps ? *total : unknown(wraps ? "" : key_of(op, operands), {value, 0, ends})};
}

SizeTable::Formula SizeTable::apply(Arithmetic op, const Formulas& operands, ValueId value, int64_t element) {
  const Format format = builder_.format(value);
  const auto is_plain = [&](ValueId each) {
    return builder_.format(each) == Format::I64 || builder_.format(each) == Format::I32 ||
           is_float(builder_.format(each));
  };
  const bool is_wide = is_plain(is_comparison(op) ? builder_.node(value).inputs[0] : value);
  std::vector<Interval> intervals;
  for (const Formula& operand : operands) intervals.push_back(ends_of(operand));
  Unknown made{value, element, interval_of(op, format, intervals)};
  std::optional<Formula> result = is_wide ? solve(op, operands) : std::nullopt;
  if (!result && is_wide && (op == Div || op == Max) && operands[1].terms.empty() && operands[1].constant >= 0) {
    const int64_t number = operands[1].constant;
    if (op == Div && number > 0) {
      made.above = operands[0];
      made.divisor = number;
    } else if (op == Max && std::isfinite(intervals[0].least)) {
      made.above = sum(operands[0], {number - static_cast<int64_t>(intervals[0].least)}, 1);
    }
  }
  if (!result) result = unknown(fmt::format("{} {}", name_of(format), key_of(op, operands)), made);
  for (const Formula& operand : operands) result->traps.insert(operand.traps.begin(), operand.traps.end());
  return *result;
}

// Empty where the result is a new unknown.
std::optional<SizeTable::Formula> SizeTable::solve(Arithmetic op, const Formulas& operands) const {
  const Formula& a = operands.front();
  const Formula& b = operands.back();
  if (op == Convert) return a;
  if (op == Select) return a.terms.empty() ? std::optional(a.constant != 0 ? operands[1] : b) : std::nullopt;
  if (op == Add || op == Sub) return sum(a, b, op == Add ? 1 : -1);
  if (op == Mul && (a.terms.empty() || b.terms.empty())) {
    return a.terms.empty() ? sum({}, b, a.constant) : sum({}, a, b.constant);
  }
  if ((op == Div || op == Rem) && b.terms.empty() && b.constant > 0) {
    const int64_t left = (a.constant % b.constant + b.constant) % b.constant;
    const bool divides = std::ranges::all_of(a.terms, [&](const auto& term) { return term.second % b.constant == 0; });
    if (!divides || (left != 0 && ends_of(a).least < 0)) return std::nullopt;
    if (op == Rem) return Formula{left};
    Formula quotient{(a.constant - left) / b.constant, a.terms};
    for (auto& [which, times] : quotient.terms) times /= b.constant;
    return quotient;
  }
  if (op != Max && op != Min && !is_comparison(op)) return std::nullopt;
  const std::optional<Formula> difference = sum(a, b, -1);
  const Interval gap =
      difference ? ends_of(*difference) : interval_of(Sub, Format::I64, std::vector{ends_of(a), ends_of(b)});
  if (op == Equal && gap.least == 0 && gap.most == 0) return Formula{1};
  if (is_comparison(op)) {
    const Interval answer = interval_of(op, Format::Bool, std::vector{gap, Interval{0, 0}});
    return answer.least == answer.most ? std::optional(Formula{answer.least == 0 ? 0 : 1}) : std::nullopt;
  }
  if (gap.least >= 0) return op == Max ? a : b;
  if (gap.most <= 0) return op == Max ? b : a;
  return std::nullopt;
}

SizeTable::Formula SizeTable::unknown(const std::string& key, Unknown made) {
  const size_t which = key.empty() ? unknowns_.size() : by_key_.try_emplace(key, unknowns_.size()).first->second;
  if (which == unknowns_.size()) unknowns_.push_back(std::move(made));
  return {.terms = {{which, 1}}};
}

// a + b * times. Empty if a number overflows.
std::optional<SizeTable::Formula> SizeTable::sum(Formula a, const Formula& b, int64_t times) {
  const auto add = [&](int64_t& total, int64_t term) {
    return !__builtin_mul_overflow(term, times, &term) && !__builtin_add_overflow(total, term, &total) &&
           total != INT64_MIN;
  };
  if (!add(a.constant, b.constant)) return std::nullopt;
  for (const auto& [which, factor] : b.terms) {
    if (!add(a.terms[which], factor)) return std::nullopt;
    if (a.terms[which] == 0) a.terms.erase(which);
  }
  a.traps.insert(b.traps.begin(), b.traps.end());
  return a;
}

std::string SizeTable::key_of(Arithmetic op, const Formulas& operands) {
  std::vector<std::string> parts;
  for (const Formula& operand : operands) parts.push_back(fmt::format("{}{}", operand.constant, operand.terms));
  if (can_reduce(op)) std::ranges::sort(parts);
  return fmt::format("{}({})", info_of(op).name, fmt::join(parts, ","));
}

}  // namespace tilecast
