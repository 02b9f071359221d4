#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <string>

#include "support/error.h"

namespace nb = nanobind;

namespace tilecast {
namespace {

struct NumpyType {
  Format format;
  const char* name;
};

constexpr std::array<NumpyType, 13> kNumpyTypes{{
    {Format::F32, "float32"},
    {Format::F16, "float16"},
    {Format::Bf16, "bfloat16"},
    {Format::F64, "float64"},
    {Format::I8, "int8"},
    {Format::U8, "uint8"},
    {Format::I16, "int16"},
    {Format::U16, "uint16"},
    {Format::I32, "int32"},
    {Format::U32, "uint32"},
    {Format::I64, "int64"},
    {Format::U64, "uint64"},
    {Format::Bool, "bool"},
}};

nb::module_ numpy() { return nb::module_::import_("numpy"); }

// The buffer protocol does not know bfloat16, so a dense array is always reached through a view of its bytes.
template <typename Byte>
nb::ndarray<Byte, nb::c_contig> byte_view(nb::handle dense) {
  return nb::cast<nb::ndarray<Byte, nb::c_contig>>(dense.attr("reshape")(-1).attr("view")("uint8"), false);
}

}  // namespace

Format format_of(nb::handle dtype) {
  const auto name = nb::cast<std::string>(dtype.attr("name"));
  for (const NumpyType& type : kNumpyTypes) {
    if (name == type.name) return type.format;
  }
  fail(ErrorKind::Unsupported, "tensors of type {} are not supported; use a float, integer or boolean type", name);
}

nb::object dtype_of(Format format) {
  // Importing ml_dtypes teaches NumPy the name.
  if (format == Format::Bf16) nb::module_::import_("ml_dtypes");
  for (const NumpyType& type : kNumpyTypes) {
    if (format == type.format) return numpy().attr("dtype")(type.name);
  }
  throw InternalError("a tensor in the chip's own format reached NumPy");
}

BorrowedArray borrow_array(nb::handle array) {
  const Format format = format_of(array.attr("dtype"));
  const nb::object dense = numpy().attr("require")(array, dtype_of(format), "CAE");
  // An ndarray's destructor takes the GIL.
  const auto view = std::make_shared<nb::ndarray<const uint8_t, nb::c_contig>>(byte_view<const uint8_t>(dense));
  return {format, nb::cast<Shape>(dense.attr("shape")), {std::as_bytes(std::span(view->data(), view->size())), view}};
}

NewArray new_array(Format format, const Shape& shape) {
  const nb::object array = numpy().attr("empty")(shape, dtype_of(format));
  const auto view = byte_view<uint8_t>(array);
  return {array, std::as_writable_bytes(std::span(view.data(), view.size()))};
}

}  // namespace tilecast
