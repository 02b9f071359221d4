#include "graph/bounded.h"

#include <algorithm>
#include <cmath>

#include "graph/compositions/movement.h"
#include "graph/size_table.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// An extent of 1 would be squeezed and broadcast as if it were the real one.
constexpr int64_t kLeastExtent = 2;

Counts counts_beside(const Value& x, const Shape& axes) {
  Counts counts = counts_of(x);
  for (const int64_t axis : axes) counts.erase(x.axis(axis));
  return counts;
}

Value with_live_part(const Value& whole, const Counts& counts) {
  GraphBuilder& builder = whole.builder();
  std::map<int64_t, SizeTable::Envelope> envelopes;
  for (const auto& [axis, count] : counts) envelopes[axis] = builder.sizes().envelope(count);
  const ValueId value = builder.alias(whole);
  for (const auto& [axis, envelope] : envelopes) {
    const double most = std::min(builder.sizes().ends(envelope.root).most, real(kMaxBound));
    builder.note_live_part({value, axis, envelope.root, envelope.slope, envelope.offset}, std::llround(most));
  }
  return whole.with(value);
}

Value masked(const Value& x, const Shape& axes, const Value& fill) {
  std::optional<Value> is_live;
  for (const int64_t axis : axes) {
    if (!is_bounded(x, axis)) continue;
    const Value own = compose::positions_along(x, axis).apply(Less, size_along(x, axis));
    is_live = is_live ? is_live->apply(And, own) : own;
  }
  return is_live ? select(*is_live, padded(x), fill) : padded(x);
}

Value identity_for(const Value& x, Arithmetic op) { return x.with(x.builder().identity({x.format(), {}}, op)); }

}  // namespace

Value slide_bounded(const Value& x, Arithmetic op, const Shape& kernel, const SlidingWindow& window,
                    const Shape& pads_after, const std::function<ValueId(ValueId)>& slide) {
  if (is_bounded(x, -1)) refuse_bounded(x.builder(), "the channels of a convolution or a pool");
  Counts counts = counts_of(x);
  Shape reached;
  for (auto& [axis, count] : counts) {
    if (axis == 0) continue;
    const int64_t stride = window.strides[axis - 1];
    const int64_t reach = (kernel[axis - 1] - 1) * window.dilations[axis - 1] + 1;
    const int64_t spare = window.pads_before[axis - 1] + pads_after[axis - 1] - reach + stride;
    count = as_size((count + real(spare)).apply(Max, 0) / real(stride));
    if (pads_after[axis - 1] > 0) reached.push_back(axis);
  }
  return bounded(x.with(slide(hidden_padding(x, reached, op))), counts);
}

void align_bounds(GraphBuilder& builder, ValueList& operands) {
  std::map<int64_t, int64_t> extents;
  for (const ValueId operand : operands) {
    const Value x(builder, operand);
    for (const auto& [axis, count] : counts_of(x)) {
      int64_t& extent = extents[axis - x.rank()];
      extent = std::max(extent, x.extent(axis));
    }
  }
  for (ValueId& operand : operands) {
    const Value x(builder, operand);
    const Counts counts = counts_of(x);
    Value whole = padded(x);
    for (const auto& [axis, count] : counts) whole = with_extent(whole, axis, extents[axis - x.rank()]);
    if (whole.shape() != x.shape()) operand = bounded(whole, counts);
  }
}

Value bounded(const Value& x, int64_t axis, const Value& count) { return bounded(x, {{x.axis(axis), count}}); }

Value bounded(const Value& x, const Counts& counts) {
  if (counts.empty()) return x;
  GraphBuilder& builder = x.builder();
  Counts all = counts_of(x);
  Value whole = padded(x);
  for (const auto& [axis, count] : counts) {
    all.erase(axis);
    const Value size = as_size(count);
    if (const std::optional<int64_t> known = known_size(size)) {
      whole = whole.slice(axis, 0, *known);
    } else if (whole.extent(axis) > 0) {
      builder.sizes().assume(size, {0, real(whole.extent(axis))});
      all.emplace(axis, as_size(size));
      whole = with_extent(whole, axis, std::max(whole.extent(axis), kLeastExtent));
    }
  }
  if (all.empty()) return whole;
  GraphBuilder::Bound bound{with_live_part(whole, all)};
  for (const auto& [axis, count] : all) bound.counts.emplace(axis, count);
  return x.with(builder.with_bound(bound));
}

Value refitted(const Value& x, int64_t axis, const Value& count) {
  const Value size = as_size(count);
  const double most = ends_of(size).most;
  x.builder().require(most <= real(kMaxBound), "a size has no bound");
  const Value whole = with_extent(padded(x), axis, std::max<int64_t>(std::llround(most), 0));
  Counts counts = counts_of(x);
  counts.insert_or_assign(x.axis(axis), size);
  return bounded(whole, counts);
}

Value with_extent(const Value& whole, int64_t axis, int64_t extent) {
  const int64_t more = extent - whole.extent(axis);
  return more > 0 ? whole.pad(axis, 0, more) : whole.slice(axis, 0, extent);
}

Value padded(const Value& x) {
  const GraphBuilder::Bound* bound = x.builder().bound_of(x);
  return bound != nullptr ? x.with(bound->whole) : x;
}

Value padded(const Value& x, const Value& fill) { return masked(x, axis_range(0, x.rank()), fill); }

Value padded_along(const Value& x, const Shape& axes) { return bounded(padded(x), counts_beside(x, axes)); }

Value padded_along(const Value& x, const Shape& axes, const Value& fill) {
  return bounded(masked(x, axes, fill), counts_beside(x, axes));
}

Value neutrally_padded(const Value& x, const Shape& axes, Arithmetic op) {
  return padded_along(x, axes, identity_for(x, op));
}

Value hidden_padding(const Value& x, const Shape& axes, Arithmetic op) {
  return bounded_axis(x) ? with_live_part(masked(x, axes, identity_for(x, op)), counts_of(x)) : x;
}

Counts counts_of(const Value& x) {
  Counts counts;
  if (const GraphBuilder::Bound* bound = x.builder().bound_of(x)) {
    for (const auto& [axis, count] : bound->counts) counts.emplace(axis, x.with(count));
  }
  return counts;
}

std::optional<int64_t> bounded_axis(const Value& x) {
  const GraphBuilder::Bound* bound = x.builder().bound_of(x);
  return bound != nullptr ? std::optional(bound->counts.begin()->first) : std::nullopt;
}

bool is_bounded(const Value& x, int64_t axis) {
  const GraphBuilder::Bound* bound = x.builder().bound_of(x);
  return bound != nullptr && bound->counts.contains(x.axis(axis));
}

Value size_along(const Value& x, int64_t axis) {
  if (is_bounded(x, axis)) return x.with(x.builder().bound_of(x)->counts.at(x.axis(axis)));
  return x.with(x.builder().integers({Format::I64, {}}, {x.extent(axis)}));
}

Value shape_of(const Value& x, int64_t first_axis, int64_t end_axis) {
  std::vector<Value> sizes{x.indices({})};
  for (int64_t axis = first_axis; axis < end_axis; ++axis) sizes.push_back(size_along(x, axis).reshape({1}));
  return concat(sizes, 0);
}

void refuse_bounded(const GraphBuilder& builder, std::string_view what) {
  builder.refuse(ErrorKind::Unsupported,
                 fmt::format("{} cannot work along an axis whose size depends on data; cut the model before this "
                             "layer, and do the rest on its outputs",
                             what));
}

}  // namespace tilecast
