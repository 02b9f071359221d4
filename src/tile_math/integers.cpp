#include "tile_math/integers.h"

#include "support/scalar_arithmetic.h"

namespace tilecast::tile_math {
namespace {

int64_t read_bits(Format format, const std::byte* element) {
  if (format == Format::I64 || format == Format::U64) return read_as<int64_t>(element);
  if (format == Format::I32) return read_as<int32_t>(element);
  return read_integer(format, element);
}

// `domain` is I64 or U64, and says what the bits mean.
void write_bits(Format format, std::byte* element, int64_t bits, Format domain) {
  if (format == Format::I64 || format == Format::U64) return write_as(element, bits);
  if (format == Format::I32) return write_as(element, static_cast<int32_t>(bits));
  if (is_float(format) && domain == Format::U64 && bits < 0) {
    return write_float(format, element, static_cast<double>(static_cast<uint64_t>(bits)));
  }
  write_integer(format, element, bits);
}

int64_t read_source(const Tile& tile, int operand, const Offsets& at) {
  return operand > tile.source_count ? 0 : read_bits(tile.formats[operand], tile.source(operand, at));
}

int64_t evaluate(const Tile& tile, const Offsets& at, Format domain) {
  if (tile.arithmetic == Arithmetic::Convert) return read_source(tile, kFirst, at);
  if (tile.arithmetic != Arithmetic::Select) {
    return compute(tile.arithmetic, domain, read_source(tile, kFirst, at), read_source(tile, kSecond, at));
  }
  // A condition such as 0.5 is true, though it would truncate to 0.
  const bool holds = read_float(tile.formats[kFirst], tile.source(kFirst, at)) != 0;
  return read_source(tile, holds ? kSecond : kSecond + 1, at);
}

}  // namespace

void map_integers(const Tile& tile) {
  const Format domain = std::ranges::count(tile.value_formats(), Format::U64) > 0 ? Format::U64 : Format::I64;
  tile.loops.simplified(kResult).for_each({}, [&](const Offsets& at) {
    write_bits(tile.formats[kResult], tile.result + at[kResult], evaluate(tile, at, domain), domain);
  });
}

void reduce_integers(const Tile& tile) {
  const Format domain = tile.formats[kResult] == Format::U64 ? Format::U64 : Format::I64;
  const int64_t identity = integer_identity(tile.arithmetic, domain);
  Loops kept;
  Loops folded;
  for (const Loop& loop : tile.loops.simplified(kFirst)) (loop.strides[kResult] == 0 ? folded : kept).push_back(loop);
  kept.for_each({}, [&](const Offsets& start) {
    std::byte* result = tile.result + start[kResult];
    int64_t total = tile.accumulate ? read_bits(tile.formats[kResult], result) : identity;
    folded.for_each(start, [&](const Offsets& at) {
      int64_t term = read_source(tile, kFirst, at);
      if (tile.source_count == 2) term = compute(Arithmetic::Mul, domain, term, read_source(tile, kSecond, at));
      total = compute(tile.arithmetic, domain, total, term);
    });
    write_bits(tile.formats[kResult], result, total, domain);
  });
}

}  // namespace tilecast::tile_math
