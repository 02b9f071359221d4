// The first source is the left matrix (rows x depth) and the second is the right one (depth x columns).
//
// With many rows, both are widened into fp32 panels that stay in cache. With few, each element of the right matrix is
// used too seldom to repay that, so it is converted in registers as it streams past.
//
// Bytes are multiplied in fp32 too, which is exact over one panel's depth. Their totals between panels are integers.
#include "tile_math/mac.h"

#include <memory>
#include <vector>

#include "support/shape.h"
#include "tile_math/floats.h"
#include "tile_math/read_ahead.h"
#include "tile_math/reduce.h"
#include "tile_math/simd/multiply.h"

namespace tilecast::tile_math {
namespace {

using simd::kFewRows;
using simd::kLeftRowFloats;
using simd::kMaxStripColumns;
using simd::kPanelDepth;

constexpr int64_t kPanelRows = 240;  // the left panel takes about half of a small second-level cache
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

Offsets operator+(Offsets offsets, const Offsets& more) { return Loop{1, more}.advance(offsets, 1); }

// The size of the fewest equal blocks, so that the last one is not a sliver.
int64_t even_block(int64_t total, int64_t limit, int64_t multiple) {
  return round_up(ceil_div(total, ceil_div(total, limit)), multiple);
}

static_assert(kPanelDepth * 255 * 128 <= 1 << 24, "fp32 must hold every partial sum of a panel of bytes");
static_assert(kFewRows * kStreamDepth <= kPanelRows * kLeftRowFloats);
static_assert(kFewRows * kStreamColumns <= kPanelRows * kMaxStripColumns);

struct Workspace {
  alignas(64) float left[kPanelRows * kLeftRowFloats];
  alignas(64) float right[kPanelDepth * kMaxStripColumns];
  alignas(64) float totals[kPanelRows * kMaxStripColumns];
  int64_t result_rows[kPanelRows];  // byte offsets
  int64_t total_rows[kPanelRows];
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
    for_each_block(rows, even_block(rows, kPanelRows, simd::kMostRowsAtOnce), [&](int64_t first, int64_t count) {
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
      for (int64_t row = 0; row < run.count; ++row) {
        work_.result_rows[run.position + row] = run.offsets[kResult] + row * row_.strides[kResult];
        work_.total_rows[run.position + row] = (run.position + row) * strip_ * kFloatBytes;
      }
    }
  }

  void multiply_panels(const Offsets& start) {
    const int64_t total_depth = roles_.depth.count();
    for_each_block(total_depth, even_block(total_depth, kPanelDepth, 16), [&](int64_t first, int64_t depth) {
      find_runs(roles_.depth, first, depth, work_.depth_runs);
      for (const Run& run : work_.depth_runs) {
        widen_left(start + run.offsets, run.count, float_plane(work_.left + run.position, kLeftRowFloats));
        for (int64_t step = 0; step < run.count; ++step) {
          work_.right_rows[run.position + step] = run.offsets[kSecond] + step * step_.strides[kSecond];
        }
      }
      std::fill_n(work_.right_rows + depth, simd::kStepsAhead, work_.right_rows[depth - 1]);
      for_each_strip(start, strip_, [&](const Offsets& at, int64_t columns) {
        multiply_strip(at, columns, depth, tile_.accumulate || first > 0);
      });
    });
  }

  // Fills the right panel, or says where multiplying is to fill it from.
  simd::Strip widen_right(const Offsets& at, int64_t columns, int64_t depth) {
    const Format format = tile_.formats[kSecond];
    if (columns == strip_ && tile_.is_dense(kSecond, column_) && is_vector_format(format) && rows_ >= rows_to_fill_) {
      return {format, tile_.source(kSecond, at), work_.right_rows};
    }
    // Leftovers in the unused columns could be subnormal, which is slow on some CPUs.
    if (columns < strip_) std::fill_n(work_.right, depth * strip_, 0.0f);
    for (const Run& run : work_.depth_runs) {
      widen(tile_.source_plane(kSecond, at + run.offsets, step_, column_), {run.count, columns},
            float_plane(work_.right + run.position * strip_, strip_));
    }
    return {};
  }

  void multiply_strip(const Offsets& at, int64_t columns, int64_t depth, bool accumulate) {
    const simd::Panels panels{work_.left,       work_.right, rows_, depth, widen_right(at, columns, depth),
                              &work_.read_ahead};
    if (is_integer()) {
      simd::multiply_panels(panels, reinterpret_cast<std::byte*>(work_.totals), work_.total_rows, false);
      return simd::add_to_integers(work_.totals, {rows_, columns}, tile_.result + at[kResult], work_.result_rows,
                                   column_.strides[kResult], accumulate);
    }
    if (columns == strip_ && tile_.is_dense(kResult, column_)) {
      return simd::multiply_panels(panels, tile_.result + at[kResult], work_.result_rows, accumulate);
    }
    const Result totals = float_plane(work_.totals, strip_);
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
  const int64_t strip_ = simd::strip_columns();
  const int64_t rows_to_fill_ = simd::rows_to_fill();
  Loops outer_columns_;
  // The innermost loop of the rows, the columns and the depth.
  const Loop row_;
  const Loop column_;
  const Loop step_;
  int64_t rows_ = 0;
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
