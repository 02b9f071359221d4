// The first source is the left matrix (rows x depth) and the second is the right one (depth x columns).
//
// With many rows, both are widened into fp32 panels that stay in cache. With few, each element of the right matrix is
// used too seldom to repay that, so it is converted in registers as it streams past.
//
// The windows of a convolution overlap, so there the left matrix is widened once, as it lies: a *patch*.
//
// Bytes are multiplied in fp32 too, which is exact over one panel's depth. Their totals between panels are integers.
#include "tile_math/mac.h"

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "support/shape.h"
#include "tile_math/floats.h"
#include "tile_math/read_ahead.h"
#include "tile_math/reduce.h"
#include "tile_math/simd/multiply.h"
#include "tile_math/simd/multiply_sparse.h"

namespace tilecast::tile_math {
namespace {

using simd::kFewRows;
using simd::kMaxStripColumns;
using simd::kPanelDepth;

constexpr int64_t kPanelRows = 240;  // the left panel takes about half of a small second-level cache
// The extra cache line keeps the rows of a left panel in different cache sets.
constexpr int64_t kLeftRowFloats = kPanelDepth + 16;
constexpr int64_t kLongRun = 96;  // of depth: enough for a panel of its own
constexpr int64_t kLeastSparseRows = 16;
constexpr int64_t kStreamDepth = 4096;
constexpr int64_t kStreamColumns = 1024;

struct Roles {
  explicit Roles(const Tile& tile) {
    for (const Loop& loop : tile.loops) {
      Loops& role = loop.strides[kResult] == 0   ? depth
                    : loop.strides[kSecond] == 0 ? rows
                    : loop.strides[kFirst] == 0  ? columns
                                                 : batch;
      role.push_back(loop);
    }
    rows = rows.simplified(kFirst);
    columns = columns.simplified(kResult);
    depth = depth.simplified(kFirst);
  }

  Loops batch;
  Loops rows;
  Loops columns;
  Loops depth;
};

// Iterations that differ only in the innermost loop.
struct Run {
  int64_t position;  // within its block
  int64_t count;
  Offsets offsets;
};

void find_runs(const Loops& loops, int64_t first, int64_t count, std::vector<Run>& runs) {
  runs.clear();
  const int64_t length = loops.innermost().count;
  for (int64_t position = 0; position < count; position += runs.back().count) {
    const int64_t iteration = first + position;
    runs.push_back({position, std::min(length - iteration % length, count - position), loops.offsets_at(iteration)});
  }
}

void list_offsets(const Run& run, int operand, const Loop& loop, int64_t* offsets) {
  const int64_t stride = loop.strides[operand];
  std::generate_n(offsets + run.position, run.count,
                  [stride, offset = run.offsets[operand] - stride]() mutable { return offset += stride; });
}

Offsets operator+(Offsets offsets, const Offsets& more) { return Loop{1, more}.advance(offsets, 1); }

// The size of the fewest equal blocks, so that the last one is not a sliver.
int64_t even_block(int64_t total, int64_t limit, int64_t multiple) {
  return round_up(ceil_div(total, ceil_div(total, limit)), multiple);
}

static_assert(kPanelDepth * 255 * 128 <= 1 << 24, "fp32 must hold every partial sum of a panel of bytes");
static_assert(kFewRows * kStreamDepth <= kPanelRows * kLeftRowFloats);
static_assert(kFewRows * kStreamColumns <= kPanelRows * kMaxStripColumns);

struct Workspace {
  alignas(64) float left[kPanelRows * kLeftRowFloats + simd::kMaskSteps];  // a mask reads a whole number of steps
  alignas(64) float right[(kPanelDepth + simd::kStepsAhead) * kMaxStripColumns];
  alignas(64) float totals[kPanelRows * kMaxStripColumns];
  uint64_t masks[kPanelRows * simd::kMasksOfRow];
  int64_t result_rows[kPanelRows];  // byte offsets
  int64_t total_rows[kPanelRows];
  int64_t left_rows[kPanelRows];
  int64_t right_rows[kPanelDepth + simd::kStepsAhead];
  std::vector<Run> row_runs;
  std::vector<Run> depth_runs;
  ReadAhead read_ahead;
};

Workspace& thread_workspace() {
  thread_local const auto workspace = std::make_unique<Workspace>();
  return *workspace;
}

class Product {
 public:
  Product(const Tile& tile, const Roles& roles)
      : tile_(tile),
        roles_(roles),
        outer_columns_(roles.columns),
        row_(roles.rows.innermost()),
        column_(outer_columns_.take_innermost()),
        step_(roles.depth.innermost()) {}

  void run(std::span<const Upcoming> upcoming) {
    const int64_t rows = roles_.rows.count();
    const bool streams = rows <= kFewRows && !is_integer() && is_vector_format(tile_.formats[kSecond]) &&
                         (is_long_and_dense(column_) || is_long_and_dense(step_));
    if (!streams) work_.read_ahead.start(upcoming);
    for_each_block(rows, even_block(rows, kPanelRows, simd::kRowsAtOnce), [&](int64_t first, int64_t count) {
      select_rows(first, count);
      roles_.batch.for_each({}, [&](const Offsets& start) { streams ? stream(start) : multiply_panels(start); });
    });
  }

 private:
  bool is_integer() const { return tile_.formats[kResult] == Format::I32; }
  bool is_long_and_dense(const Loop& loop) const { return tile_.is_dense(kSecond, loop) && loop.count >= kShortRow; }

  void select_rows(int64_t first, int64_t count) {
    rows_ = count;
    find_runs(roles_.rows, first, count, work_.row_runs);
    for (const Run& run : work_.row_runs) {
      list_offsets(run, kResult, row_, work_.result_rows);
    }
  }

  void multiply_panels(const Offsets& start) {
    const bool has_patch = widen_patch(start);
    for (int64_t row = 0; row < rows_ && !has_patch; ++row) work_.left_rows[row] = row * kLeftRowFloats * kFloatBytes;
    const int64_t total_depth = roles_.depth.count();
    const int64_t stretch = has_long_runs() ? even_steps_ : total_depth;
    for (int64_t first = 0; first < total_depth; first += stretch) {
      for_each_block(stretch, even_block(stretch, kPanelDepth, 16), [&](int64_t step, int64_t depth) {
        select_depth(start, first + step, depth, has_patch);
        multiply_strips(start, depth, tile_.accumulate || first + step > 0);
      });
    }
  }

  void multiply_strips(const Offsets& start, int64_t depth, bool accumulate) {
    const int64_t width = simd::sparse_columns();
    simd::Panels panels{reinterpret_cast<const std::byte*>(left_),
                        work_.left_rows,
                        work_.right,
                        rows_,
                        width,
                        depth,
                        {},
                        &work_.read_ahead};
    const bool is_sparse = column_.count >= width && rows_ >= kLeastSparseRows && !is_integer() &&
                           has_vector_strips() && tile_.is_dense(kResult, column_) &&
                           simd::find_sparse_steps(panels, work_.masks);
    outer_columns_.for_each(start, [&](const Offsets& first) {
      int64_t column = 0;
      for (; is_sparse && column + width <= column_.count; column += width) {
        const Offsets at = column_.advance(first, column);
        panels.unread = {tile_.formats[kSecond], tile_.source(kSecond, at), work_.right_rows};
        simd::multiply_sparse(panels, work_.masks, work_.totals, tile_.result + at[kResult], work_.result_rows,
                              accumulate);
      }
      for (; column < column_.count; column += widest_) {
        multiply_strip(column_.advance(first, column), std::min(widest_, column_.count - column), depth, accumulate);
      }
    });
  }

  bool has_vector_strips() const {
    return tile_.is_dense(kSecond, column_) && is_vector_format(tile_.formats[kSecond]);
  }

  bool has_long_runs() const { return even_steps_ >= kLongRun; }

  // How many steps of depth lie evenly in the left matrix.
  int64_t count_even_steps() const {
    int64_t steps = step_.count;
    for (int level = roles_.depth.size() - 2;
         level >= 0 && roles_.depth[level].strides[kFirst] == steps * step_.strides[kFirst]; --level) {
      steps *= roles_.depth[level].count;
    }
    return steps;
  }

  // Widens all from the first element of the selected rows to their last, if that is much less than they read.
  bool widen_patch(const Offsets& start) {
    if (roles_.depth.size() < 2 || !has_long_runs() || !tile_.is_dense(kFirst, step_)) return false;
    const int64_t bytes = step_.strides[kFirst];
    if (bytes > kFloatBytes) return false;
    const auto is_regular = [&](const Loop& loop) {
      return loop.strides[kFirst] >= 0 && loop.strides[kFirst] % bytes == 0;
    };
    if (!std::ranges::all_of(roles_.rows, is_regular) || !std::ranges::all_of(roles_.depth, is_regular)) return false;
    for (const Run& run : work_.row_runs) list_offsets(run, kFirst, row_, work_.left_rows);
    const auto [first, last] = std::ranges::minmax(std::span(work_.left_rows, rows_));
    const int64_t depth = roles_.depth.count();
    const int64_t elements = (last - first + roles_.depth.offsets_at(depth - 1)[kFirst]) / bytes + 1;
    if (elements > std::min(rows_ * depth / 2, kPanelRows * kLeftRowFloats)) return false;
    widen({tile_.formats[kFirst], tile_.source(kFirst, start) + first, 0, bytes}, {1, elements},
          float_plane(work_.left, 0));
    const int64_t growth = kFloatBytes / bytes;
    for (int64_t row = 0; row < rows_; ++row) work_.left_rows[row] = (work_.left_rows[row] - first) * growth;
    return true;
  }

  void select_depth(const Offsets& start, int64_t first, int64_t depth, bool has_patch) {
    find_runs(roles_.depth, first, depth, work_.depth_runs);
    left_ = work_.left + (has_patch ? work_.depth_runs.front().offsets[kFirst] / step_.strides[kFirst] : 0);
    for (const Run& run : work_.depth_runs) {
      if (!has_patch)
        widen_left(start + run.offsets, run.count, float_plane(work_.left + run.position, kLeftRowFloats));
      list_offsets(run, kSecond, step_, work_.right_rows);
    }
    std::fill_n(work_.right_rows + depth, simd::kStepsAhead, work_.right_rows[depth - 1]);
  }

  // Fills the right panel, or says where multiplying is to fill it from.
  simd::Strip widen_right(const Offsets& at, int64_t columns, int64_t width, int64_t depth) {
    if (columns == widest_ && has_vector_strips() && rows_ >= simd::kRowsToFill) {
      return {tile_.formats[kSecond], tile_.source(kSecond, at), work_.right_rows};
    }
    // Leftovers in the unused columns could be subnormal, which is slow on some CPUs.
    if (columns < width) std::fill_n(work_.right, depth * width, 0.0f);
    for (const Run& run : work_.depth_runs) {
      widen(tile_.source_plane(kSecond, at + run.offsets, step_, column_), {run.count, columns},
            float_plane(work_.right + run.position * width, width));
    }
    return {};
  }

  void multiply_strip(const Offsets& at, int64_t columns, int64_t depth, bool accumulate) {
    const int64_t width = simd::strip_columns(columns);
    const simd::Panels panels{
        reinterpret_cast<const std::byte*>(left_), work_.left_rows,  work_.right, rows_, width, depth,
        widen_right(at, columns, width, depth),    &work_.read_ahead};
    if (!is_integer() && columns == width && tile_.is_dense(kResult, column_)) {
      return simd::multiply_panels(panels, tile_.result + at[kResult], work_.result_rows, accumulate);
    }
    for (int64_t row = 0; row < rows_; ++row) work_.total_rows[row] = row * width * kFloatBytes;
    if (is_integer()) {
      simd::multiply_panels(panels, reinterpret_cast<std::byte*>(work_.totals), work_.total_rows, false);
      return simd::add_to_integers(work_.totals, {rows_, columns}, tile_.result + at[kResult], work_.result_rows,
                                   column_.strides[kResult], accumulate);
    }
    const Result totals = float_plane(work_.totals, width);
    if (accumulate) read_result(at, columns, totals);
    simd::multiply_panels(panels, totals.data, work_.total_rows, accumulate);
    write_result(at, columns, totals);
  }

  void stream(const Offsets& start) {
    for_each_strip(start, kStreamColumns, [&](const Offsets& strip, int64_t columns) {
      const Result totals = float_plane(work_.totals, columns);
      if (tile_.accumulate) {
        read_result(strip, columns, totals);
      } else {
        std::fill_n(work_.totals, rows_ * columns, 0.0f);
      }
      for_each_block(roles_.depth.count(), kStreamDepth, [&](int64_t first, int64_t depth) {
        find_runs(roles_.depth, first, depth, work_.depth_runs);
        for (const Run& run : work_.depth_runs) {
          widen_left(strip + run.offsets, run.count, float_plane(work_.left, run.count));
          const Source right = tile_.source_plane(kSecond, strip + run.offsets, step_, column_);
          const simd::Stream stream{work_.left, right, work_.totals, rows_, run.count, columns};
          is_long_and_dense(column_) ? simd::stream_along_columns(stream) : simd::stream_along_depth(stream);
        }
      });
      write_result(strip, columns, totals);
    });
  }

  template <typename Body>
  void for_each_strip(const Offsets& start, int64_t width, const Body& body) const {
    outer_columns_.for_each(start, [&](const Offsets& at) {
      for_each_block(column_.count, width,
                     [&](int64_t column, int64_t columns) { body(column_.advance(at, column), columns); });
    });
  }

  void widen_left(const Offsets& at, int64_t depth, const Result& panel) const {
    for (const Run& run : work_.row_runs) {
      widen(tile_.source_plane(kFirst, at + run.offsets, row_, step_), {run.count, depth}, panel.from(run.position, 0));
    }
  }

  void read_result(const Offsets& at, int64_t columns, const Result& totals) const {
    for (const Run& run : work_.row_runs) {
      widen(tile_.result_plane(at + run.offsets, row_, column_), {run.count, columns}, totals.from(run.position, 0));
    }
  }

  void write_result(const Offsets& at, int64_t columns, const Result& totals) const {
    for (const Run& run : work_.row_runs) {
      narrow(totals.from(run.position, 0), {run.count, columns}, tile_.result_plane(at + run.offsets, row_, column_));
    }
  }

  const Tile& tile_;
  const Roles& roles_;
  Workspace& work_ = thread_workspace();
  const int64_t widest_ = simd::strip_columns(kMaxStripColumns);
  Loops outer_columns_;
  // The innermost loop of the rows, the columns and the depth.
  const Loop row_;
  const Loop column_;
  const Loop step_;
  const int64_t even_steps_ = count_even_steps();
  int64_t rows_ = 0;
  const float* left_ = nullptr;  // where the selected depth starts
};

// Vectors run along the columns, so those should be the many, and adjacent in the result.
bool is_better_transposed(const Tile& tile, const Roles& roles) {
  const int64_t rows = roles.rows.count();
  const int64_t columns = roles.columns.count();
  if (std::min(rows, columns) <= kFewRows) return columns < rows;
  return tile.is_dense(kResult, roles.rows.simplified(kResult).innermost());
}

}  // namespace

void mac(const Tile& tile, std::span<const Upcoming> upcoming) {
  const Roles roles(tile);
  if (roles.rows.count() == 1 && roles.columns.count() == 1) {
    Tile dot_products = tile;
    dot_products.arithmetic = Arithmetic::Add;
    return reduce(dot_products);
  }
  if (!is_better_transposed(tile, roles)) return Product(tile, roles).run(upcoming);
  Tile transposed = tile;
  transposed.swap_first_and_second();
  Product(transposed, Roles(transposed)).run(upcoming);
}

}  // namespace tilecast::tile_math
