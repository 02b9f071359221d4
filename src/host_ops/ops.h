// The rows of the table, and what they share. Each comment reads: (inputs) [attributes] -> results.
#pragma once

#include <compare>

#include "host_ops/table.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tilecast::host {

extern const Definition kTopK;     // (x) [k, largest] -> values, indices; along the last axis
extern const Definition kNonZero;  // (x) -> indices [rank, n], count
extern const Definition kUnique;   // (rows [n, width]) [sorted] -> rows, first indices, inverse, occurrences, count

// Without a reduction, which is Arithmetic::Convert, the last update wins.
extern const Definition kScatterElements;  // (x, indices, updates) [reduction, axis] -> x
extern const Definition kScatterSlices;    // (x, indices [n, coordinates], updates [n, ...], count) [reduction] -> x

// (boxes, scores, overlap threshold, score threshold) [most per class, centred] -> [n, 3] of batch, class, box; count
extern const Definition kNonMaxSuppression;
// (x, regions, batch indices) [height, width, samples, scale, half pixel, maximum] -> pooled
extern const Definition kRoiAlign;
// (x, grid) [GridInterpolation, GridPadding, align corners] -> sampled
extern const Definition kGridSample;
extern const Definition kDeterminant;  // (x) -> one for each matrix

extern const Definition kConstant;     // () [see as_attributes] -> x
extern const Definition kElementwise;  // (operands) [Arithmetic, Format] -> result
extern const Definition kGather;       // (table, indices) [axis] -> result
extern const Definition kConcat;       // (parts) [axis] -> result
extern const Definition kPad;          // (x) [the fill's two half words, (before, after)...] -> result
extern const Definition kReduce;       // (x) [Arithmetic, axes...] -> result

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) fail(ErrorKind::Model, message, std::forward<Args>(args)...);
}

void takes(const Arguments& call, size_t inputs, size_t attributes);
// An attribute that must be a whole number from `least` to `most`.
int64_t whole(const Arguments& call, size_t attribute, int64_t least, int64_t most);
Arithmetic arithmetic(const Arguments& call, size_t attribute);
// Refuses a shape beyond kMaxElements, without overflowing.
int64_t checked_size(const Shape& shape);
// A negative index counts from the end.
int64_t from_front(int64_t index, int64_t extent);

// NaN is above every number.
std::weak_ordering compare(const Array& x, int64_t left, int64_t right);
int64_t combine(Arithmetic op, Format format, int64_t left_word, int64_t right_word);
int64_t sorting_operations(int64_t count);

}  // namespace tilecast::host
