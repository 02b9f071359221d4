// Host ops for constants, and for work that the engines can do too, but not in float64, or not as soon.
#include <algorithm>
#include <array>
#include <limits>

#include "host_ops/ops.h"
#include "support/scalar_arithmetic.h"

namespace tilecast::host {
namespace {

constexpr std::string_view kFasterThere = "it is faster there, by the cost model";
constexpr int kHalfWordBits = 32;
constexpr int64_t kHalfWordMask = std::numeric_limits<uint32_t>::max();

Format format_attribute(const Arguments& call, size_t attribute) {
  return static_cast<Format>(whole(call, attribute, 0, static_cast<int64_t>(Format::Bool)));
}

Signature check_constant(const Arguments& call) {
  Array result{format_attribute(call, 0), Shape(whole(call, 1, 0, std::ssize(call.attributes)))};
  for (int64_t axis = 0; axis < result.rank(); ++axis) result.shape[axis] = whole(call, 2 + axis, 0, kMaxElements);
  takes(call, 0, 2 + result.rank() + 2 * checked_size(result.shape));
  return {{result}};
}

void constant(const Arguments& call, std::span<Array> results) {
  size_t next = 2 + results[0].rank();
  for (int64_t& word : results[0].words) {
    word = whole(call, next, 0, kHalfWordMask) << kHalfWordBits | whole(call, next + 1, 0, kHalfWordMask);
    next += 2;
  }
}

int64_t converted(int64_t word, Format from, Format to) {
  std::array<std::byte, sizeof(int64_t)> source{};
  std::array<std::byte, sizeof(int64_t)> element{};
  write_integer(Format::I64, source.data(), word);
  if (is_float(from) || is_float(to)) {
    write_float(to, element.data(),
                read_float(is_float(from)        ? Format::F64
                           : from == Format::U64 ? from
                                                 : Format::I64,
                           source.data()));
  } else {
    write_integer(to, element.data(), word);
  }
  return is_float(to) ? std::bit_cast<int64_t>(read_float(to, element.data())) : read_integer(to, element.data());
}

Signature check_elementwise(const Arguments& call) {
  const ArithmeticInfo& info = info_of(arithmetic(call, 0));
  takes(call, info.sources, 2);
  const Array& last = call.inputs.back();
  for (const Array& input : call.inputs) require(input.shape == last.shape, "the operands must have one shape");
  require(info.domain == ArithmeticInfo::Any || is_float(last.format) == (info.domain == ArithmeticInfo::Floats),
          "{} does not work on {}", info.name, name_of(last.format));
  constexpr int64_t kSpecialOperations = 16;
  return {{{format_attribute(call, 1), last.shape}}, last.size() * (info.special ? kSpecialOperations : 1)};
}

void elementwise(const Arguments& call, std::span<Array> results) {
  const Arithmetic op = arithmetic(call, 0);
  const Array& last = call.inputs.back();
  for (size_t at = 0; at < last.words.size(); ++at) {
    int64_t word = call.inputs[0].words[at];
    if (op == Arithmetic::Select) {
      word = call.inputs[word != 0 ? 1 : 2].words[at];
    } else if (op != Arithmetic::Convert) {
      word = combine(op, last.format, word, last.words[at]);
    }
    results[0].words[at] = converted(word, last.format, results[0].format);
  }
}

int64_t elements_after(const Array& x, int64_t axis) { return element_count(std::span(x.shape).subspan(axis + 1)); }
int64_t elements_before(const Array& x, int64_t axis) { return element_count(std::span(x.shape).first(axis)); }

Signature check_gather(const Arguments& call) {
  takes(call, 2, 1);
  const Array& indices = call.inputs[1];
  require(!is_float(indices.format), "the indices must be integers");
  Shape shape = call.inputs[0].shape;
  shape.insert(shape.erase(shape.begin() + whole(call, 0, 0, std::ssize(shape) - 1)), indices.shape.begin(),
               indices.shape.end());
  return {{{call.inputs[0].format, shape}}, 4 * indices.size()};
}

void gather(const Arguments& call, std::span<Array> results) {
  const Array& table = call.inputs[0];
  const auto axis = static_cast<int64_t>(call.attributes[0]);
  const int64_t width = elements_after(table, axis);
  auto next = results[0].words.begin();
  for (int64_t outer = 0; next != results[0].words.end(); ++outer) {
    for (const int64_t index : call.inputs[1].words) {
      const int64_t row = outer * table.shape[axis] + from_front(index, table.shape[axis]);
      next = std::copy_n(table.words.begin() + row * width, width, next);
    }
  }
}

Signature check_concat(const Arguments& call) {
  takes(call, std::max<size_t>(call.inputs.size(), 1), 1);
  Array result{call.inputs[0].format, call.inputs[0].shape};
  const int64_t axis = whole(call, 0, 0, result.rank() - 1);
  for (const Array& part : call.inputs.subspan(1)) {
    Shape others = result.shape;
    if (part.rank() == result.rank()) others[axis] = part.shape[axis];
    require(part.shape == others, "the parts must agree on every other axis");
    result.shape[axis] += part.shape[axis];
  }
  return {{result}};
}

void concat(const Arguments& call, std::span<Array> results) {
  const auto axis = static_cast<int64_t>(call.attributes[0]);
  auto next = results[0].words.begin();
  for (int64_t outer = 0; outer < elements_before(results[0], axis); ++outer) {
    for (const Array& part : call.inputs) {
      const int64_t width = part.shape[axis] * elements_after(part, axis);
      next = std::copy_n(part.words.begin() + outer * width, width, next);
    }
  }
}

Signature check_pad(const Arguments& call) {
  require(!call.inputs.empty() && is_float(call.inputs[0].format), "it pads floats");
  Array result{call.inputs[0].format, call.inputs[0].shape};
  takes(call, 1, 2 * result.shape.size() + 2);
  for (int64_t at = 0; at < 2 * result.rank(); ++at) result.shape[at / 2] += whole(call, 2 + at, 0, kMaxElements);
  whole(call, 0, 0, kHalfWordMask);
  whole(call, 1, 0, kHalfWordMask);
  return {{result}};
}

void pad(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  std::ranges::fill(results[0].words,
                    whole(call, 0, 0, kHalfWordMask) << kHalfWordBits | whole(call, 1, 0, kHalfWordMask));
  const Shape strides = dense_strides(x.shape);
  for (int64_t at = 0; at < std::ssize(x.words); ++at) {
    int64_t place = 0;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const auto before = static_cast<int64_t>(call.attributes[2 + 2 * axis]);
      place = place * results[0].shape[axis] + before + at / strides[axis] % x.shape[axis];
    }
    results[0].words[place] = x.words[at];
  }
}

Signature check_reduce(const Arguments& call) {
  takes(call, 1, call.attributes.size());
  require(can_reduce(arithmetic(call, 0)), "this operation cannot reduce");
  Shape shape = call.inputs[0].shape;
  for (size_t at = 1; at < call.attributes.size(); ++at) shape[whole(call, at, 0, std::ssize(shape) - 1)] = 1;
  return {{{call.inputs[0].format, shape}}, call.inputs[0].size()};
}

void reduce(const Arguments& call, std::span<Array> results) {
  const Arithmetic op = arithmetic(call, 0);
  const Array& x = call.inputs[0];
  Array& result = results[0];
  std::ranges::fill(result.words,
                    is_float(x.format) ? std::bit_cast<int64_t>(float_identity(op)) : integer_identity(op, x.format));
  const Shape strides = dense_strides(x.shape);
  for (int64_t at = 0; at < std::ssize(x.words); ++at) {
    int64_t place = 0;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      place = place * result.shape[axis] + at / strides[axis] % result.shape[axis];
    }
    result.words[place] = combine(op, x.format, result.words[place], x.words[at]);
  }
}

}  // namespace

// The format, the rank, the shape, and each word as two halves, since a double cannot hold 64 bits.
std::vector<double> as_attributes(const Array& constant) {
  Shape numbers{static_cast<int64_t>(constant.format), constant.rank()};
  numbers.insert(numbers.end(), constant.shape.begin(), constant.shape.end());
  for (const int64_t word : constant.words) {
    numbers.insert(numbers.end(), {word >> kHalfWordBits & kHalfWordMask, word & kHalfWordMask});
  }
  return {numbers.begin(), numbers.end()};
}

const Definition kConstant{"constant", "", check_constant, constant};
const Definition kElementwise{"elementwise", kFasterThere, check_elementwise, elementwise};
const Definition kGather{"gather", kFasterThere, check_gather, gather};
const Definition kConcat{"concat", kFasterThere, check_concat, concat};
const Definition kPad{"pad", kFasterThere, check_pad, pad};
const Definition kReduce{"reduce", kFasterThere, check_reduce, reduce};

}  // namespace tilecast::host
