#include "graph/sizes.h"

#include <cmath>
#include <vector>

#include "graph/elements.h"
#include "graph/size_table.h"

namespace tilecast {
namespace {

// Traps, as an index out of range, unless the index is below `count`.
Value with_trap(const Value& size, const Value& index, int64_t count) {
  const Value zero = size.scalar(0).broadcast({count}).gather(index);
  size.builder().sizes().add_trap(zero);
  return size + zero;
}

}  // namespace

Value as_size(const Value& x) {
  const Value size = x.reshape({}).convert(Format::I64);
  return x.builder().contents(size) ? size : x.with(x.builder().sizes().simplified(size));
}

std::optional<int64_t> known_size(const Value& size) {
  const std::optional<Constant> known = size.builder().contents(as_size(size));
  return known ? std::optional(read_integers(*known)[0]) : std::nullopt;
}

bool is_whole(const Value& x) {
  const Interval ends = ends_of(x);
  return x.builder().sizes().has_formula(x) || (ends.least == ends.most && ends.least == std::floor(ends.least));
}

Interval ends_of(const Value& x) { return x.builder().sizes().ends(x); }

bool are_equal(const Value& a, const Value& b) { return a.builder().sizes().are_equal(as_size(a), as_size(b)); }

Value checked_size(const Value& size, const Value& holds) {
  if (known_size(holds) == 1) return as_size(size);
  const Value result = with_trap(as_size(size), select(holds, size.scalar(0), size.scalar(1)), 1);
  return known_size(size) ? result : as_size(result);
}

Value agreed_size(const Value& size, const Value& other) {
  if (ValueId{size} == ValueId{other}) return size;
  const Value both = size.with(size.builder().sizes().with_traps_of(as_size(size), as_size(other)));
  return are_equal(size, other) ? both : checked_size(both, size.apply(Arithmetic::Equal, other));
}

Value limited_size(const Value& size, int64_t most) {
  GraphBuilder& builder = size.builder();
  const Value given = as_size(size);
  const Interval ends = ends_of(given);
  if (ends.least >= 0 && ends.most <= real(most)) return given;
  builder.require(ends.least <= real(most) && ends.most >= 0, "a size must be from 0 to its bound of {}, but is {} {}",
                  most, ends.most < 0 ? "at most" : "at least", ends.most < 0 ? ends.most : ends.least);
  const LayerList layers = builder.layers();
  builder.set_layer(fmt::format("{}: size within its bound of {}", builder.layer_name(), most));
  const Value index =
      ends.least >= 0 ? given : select(given.apply(Arithmetic::Less, 0), given.scalar(real(most + 1)), given);
  const Value result = with_trap(given, index, most + 1);
  builder.set_layers(layers);
  builder.sizes().assume(result, {0, real(most)});
  const Value limited = as_size(result);
  builder.sizes().replace(given, limited);
  return limited;
}

}  // namespace tilecast
