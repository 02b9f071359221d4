// Low precision. A product with constant weights gets narrow *codes* for them, with a scale per output channel (per
// group, in four bits). In int8 and fp8 its input becomes codes too, with one scale. docs/precision.md has the rules.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compiler/pipeline.h"
#include "compiler/quantise/rewrite.h"

namespace tilecast {

// Graphs that one quantiser has seen share their codes where they shared their weights.
class Quantiser {
 public:
  // Refuses formats that the target lacks.
  Quantiser(const Target& target, const CompileOptions& options);

  Graph quantise(Graph optimised);

  // Of the values that stay floats.
  Format float_precision() const;
  // If not empty, why the graphs so far cannot compute values.
  const std::string& timing_only() const { return timing_only_; }

 private:
  struct Known {
    Constant weights;  // keeps the key's addresses taken
    std::optional<QuantisedWeights> quantised;
  };

  bool choose(QuantisationPlan& plan, const Product& product, Format format, Scaling scaling, bool reads_codes);
  std::map<ValueId, double> calibrate(const Graph& graph, const std::vector<Product>& products);

  const Target& target_;
  const CompileOptions& options_;
  std::optional<Format> activations_;
  std::map<ConstantKey, Known> known_;
  std::string timing_only_;
};

}  // namespace tilecast
