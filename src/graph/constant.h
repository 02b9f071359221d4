// A constant tensor, kept lazy: bytes as they came (or none at all), and the transforms still to apply.
#pragma once

#include <memory>
#include <vector>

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
    std::vector<Bytes> parts;   // in place of `bytes`: equal runs of the elements that lie apart in memory

    bool has_data() const { return elements == 0 || !bytes.data.empty() || !parts.empty(); }
    int64_t part_elements() const { return parts.empty() ? elements : elements / std::ssize(parts); }
    const std::byte* element(int64_t at) const {
      if (parts.empty()) return bytes.data.data() + at * size_bytes(format);
      return parts[at / part_elements()].data.data() + at % part_elements() * size_bytes(format);
    }
  };

  std::shared_ptr<const Source> source;
  View view;                              // a broadcast stays a stride of 0
  std::shared_ptr<const Constant> scale;  // of the same shape, and without a scale of its own
};

}  // namespace tilecast
