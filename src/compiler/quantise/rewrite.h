// Rewrites a graph once it is decided what to quantise, and how.
#pragma once

#include <map>
#include <vector>

#include "compiler/quantise/products.h"
#include "compiler/quantise/weights.h"

namespace tilecast {

struct QuantisationPlan {
  struct Choice {
    Product product;
    QuantisedWeights weights;
    bool reads_codes = false;  // of its source; else only its weights are narrow
  };

  Format activations = Format::I8;
  std::map<ValueId, double> scales;  // of the sources that get codes by calibration
  std::map<ValueId, Choice> choices;
  std::vector<bool> is_precise;  // for each value
};

Graph apply_quantisation(const Graph& graph, const QuantisationPlan& plan);

}  // namespace tilecast
