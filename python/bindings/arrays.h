// NumPy arrays as formats, shapes and bytes. Every function here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "support/bytes.h"
#include "support/format.h"
#include "support/shape.h"

namespace tilecast {

// Of a numpy.dtype in either byte order; bfloat16 is that of ml_dtypes. Others are ErrorKind::Unsupported.
Format format_of(nanobind::handle dtype);
// A numpy.dtype. NumPy has none for Dlf16.
nanobind::object dtype_of(Format format);

struct BorrowedArray {
  Format format = Format::F32;
  Shape shape;
  Bytes bytes;  // dense, aligned and in the machine's byte order; any thread may release them, with or without the GIL
};

// Shares the array's memory if it is laid out that way, and copies it if not.
BorrowedArray borrow_array(nanobind::handle array);

struct NewArray {
  nanobind::object array;
  std::span<std::byte> bytes;
};

// A dense array, for the caller to fill.
NewArray new_array(Format format, const Shape& shape);

}  // namespace tilecast
