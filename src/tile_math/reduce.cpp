// Vectors run along the first source's innermost loop. If that loop is folded, each row of a block gives one total;
// if it is kept, each element does.
#include "tile_math/reduce.h"

#include "support/scalar_arithmetic.h"
#include "tile_math/floats.h"
#include "tile_math/integers.h"
#include "tile_math/simd/elementwise.h"

namespace tilecast::tile_math {
namespace {

class FloatReduction {
 public:
  explicit FloatReduction(const Tile& tile) : tile_(tile) {
    const Loops loops = tile.loops.simplified(kFirst);
    for (const Loop& loop : loops) (loop.strides[kResult] == 0 ? folded_ : kept_).push_back(loop);
    folds_rows_ = loops.innermost().strides[kResult] == 0;
    const int64_t other_length = (folds_rows_ ? kept_ : folded_).innermost().count;
    if (loops.innermost().count < kShortRow && other_length >= kShortRow) folds_rows_ = !folds_rows_;
    columns_ = (folds_rows_ ? folded_ : kept_).take_innermost();
    rows_ = kept_.take_innermost();
  }

  void run() {
    const int64_t block_columns = std::min(columns_.count, kBlockFloats);
    kept_.for_each({}, [&](const Offsets& start) {
      for_each_block(rows_.count, kBlockFloats / block_columns, [&](int64_t row, int64_t rows) {
        if (folds_rows_) return fold_rows(rows_.advance(start, row), rows);
        for_each_block(columns_.count, block_columns, [&](int64_t column, int64_t columns) {
          fold_planes(columns_.advance(rows_.advance(start, row), column), {rows, columns});
        });
      });
    });
  }

 private:
  void fold_rows(const Offsets& start, int64_t rows) {
    const Result result = tile_.result_plane(start, {}, rows_);
    const Result totals = start_totals(result, {1, rows});
    folded_.for_each(start, [&](const Offsets& at) {
      for_each_block(columns_.count, kBlockFloats, [&](int64_t column, int64_t columns) {
        const Size size{rows, columns};
        simd::fold_rows(tile_.arithmetic, terms(columns_.advance(at, column), size), size, totals_);
      });
    });
    narrow(totals, {1, rows}, result);
  }

  void fold_planes(const Offsets& start, Size size) {
    const Result result = tile_.result_plane(start, rows_, columns_);
    const Result totals = start_totals(result, size);
    folded_.for_each(start, [&](const Offsets& at) {
      if (tile_.source_count == 2 && tile_.arithmetic == Arithmetic::Add) {
        simd::multiply_add({source(kFirst, at, size), source(kSecond, at, size), totals}, size, totals);
      } else {
        simd::apply(tile_.arithmetic, {totals, terms(at, size)}, size, totals);
      }
    });
    narrow(totals, size, result);
  }

  Result start_totals(const Result& result, Size size) {
    const Result totals = float_plane(totals_, size.columns);
    if (tile_.accumulate) {
      widen(result, size, totals);
    } else {
      const auto identity = static_cast<float>(float_identity(tile_.arithmetic));
      widen({Format::F32, reinterpret_cast<const std::byte*>(&identity)}, size, totals);
    }
    return totals;
  }

  Source source(int operand, const Offsets& at, Size size) {
    return as_floats(tile_.source_plane(operand, at, rows_, columns_), size, sources_[operand - kFirst]);
  }

  Source terms(const Offsets& at, Size size) {
    if (tile_.source_count == 1) return source(kFirst, at, size);
    const Result products = float_plane(products_, size.columns);
    simd::apply(Arithmetic::Mul, {source(kFirst, at, size), source(kSecond, at, size)}, size, products);
    return products;
  }

  const Tile& tile_;
  Loops kept_;
  Loops folded_;
  Loop rows_;
  Loop columns_;
  bool folds_rows_;
  alignas(64) float totals_[kBlockFloats];
  alignas(64) float sources_[2][kBlockFloats];
  alignas(64) float products_[kBlockFloats];
};

}  // namespace

void reduce(const Tile& tile) {
  if (tile.formats[kResult] != Format::F32) return reduce_integers(tile);
  FloatReduction(tile).run();
}

}  // namespace tilecast::tile_math
