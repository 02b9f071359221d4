// The layouts (executable/mesh.h) that a model allows on so many devices.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "graph/module.h"

namespace tilecast {

struct LayoutLimits {
  int64_t stages = 1;
  int64_t replicas = 1;
  int64_t replica_devices = 1;
  int64_t experts = 0;  // what the experts of every layer can be divided into; 0 if there are none
  // Each completes "pipeline is 4, but" or "data is 4, but".
  std::string why_stages;
  std::string why_replicas;
};

LayoutLimits limits_of(const Module& module, const Target& target, const CompileOptions& options);

// Those that use every device, the widest tensor first. Experts are spread wherever they can be.
std::vector<Mesh> list_layouts(int64_t devices, const LayoutLimits& limits);

// A sentence for a refusal.
std::string offer_layouts(const std::vector<Mesh>& layouts);

// Refuses (ErrorKind::Input) a layout that does not fit the devices or the model, and names those that would.
void check_layout(const Module& module, const Target& target, const CompileOptions& options);

}  // namespace tilecast
