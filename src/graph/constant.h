// A constant tensor, kept lazy: bytes as they came (or none at all), and the transforms still to apply.
#pragma once

#include <memory>

#include "support/bytes.h"
#include "support/format.h"
#include "support/shape.h"

namespace tilecast {

// Element i is source[view(i)], times scale->source[scale->view(i)] if there is a scale.
struct Constant {
  // Constants that share a source are views of the same weights, and are stored once where their layouts agree.
  struct Source {
    Format format = Format::F32;  // as stored; the graph's value may be of another float format
    int64_t elements = 0;
    Bytes bytes;                // none, for a model that is compiled for timing only
    bool keeps_format = false;  // on the chip, whatever the precision: the scales of quantised values need their range

    bool has_data() const { return elements == 0 || !bytes.data.empty(); }
  };

  std::shared_ptr<const Source> source;
  View view;                              // a broadcast stays a stride of 0
  std::shared_ptr<const Constant> scale;  // of the same shape, and without a scale of its own
};

}  // namespace tilecast
