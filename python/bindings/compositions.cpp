#include "compositions.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "graph/compositions/activations.h"
#include "graph/compositions/indexing.h"
#include "graph/compositions/integer_products.h"
#include "graph/compositions/math.h"
#include "graph/compositions/movement.h"
#include "graph/compositions/norms.h"
#include "graph/compositions/products.h"
#include "graph/compositions/quantisation.h"
#include "graph/compositions/recurrent.h"
#include "graph/compositions/reductions.h"
#include "graph/compositions/resize.h"
#include "graph/compositions/transposed_windows.h"
#include "graph/compositions/windows.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

using namespace compose;

void bind_elementwise(nb::class_<Value>& value) {
  value.def("negate", negate)
      .def("ceil", compose::ceil)
      .def("sign", sign)
      .def("invert", invert)
      .def("is_nan", is_nan)
      .def("clip", clip, "least"_a.none(), "most"_a.none())
      .def("modulo", modulo)
      .def("power", power)
      .def("shift_right", shift_right)
      .def("log", compose::log)
      .def("log1p", compose::log1p)
      .def("expm1", compose::expm1)
      .def("tan", compose::tan)
      .def("asin", compose::asin)
      .def("acos", compose::acos)
      .def("sinh", compose::sinh)
      .def("cosh", compose::cosh)
      .def("asinh", compose::asinh)
      .def("acosh", compose::acosh)
      .def("atanh", compose::atanh)
      .def("relu", relu)
      .def("leaky_relu", leaky_relu)
      .def("elu", elu)
      .def("hard_sigmoid", hard_sigmoid)
      .def("softplus", softplus)
      .def("softsign", softsign)
      .def("tanh_gelu", tanh_gelu)
      .def("quantise", quantise)
      .def("dequantise", dequantise)
      .def("spread_parameter", spread_parameter);
}

void bind_reductions(nb::class_<Value>& value) {
  value.def("softmax", softmax)
      .def("log_softmax", log_softmax)
      .def("mean", mean)
      .def("lp_norm", lp_norm)
      .def("log_sum_exp", log_sum_exp)
      .def("position_of", position_of, "extreme"_a, "axis"_a, "last"_a)
      .def("cumulate", cumulate, "op"_a, "axis"_a, "exclusive"_a, "reverse"_a)
      .def("standardise",
           [](const Value& x, const Shape& axes, double epsilon) {
             const Standardised result = standardise(x, axes, epsilon);
             return std::tuple(result.value, result.mean, result.inverse_deviation);
           })
      .def("rms_normalise", rms_normalise)
      .def("lp_normalise", lp_normalise)
      .def("scale_channels", scale_channels)
      .def("batch_norm", batch_norm)
      .def("standardise_groups", standardise_groups)
      .def("local_response_norm", local_response_norm);
}

void bind_movement(nb::module_& module, nb::class_<Value>& value) {
  nb::enum_<Border>(module, "Border")
      .value("EDGE", Border::Edge)
      .value("REFLECT", Border::Reflect)
      .value("WRAP", Border::Wrap);
  module.def("iota", compose::iota);
  value.def("along_axis", along_axis)
      .def("positions_along", positions_along)
      .def("flip", flip)
      .def("slice_between", slice_between)
      .def("take", take)
      .def("tile", tile)
      .def("pad_with", pad_with)
      .def("pad_border", pad_border)
      .def("depth_to_space", depth_to_space)
      .def("space_to_depth", space_to_depth)
      .def("gather_elements", gather_elements)
      .def("gather_slices", gather_slices)
      .def("one_hot", one_hot)
      .def("triangle", triangle);
}

void bind_products(nb::module_& module, nb::class_<Value>& value) {
  nb::class_<Sliding>(module, "Sliding")
      .def(nb::init<Shape, Shape, Shape, Shape, Shape>(), "kernel"_a, "strides"_a, "dilations"_a, "pads_before"_a,
           "pads_after"_a);
  module.def("einsum", einsum);
  value.def("matmul", matmul)
      .def("integer_matmul", integer_matmul)
      .def("integer_conv", integer_conv)
      .def("gemm", gemm, "right"_a, "addend"_a.none(), "alpha"_a, "beta"_a)
      .def("attention", attention, "k"_a, "v"_a, "mask"_a.none(), "causal_offset"_a.none(), "scale"_a)
      .def("max_pool_positions", max_pool_positions)
      .def("conv", conv, "weights"_a, "bias"_a.none(), "sliding"_a, "groups"_a)
      .def("conv_transpose", conv_transpose, "weights"_a, "bias"_a.none(), "sliding"_a, "groups"_a)
      .def("overlap_add", overlap_add)
      .def("max_pool", max_pool)
      .def("average_pool", average_pool)
      .def("lp_pool", lp_pool);
}

void bind_resize(nb::module_& module, nb::class_<Value>& value) {
  nb::enum_<Coordinates>(module, "Coordinates")
      .value("HALF_PIXEL", Coordinates::HalfPixel)
      .value("HALF_PIXEL_SYMMETRIC", Coordinates::HalfPixelSymmetric)
      .value("PYTORCH_HALF_PIXEL", Coordinates::PytorchHalfPixel)
      .value("TF_HALF_PIXEL", Coordinates::TfHalfPixel)
      .value("ALIGN_CORNERS", Coordinates::AlignCorners)
      .value("ASYMMETRIC", Coordinates::Asymmetric)
      .value("CROP", Coordinates::Crop);
  nb::enum_<Sampling>(module, "Sampling")
      .value("FLOOR", Sampling::Floor)
      .value("CEIL", Sampling::Ceil)
      .value("NEAREST_OR_FLOOR", Sampling::NearestOrFloor)
      .value("NEAREST_OR_CEIL", Sampling::NearestOrCeil)
      .value("LINEAR", Sampling::Linear)
      .value("CUBIC", Sampling::Cubic);
  nb::class_<Resampling>(module, "Resampling")
      .def(nb::init<Coordinates, Sampling>())
      .def_rw("cubic_coefficient", &Resampling::cubic_coefficient)
      .def_rw("antialias", &Resampling::antialias)
      .def_rw("exclude_outside", &Resampling::exclude_outside)
      .def_rw("crop_start", &Resampling::crop_start)
      .def_rw("crop_end", &Resampling::crop_end)
      .def_rw("outside", &Resampling::outside);
  value.def("resize", resize);
}

void bind_recurrent(nb::module_& module, nb::class_<Value>& value) {
  module.attr("MAX_UNROLLED_STEPS") = kMaxUnrolledSteps;
  nb::enum_<Cell>(module, "Cell")
      .value("PLAIN", Cell::Plain)
      .value("GRU", Cell::Gru)
      .value("GRU_RESET_LAST", Cell::GruResetLast)
      .value("LSTM", Cell::Lstm)
      .value("LSTM_COUPLED", Cell::LstmCoupled);
  using Optional = std::optional<Value>;
  nb::class_<RecurrentLayer>(module, "RecurrentLayer")
      .def(nb::init<Cell, Value, Value, Optional, Optional, decltype(RecurrentLayer::activations), bool>(), "cell"_a,
           "input_weights"_a, "hidden_weights"_a, "biases"_a.none(), "peepholes"_a.none(), "activations"_a,
           "reverse"_a);
  value.def(
      "unroll",
      [](const Value& x, const RecurrentLayer& layer, const Value& hidden, const Value& memory,
         const Optional& lengths) {
        const Unrolled result = unroll(x, layer, {hidden, memory}, lengths);
        return std::tuple(result.outputs, result.last.hidden, result.last.memory);
      },
      "layer"_a, "hidden"_a, "memory"_a, "lengths"_a.none());
}

}  // namespace

void bind_compositions(nb::module_& module, nb::class_<Value>& value) {
  bind_elementwise(value);
  bind_reductions(value);
  bind_movement(module, value);
  bind_products(module, value);
  bind_resize(module, value);
  bind_recurrent(module, value);
}

}  // namespace tilecast
