// Low precision. A product with constant weights gets narrow *codes* for them, with a scale per output channel (per
// group, in four bits). In int8 and fp8 its input becomes codes too, with one scale. docs/precision.md has the rules.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compiler/ir/precise_values.h"
#include "compiler/options.h"
#include "compiler/quantise/rewrite.h"

namespace tilecast {

// Graphs that one quantiser has seen share their codes where they shared their weights.
class Quantiser {
 public:
  using Compiler = Executable (*)(const Graph&, const Target&, const CompileOptions&);

  // Refuses formats that the target lacks. `compile_probe` makes what the calibration data runs through.
  Quantiser(const Target& target, const CompileOptions& options, Compiler compile_probe);

  // The graphs that follow are one entry's. If it is cut into several, which calibration data cannot run through,
  // `optimised_whole` gives what to calibrate in their place.
  void begin_entry(std::function<Graph()> optimised_whole);
  Graph quantise(Graph optimised, const PreciseValues& precise = {});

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
  void choose_own_codes(QuantisationPlan& plan, const Product& product, bool has_codes) const;
  std::map<ValueId, double> calibrate(const Graph& graph, const std::vector<Product>& products);
  std::map<ValueId, double> measure_scales(const Graph& graph, const std::vector<Product>& products) const;
  std::map<ValueId, double> borrow_scales(const std::vector<Product>& products);

  const Target& target_;
  const CompileOptions& options_;
  Compiler compile_probe_;
  std::optional<Format> activations_;
  std::map<ConstantKey, Known> known_;
  std::optional<std::map<std::string, double>> scales_by_place_;  // from the calibration graph
  std::function<Graph()> optimised_whole_;
  std::map<std::string, int> product_counts_;  // by layer, in the entry's graphs so far
  std::map<ValueId, std::string> places_;      // in the last of them
  std::string timing_only_;
};

}  // namespace tilecast
