#include "profiler/json.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tilecast {
namespace {

using Json = nlohmann::ordered_json;

// A count is a mean over calls. It is an integer whenever it is whole, as it is when all calls are alike.
Json count(double mean) { return mean == std::floor(mean) ? Json(std::llround(mean)) : Json(mean); }

Json value_of(const TargetValue& value) {
  return std::visit([](const auto& each) { return Json(each); }, value);
}

Json record_of(const Reliance& reliance, double latency_us) {
  Json record;
  record["key"] = reliance.setting.key;
  record["value"] = value_of(reliance.setting.value);
  record["provenance"] = reliance.setting.provenance == Provenance::Fitted ? "weakly fitted" : "assumed";
  record["source"] = reliance.setting.source;
  record["time_us"] = reliance.time_us;
  record["share"] = reliance.time_us / latency_us;
  return record;
}

Json record_of(const ValidationSummary& validation) {
  Json record;
  record["points"] = validation.points;
  record["median_error"] = validation.median_error;
  record["p90_error"] = validation.p90_error;
  record["outside"] = validation.outside;
  return record;
}

Json record_of(const Mesh& mesh) {
  return {{"tensor", mesh.tensor}, {"pipeline", mesh.pipeline}, {"data", mesh.data}, {"expert", mesh.expert}};
}

Json record_of(const TimeSplit& split) {
  Json record;
  record["compute_us"] = split.compute_us;
  record["dma_us"] = split.dma_us;
  record["sync_us"] = split.sync_us;
  record["host_us"] = split.host_us;
  return record;
}

Json record_of(const LayerSummary& layer) {
  Json record;
  record["name"] = layer.name;
  record["kind"] = layer.kind;
  if (layer.precision) record["precision"] = std::string(precision_name(*layer.precision));
  if (layer.weights) record["weights"] = std::string(precision_name(*layer.weights));
  record["start_us"] = layer.start_us;
  record["time_us"] = layer.time_us;
  record["split"] = record_of(layer.split);
  record["macs"] = count(layer.macs);
  record["dram_bytes"] = count(layer.dram_bytes);
  record["energy_j"] = layer.energy_j;
  record["limit"] = layer.limit;
  return record;
}

Json record_of(const UsageSummary& usage) {
  Json record;
  record["device"] = usage.device;
  if (usage.chiplet >= 0) record["chiplet"] = usage.chiplet;
  record["macs"] = count(usage.macs);
  record["dram_bytes"] = count(usage.dram_bytes);
  record["engines_us"] = usage.engines_us;
  record["dma_us"] = usage.dma_us;
  record["tensor_us"] = usage.tensor_us;
  record["vector_us"] = usage.vector_us;
  return record;
}

Json record_of(const ProfiledCommand& command) {
  Json record;
  record["call"] = command.call;
  record["name"] = command.name;
  record["kind"] = std::string(name_of(command.kind));
  record["chiplet"] = command.chiplet;
  record["layer"] = command.layer;
  record["start_us"] = command.start_us;
  record["duration_us"] = command.duration_us;
  record["bytes"] = command.bytes;
  record["macs"] = command.macs;
  record["critical"] = command.critical;
  return record;
}

Json record_of(const ProfiledBlock& block) {
  Json record;
  record["chiplet"] = block.chiplet;
  record["shared"] = block.shared;
  record["layer"] = block.layer;
  record["address"] = block.address;
  record["bytes"] = block.bytes;
  record["start_us"] = block.start_us;
  record["duration_us"] = block.duration_us;
  return record;
}

Json record_of(const ProfiledEngines& engines) {
  Json record;
  record["chiplet"] = engines.chiplet;
  record["first_engine"] = engines.first_engine;
  record["engines"] = engines.engines;
  record["layer"] = engines.layer;
  record["start_us"] = engines.start_us;
  record["duration_us"] = engines.duration_us;
  record["tensor_us"] = engines.tensor_us;
  record["vector_us"] = engines.vector_us;
  return record;
}

Json record_of(const Diagram::Tensor& tensor) {
  constexpr auto kRoles = std::to_array({"activation", "weights", "state"});
  constexpr auto kPlaces = std::to_array({"host", "dram", "shared", "bands", "scratchpad"});
  Json record;
  record["name"] = tensor.name;
  record["role"] = kRoles[static_cast<size_t>(tensor.role)];
  record["format"] = std::string(name_of(tensor.format));
  record["element_bytes"] = size_bytes(tensor.format);
  record["shape"] = tensor.shape;
  record["places"] = Json::array();
  for (size_t place = 0; place < kPlaces.size(); ++place) {
    if (tensor.lies_in(static_cast<Diagram::Place>(place))) record["places"].push_back(kPlaces[place]);
  }
  return record;
}

Json record_of(const Diagram::Node& node) {
  Json record;
  record["name"] = node.name;
  record["kind"] = node.kind;
  record["sources"] = node.sources;
  record["inputs"] = node.inputs;
  record["outputs"] = node.outputs;
  return record;
}

Json record_of(const Diagram::Join& join) {
  Json record;
  record["name"] = join.name;
  record["parts"] = Json::array();
  for (const Diagram::Join::Part& part : join.parts) {
    record["parts"].push_back({{"node", part.node}, {"engine_us", microseconds(part.engine_ns)}, {"macs", part.macs}});
  }
  return record;
}

Json record_of(const Finding& finding) {
  Json record;
  record["cause"] = finding.cause;
  record["change"] = finding.change;
  for (const auto& [key, value] : finding.overrides) record["overrides"][key] = value_of(value);
  record["latency_us"] = finding.latency_us;
  record["gain"] = finding.gain;
  record["layer"] = finding.layer;
  return record;
}

Json list_of(const auto& items) {
  Json records = Json::array();
  for (const auto& item : items) records.push_back(record_of(item));
  return records;
}

Json record_of(const ProfiledEntry& called) {
  const Diagram& diagram = called.entry->diagram;
  Json record;
  record["model"] = called.executable->name;
  record["entry"] = called.entry->name;
  // An ordered object takes time to find each key's place, and there may be many.
  record["modules"] = Json::array();
  for (const auto& [layer, path] : called.executable->modules) record["modules"].push_back(Json::array({layer, path}));
  record["tensors"] = list_of(diagram.tensors);
  record["nodes"] = list_of(diagram.nodes);
  record["joins"] = list_of(diagram.joins);
  return record;
}

Json record_of(const Summary& summary) {
  Json commands = Json::object();
  for (const auto& [name, mean] : summary.commands) commands[name] = count(mean);

  Json record;
  record["target"] = summary.target;
  record["calibrated"] = summary.calibrated;
  record["precision"] = summary.precision;
  record["devices"] = summary.devices;
  record["parallel"] = record_of(summary.parallel);
  record["calls"] = summary.calls;
  record["in_flight"] = summary.in_flight;
  record["assumptions"] = summary.assumptions;
  record["rests_on"] = Json::array();
  for (const Reliance& each : summary.rests_on) record["rests_on"].push_back(record_of(each, summary.latency_us));
  record["validation"] = summary.validation ? record_of(*summary.validation) : Json();
  record["latency_us"] = summary.latency_us;
  record["driver_us"] = summary.driver_us;
  record["queued_us"] = summary.queued_us;
  record["device_us"] = summary.device_us;
  record["host_us"] = summary.host_us;
  record["stage_us"] = summary.stage_us;
  record["calls_per_s"] = summary.calls_per_s;
  record["bound_us"] = summary.bound_us;
  record["reference_us"] = summary.reference_us;
  record["floor_us"] = summary.floor_us;
  record["peak_macs_per_us"] = summary.peak_macs_per_us;
  record["peak_dram_bytes_per_us"] = summary.peak_dram_bytes_per_us;
  record["macs"] = count(summary.macs);
  record["dram_bytes"] = count(summary.dram_bytes);
  record["compulsory_bytes"] = count(summary.compulsory_bytes);
  record["dma_hidden"] = summary.dma_hidden;
  record["split"] = record_of(summary.split);
  record["energy_j"] = summary.energy ? Json(summary.energy->total_j()) : Json();
  record["power_w"] = summary.energy ? Json(summary.energy->power_w()) : Json();
  record["energy_split"] = summary.energy ? Json(summary.energy->split_j) : Json();
  record["host_ops"] = summary.host_ops;
  record["unquantised_ops"] = summary.unquantised_ops;
  record["host_reasons"] = summary.host_reasons;
  record["commands"] = commands;
  record["layers"] = list_of(summary.layers);
  if (!summary.energy) {
    for (Json& layer : record["layers"]) layer["energy_j"] = nullptr;
  }
  record["per_chiplet"] = list_of(summary.per_chiplet);
  record["per_device"] = list_of(summary.per_device);
  return record;
}

// A layer's name need not be UTF-8.
std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string to_json(const Summary& summary) { return text_of(record_of(summary)); }
std::string to_json(std::span<const ProfiledCommand> commands) { return text_of(list_of(commands)); }
std::string to_json(std::span<const ProfiledBlock> blocks) { return text_of(list_of(blocks)); }
std::string to_json(std::span<const ProfiledEngines> engines) { return text_of(list_of(engines)); }
std::string to_json(std::span<const ProfiledEntry> entries) {
  Json records = Json::array();
  for (const ProfiledEntry& entry : entries) records.push_back(record_of(entry));
  return text_of(records);
}
std::string to_json(std::span<const Finding> findings) { return text_of(list_of(findings)); }

}  // namespace tilecast
