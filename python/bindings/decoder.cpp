// The description of a language model.
#include "graph/decoder/decoder.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "graph/elements.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

void bind_config(nb::module_& module) {
  nb::class_<RotaryConfig::Band>(module, "RotaryBand")
      .def(nb::init<double, double, double>(), "original_context"_a, "low_turns"_a, "high_turns"_a);
  nb::class_<RotaryConfig>(module, "RotaryConfig")
      .def(nb::init<double, double, std::optional<RotaryConfig::Band>>(), "theta"_a, "factor"_a = 1,
           "band"_a = nb::none());
  nb::class_<DecoderConfig>(module, "DecoderConfig")
      .def(nb::init<>())
      .def_rw("vocabulary", &DecoderConfig::vocabulary)
      .def_rw("hidden", &DecoderConfig::hidden)
      .def_rw("intermediate", &DecoderConfig::intermediate)
      .def_rw("heads", &DecoderConfig::heads)
      .def_rw("kv_heads", &DecoderConfig::kv_heads)
      .def_rw("head_size", &DecoderConfig::head_size)
      .def_rw("norm_epsilon", &DecoderConfig::norm_epsilon)
      .def_rw("rotary", &DecoderConfig::rotary)
      .def_rw("qkv_bias", &DecoderConfig::qkv_bias)
      .def_rw("output_bias", &DecoderConfig::output_bias)
      .def_rw("mlp_bias", &DecoderConfig::mlp_bias)
      .def_rw("qk_norm", &DecoderConfig::qk_norm)
      .def_rw("tied_embeddings", &DecoderConfig::tied_embeddings)
      .def_rw("window", &DecoderConfig::window)
      .def_rw("sliding", &DecoderConfig::sliding);
  nb::class_<DecoderSizes>(module, "DecoderSizes")
      .def(nb::init<int64_t, int64_t, int64_t>(), "batch"_a, "max_len"_a, "chunk"_a);
}

}  // namespace

void bind_decoder(nb::module_& module) {
  bind_config(module);
  nb::class_<Constant>(module, "Constant")
      .def(
          "__init__",
          [](Constant* self, nb::handle dtype, const Shape& shape, nb::handle data) {
            new (self) Constant(dense_constant(format_of(dtype), shape, borrow_array(data).bytes));
          },
          "dtype"_a, "shape"_a, "data"_a, "Borrows an array of bytes at any alignment.");
  nb::class_<Module>(module, "Module")
      .def_prop_ro("entry_count", [](const Module& self) { return self.entries.size(); })
      .def("graph", [](const Module& self, size_t entry) { return self.entries.at(entry).graph; });
  module.def("describe_decoder", &describe_decoder, "config"_a, "sizes"_a, "weights"_a.none(), WithoutGil());
  module.def("ring_rows", &ring_rows);
}

}  // namespace tilecast
