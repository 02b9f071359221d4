#include "graph/compositions/products.h"

#include <algorithm>
#include <cctype>
#include <map>

namespace tilecast::compose {

using enum Arithmetic;

namespace {

// An axis is labelled by its letter. Those that "..." stands for get -1, -2, ... from the right.
using Labels = Shape;

struct Term {
  Value value;
  Labels labels;
};

bool contains(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }
int64_t axis_of(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) - labels.begin(); }

Labels joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Labels parse_labels(const GraphBuilder& builder, std::string text, int64_t unnamed_axes) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  builder.require(std::ranges::all_of(text, [](unsigned char letter) { return std::isalpha(letter) != 0; }),
                  "the einsum term '{}' may hold only letters and one '...'", text);
  Labels labels(text.begin(), text.end());
  const Labels unnamed = axis_range(-unnamed_axes, 0);
  if (dots != std::string::npos)
    labels.insert(labels.begin() + static_cast<int64_t>(dots), unnamed.begin(), unnamed.end());
  return labels;
}

std::vector<Term> parse_operands(const std::string& text, const std::vector<Value>& operands) {
  const GraphBuilder& builder = operands[0].builder();
  builder.require(std::ranges::count(text, ',') + 1 == std::ssize(operands), "'{}' does not name {} operands", text,
                  operands.size());
  std::vector<Term> terms;
  size_t start = 0;
  for (const Value& operand : operands) {
    const std::string part = text.substr(start, text.find(',', start) - start);
    start += part.size() + 1;
    terms.push_back({operand, parse_labels(builder, part, operand.rank() - (std::ssize(part) - 3))});
    builder.require(std::ssize(terms.back().labels) == operand.rank(), "the einsum term '{}' does not fit the shape {}",
                    part, shape_text(operand.shape()));
  }
  return terms;
}

Labels parse_result(const std::optional<std::string>& text, const std::vector<Term>& terms) {
  std::map<int64_t, int> counts;
  for (const Term& term : terms) {
    for (const int64_t label : term.labels) ++counts[label];
  }
  Labels implied;
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) implied.push_back(label);
  }
  if (!text) return implied;
  const GraphBuilder& builder = terms[0].value.builder();
  Labels labels = parse_labels(builder, *text, implied.empty() ? 0 : -implied[0]);
  for (const int64_t label : labels) {
    builder.require(counts.contains(label) && std::ranges::count(labels, label) == 1,
                    "each letter of the einsum result '{}' must occur once, and in an operand", *text);
  }
  return labels;
}

Value arranged(const Term& term, const Labels& order) {
  Shape axes;
  for (const int64_t label : order) axes.push_back(axis_of(term.labels, label));
  return term.value.transpose(axes);
}

Term take_diagonals(Term term) {
  for (int64_t second = term.value.rank() - 1; second > 0; --second) {
    const int64_t first = axis_of(term.labels, term.labels[second]);
    if (first == second) continue;
    const int64_t size = term.value.extent(first);
    term.value.builder().require(term.value.extent(second) == size, "axes with one einsum letter differ in size");
    const Value square = term.value.move_axis(second, first + 1);
    Shape flat = square.shape_with(first, size * size);
    flat.erase(flat.begin() + first + 1);
    term.value = square.reshape(flat).slice(first, 0, size, size + 1);
    term.labels.erase(term.labels.begin() + second);
  }
  return term;
}

Term sum_all_but(const Term& term, const Labels& kept) {
  Shape summed;
  Shape shape;
  Labels labels;
  for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
    if (contains(kept, term.labels[axis])) {
      labels.push_back(term.labels[axis]);
      shape.push_back(term.value.extent(axis));
    } else {
      summed.push_back(axis);
    }
  }
  return {term.value.reduce(Add, summed).reshape(shape), labels};
}

Term contract(Term left, Term right, const Labels& kept) {
  left = sum_all_but(left, joined(kept, right.labels));
  right = sum_all_but(right, joined(kept, left.labels));
  Labels batch;
  Labels rows;
  Labels depth;
  Labels columns = right.labels;
  erase_if(columns, [&](int64_t label) { return contains(left.labels, label); });
  for (const int64_t label : left.labels) {
    (!contains(right.labels, label) ? rows : contains(kept, label) ? batch : depth).push_back(label);
  }
  std::map<int64_t, Shape> sizes;
  for (const Term* term : {&left, &right}) {
    for (const int64_t label : term->labels) {
      sizes[label] =
          left.value.builder().broadcast_shape(sizes[label], {term->value.extent(axis_of(term->labels, label))});
    }
  }
  const auto shape_of = [&](const Labels& labels) {
    Shape shape;
    for (const int64_t label : labels) shape.push_back(sizes[label][0]);
    return shape;
  };
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    const Labels order = joined(batch, down, across);
    const Shape shape = joined(shape_of(batch), {element_count(shape_of(down)), element_count(shape_of(across))});
    return arranged(term, order).broadcast(shape_of(order)).reshape(shape);
  };
  const Value a = matrices(left, rows, depth);
  const Value b = matrices(right, depth, columns);
  const Labels labels = joined(batch, rows, columns);
  return {(a.extent(-1) == 1 ? a * b : matmul(a, b)).reshape(shape_of(labels)), labels};
}

}  // namespace

Value einsum(const std::string& equation, const std::vector<Value>& operands) {
  if (operands.empty()) fail(ErrorKind::Model, "einsum has no operands");
  std::string text = equation;
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Term> terms = parse_operands(text.substr(0, arrow), operands);
  const Labels result =
      parse_result(arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)), terms);
  Term total = take_diagonals(terms[0]);
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels kept = result;
    for (size_t later = next + 1; later < terms.size(); ++later) kept = joined(kept, terms[later].labels);
    total = contract(total, take_diagonals(terms[next]), kept);
  }
  return arranged(sum_all_but(total, result), result);
}

}  // namespace tilecast::compose
