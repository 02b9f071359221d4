#include "compiler/quantise/quantise.h"

#include <algorithm>
#include <set>

#include "compiler/quantise/magnitudes.h"
#include "graph/elements.h"
#include "graph/rewriter.h"
#include "isa/cost.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

// Any scale times alike.
constexpr double kUncalibratedScale = 1.0 / 16;
// A longer sum of products of bytes could overflow 32 bits.
constexpr int64_t kMostIntegerDepth = INT32_MAX / (UINT8_MAX * -INT8_MIN);

void check_target_has(const Target& target, std::optional<Format> format, std::string_view option) {
  if (!format || *format == target.float16 || array_rate(target, *format) > 0) return;
  const std::string_view name = precision_name(*format);
  fail(ErrorKind::Unsupported, "{0} is {1}, but {2} has no {1} (engine.{1}_rate is 0). Choose another format or target",
       option, name, printable(target.name));
}

bool fits_accumulator(const Graph& graph, const Product& product) {
  const Shape& shape = product.weights.view.shape;
  const bool is_conv = as<primitive::Conv>(graph[product.value]) != nullptr;
  return (is_conv ? element_count(shape) / shape.back() : shape[shape.size() - 2]) <= kMostIntegerDepth;
}

// Weights that are spared, or do not divide into groups, take eight bits instead of four.
Format storage_for(const Graph& graph, const Product& product, Format wanted, const Int4Recipe& recipe) {
  if (wanted != Format::I4Low) return wanted;
  const Node& node = graph[product.value];
  for (const int32_t layer : node.layers) {
    const auto ends_name = [&](const std::string& ending) { return graph.layer_names[layer].ends_with(ending); };
    if (std::ranges::any_of(recipe.spared, ends_name)) return Format::I8;
  }
  const Shape& shape = product.weights.view.shape;
  const auto* conv = as<primitive::Conv>(node);
  const bool has_groups = int4_group(shape[shape.size() - 2], recipe.group).has_value();
  return has_groups && (conv == nullptr || conv->groups == 1) ? wanted : Format::I8;
}

// What tells a product from the others in any graph of a model: its layer, and how many come before it there.
std::map<ValueId, std::string> places_of(const Graph& graph, std::map<std::string, int>& counts) {
  std::map<ValueId, std::string> places;
  for (const Product& product : find_products(graph)) {
    const LayerList& layers = graph[product.value].layers;
    const std::string layer = layers.empty() ? "" : graph.layer_names[layers.front()];
    places[product.value] = fmt::format("{} {}", layer, counts[layer]++);
  }
  return places;
}

std::set<ValueId> sources_without_codes(const std::vector<Product>& products) {
  std::set<ValueId> sources;
  for (const Product& product : products) {
    if (!product.own_coding) sources.insert(product.source);
  }
  return sources;
}

Constant without_data(const Constant& weights) { return dense_constant(Format::F32, weights.view.shape, {}); }

bool has_all_data(const Graph& graph) {
  return std::ranges::all_of(
      graph.nodes, [](const Node& node) { return constant_of(node) == nullptr || has_data(*constant_of(node)); });
}

// The graph with these values as its outputs, in fp32.
Graph probe_of(Graph graph, const std::set<ValueId>& values) {
  graph.outputs.clear();
  graph.counts.clear();
  for (ValueId value : values) {
    if (const Node node = graph[value]; node.type.format != Format::F32) {
      graph.nodes.push_back({primitive::Elementwise{}, {value}, {Format::F32, node.type.shape}, node.layers});
      value = static_cast<ValueId>(graph.nodes.size() - 1);
    }
    graph.outputs.push_back({fmt::format("activation {}", graph.outputs.size()), value});
  }
  return graph;
}

}  // namespace

Quantiser::Quantiser(const Target& target, const CompileOptions& options, Compiler compile_probe)
    : target_(target), options_(options), compile_probe_(compile_probe) {
  if (options.precision && size_bytes(*options.precision) == 1) activations_ = options.precision;
  if (options.timing_only) timing_only_ = "it was compiled without its weights";
  check_target_has(target, options.precision, "precision");
  check_target_has(target, options.weights, "weights");
  if (activations_ && options.weights && options.weights != activations_) {
    fail(ErrorKind::Input, "precision {0} multiplies {0} weights, so weights cannot be {1}. Leave one of them out",
         precision_name(*activations_), precision_name(*options.weights));
  }
  if (options.calibration && !activations_) {
    fail(ErrorKind::Input, "calibration data is only for the precisions int8 and fp8. Choose one, or leave it out");
  }
}

Format Quantiser::float_precision() const {
  return activations_ ? target_.float16 : options_.precision.value_or(target_.float16);
}

bool Quantiser::choose(QuantisationPlan& plan, const Product& product, Format format, Scaling scaling,
                       bool reads_codes) {
  if (format_rate(target_, format) == 0) return false;
  ConstantKey key = key_of(product.weights, format);
  key.insert(key.end(), {static_cast<int64_t>(scaling), product.is_by_expert ? 1 : 0});
  const auto [entry, is_new] = known_.try_emplace(std::move(key), Known{product.weights});
  std::optional<QuantisedWeights>& weights = entry->second.quantised;
  const bool needs_no_values = scaling == Scaling::ByRange && !timing_only_.empty();
  if (is_new) {
    const auto quantise = product.is_by_expert ? quantise_each : quantise_weights;
    weights =
        quantise(needs_no_values ? without_data(product.weights) : product.weights, format, scaling, options_.int4);
  }
  if (weights) plan.choices.emplace(product.value, QuantisationPlan::Choice{product, *weights, reads_codes});
  return weights.has_value();
}

// Codes that the tensor unit lacks stay as they are, for the vector unit to unpack.
void Quantiser::choose_own_codes(QuantisationPlan& plan, const Product& product, bool has_codes) const {
  const Format format = product.weights.source->format;
  if (format_rate(target_, format) == 0) return;
  plan.choices.emplace(product.value, QuantisationPlan::Choice{product,
                                                               {product.weights, product.own_scales.value(), {}},
                                                               has_codes && format == plan.activations});
}

std::map<ValueId, double> Quantiser::calibrate(const Graph& graph, const std::vector<Product>& products) {
  const std::set<ValueId> sources = sources_without_codes(products);
  if (sources.empty()) return {};
  if (options_.calibration && !options_.timing_only && has_all_data(graph)) {
    return options_.calibration_graph != nullptr || optimised_whole_ ? borrow_scales(products)
                                                                     : measure_scales(graph, products);
  }
  if (timing_only_.empty() && !options_.calibration && has_all_data(graph)) {
    timing_only_ = fmt::format("it was compiled in {} without calibration data", precision_name(*activations_));
  }
  std::map<ValueId, double> scales;
  for (const ValueId source : sources) scales[source] = kUncalibratedScale;
  return scales;
}

std::map<ValueId, double> Quantiser::borrow_scales(const std::vector<Product>& products) {
  if (!scales_by_place_) {
    const Graph calibrated = options_.calibration_graph != nullptr ? *options_.calibration_graph : optimised_whole_();
    const std::vector<Product> all = find_products(calibrated);
    const std::map<ValueId, double> measured = measure_scales(calibrated, all);
    std::map<std::string, int> counts;
    const std::map<ValueId, std::string> places = places_of(calibrated, counts);
    scales_by_place_.emplace();
    for (const Product& product : all) {
      if (measured.contains(product.source))
        scales_by_place_->emplace(places.at(product.value), measured.at(product.source));
    }
  }
  std::map<ValueId, double> scales;
  for (const Product& product : products) {
    const auto found = scales_by_place_->find(places_.at(product.value));
    if (found != scales_by_place_->end()) scales[product.source] = std::max(scales[product.source], found->second);
  }
  return scales;
}

std::map<ValueId, double> Quantiser::measure_scales(const Graph& graph, const std::vector<Product>& products) const {
  const std::set<ValueId> sources = sources_without_codes(products);
  std::map<ValueId, double> scales;
  if (sources.empty()) return scales;
  std::vector<Magnitudes> seen(sources.size());
  const auto devices = static_cast<int32_t>(options_.mesh().replica_devices());
  const CompileOptions plain{.precision = float_precision(), .devices = devices, .poll = options_.poll};
  options_.calibration(std::make_shared<const Executable>(compile_probe_(probe_of(graph, sources), target_, plain)),
                       [&](size_t output, std::span<const float> values) { seen.at(output).add(values); });
  // Convolutions average over a few clipped values. The outliers that a transformer's matmuls read carry meaning.
  std::set<ValueId> unclipped;
  for (const Product& product : products) {
    if (as<primitive::Conv>(graph[product.value]) == nullptr) unclipped.insert(product.source);
  }
  auto magnitudes = seen.begin();
  for (const ValueId source : sources) {
    const std::optional<double> scale = magnitudes++->scale_for(*activations_, !unclipped.contains(source));
    if (scale) scales[source] = *scale;
  }
  return scales;
}

void Quantiser::begin_entry(std::function<Graph()> optimised_whole) {
  optimised_whole_ = std::move(optimised_whole);
  product_counts_.clear();
  if (options_.calibration_graph == nullptr) scales_by_place_.reset();
}

Graph Quantiser::quantise(Graph optimised, const PreciseValues& precise) {
  const Graph& graph = optimised;
  if (options_.calibration) places_ = places_of(graph, product_counts_);
  QuantisationPlan plan{.activations = activations_.value_or(Format::I8), .is_precise = precise.find(graph)};
  const std::vector<Product> products = find_products(graph);
  std::vector<Product> rest;
  const bool takes_own_scales = options_.precision.value_or(Format::I8) == Format::I8;
  for (Product product : products) {
    const bool is_real = is_float(graph[product.value].type.format);
    if (product.own_coding && (takes_own_scales || !is_real) && fits_accumulator(graph, product) &&
        choose(plan, product, Format::I8, is_real ? Scaling::Own : Scaling::None, true)) {
      continue;
    }
    const bool is_symmetric = product.own_coding && product.own_coding->zero_point == 0;
    if (!is_symmetric || plan.activations != Format::I8) product.own_coding.reset();
    if (is_real && !multiplies_precisely(graph[product.value], plan.is_precise)) rest.push_back(std::move(product));
  }
  // A model that is quantised already has chosen what stays wide, and needs no data.
  if (activations_ && (plan.choices.empty() || options_.calibration)) plan.scales = calibrate(graph, rest);
  for (const Product& product : rest) {
    const bool has_codes = activations_ && (product.own_coding || plan.scales.contains(product.source)) &&
                           fits_accumulator(graph, product);
    if (product.own_scales) {
      choose_own_codes(plan, product, has_codes);
      continue;
    }
    if (has_codes && choose(plan, product, plan.activations, Scaling::ByRange, true)) continue;
    if (options_.weights)
      choose(plan, product, storage_for(graph, product, *options_.weights, options_.int4), Scaling::ByRange, false);
  }
  return plan.choices.empty() ? std::move(optimised) : apply_quantisation(graph, plan);
}

}  // namespace tilecast
