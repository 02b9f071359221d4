#include "host_ops/table.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "host_ops/ops.h"
#include "support/scalar_arithmetic.h"
#include "support/text.h"

namespace tilecast::host {

const Definition* find_op(std::string_view name) {
  static constexpr std::array kOps{
      &kTopK,     &kNonZero,    &kUnique,      &kScatterElements, &kScatterSlices, &kNonMaxSuppression,
      &kRoiAlign, &kGridSample, &kDeterminant, &kConstant,        &kElementwise,   &kGather,
      &kConcat,   &kReduce,     &kPad};
  const auto* found = std::ranges::find(kOps, name, &Definition::name);
  return found == kOps.end() ? nullptr : *found;
}

Signature signature_of(std::string_view name, const Arguments& call) {
  const Definition* op = find_op(name);
  require(op != nullptr, "there is no host op '{}'", printable(name));
  for (const Array& input : call.inputs) checked_size(input.shape);
  Signature signature = op->check(call);
  for (const Array& result : signature.results) checked_size(result.shape);
  return signature;
}

std::vector<Array> run(std::string_view name, const Arguments& call) {
  std::vector<Array> results = signature_of(name, call).results;
  for (Array& result : results) result.words.resize(result.size());
  find_op(name)->compute(call, results);
  return results;
}

void takes(const Arguments& call, size_t inputs, size_t attributes) {
  require(call.inputs.size() == inputs && call.attributes.size() == attributes, "it takes {} inputs and {} attributes",
          inputs, attributes);
}

int64_t whole(const Arguments& call, size_t attribute, int64_t least, int64_t most) {
  require(attribute < call.attributes.size(), "an attribute is missing");
  const double value = call.attributes[attribute];
  require(value >= static_cast<double>(least) && value <= static_cast<double>(most) && value == std::floor(value),
          "it is given {} where it needs a whole number from {} to {}", value, least, most);
  return static_cast<int64_t>(value);
}

Arithmetic arithmetic(const Arguments& call, size_t attribute) {
  return static_cast<Arithmetic>(whole(call, attribute, 0, std::ssize(kArithmetic) - 1));
}

int64_t checked_size(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxElements / count) {
      fail(ErrorKind::Unsupported, "the shape {} is beyond a host op's limit of {} elements", shape_text(shape),
           kMaxElements);
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return element_count(shape);
}

int64_t from_front(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent) {
    fail(ErrorKind::Run, "index {} is out of range for an axis of size {}", index, extent);
  }
  return index < 0 ? index + extent : index;
}

std::weak_ordering compare(const Array& x, int64_t left, int64_t right) {
  if (x.format == Format::U64) return static_cast<uint64_t>(x.words[left]) <=> static_cast<uint64_t>(x.words[right]);
  if (!is_float(x.format)) return x.words[left] <=> x.words[right];
  const double a = x.real(left);
  const double b = x.real(right);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) <=> std::isnan(b);
  return (a > b) <=> (a < b);
}

int64_t combine(Arithmetic op, Format format, int64_t left_word, int64_t right_word) {
  if (!is_float(format)) return compute(op, format, left_word, right_word);
  return std::bit_cast<int64_t>(
      compute(op, format, std::bit_cast<double>(left_word), std::bit_cast<double>(right_word)));
}

int64_t sorting_operations(int64_t count) {
  constexpr int64_t kPerComparison = 4;
  return kPerComparison * count * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count)));
}

}  // namespace tilecast::host
