#include "compiler/flow/layouts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "compiler/flow/stages.h"
#include "graph/queries.h"
#include "support/error.h"

namespace tilecast {
namespace {

template <typename Kind>
bool has_any(const Module& module) {
  return std::ranges::any_of(module.entries, [](const Module::Entry& entry) {
    return std::ranges::any_of(entry.graph.nodes, is_any_of<Kind>);
  });
}

void limit_stages(const Module& module, const CompileOptions& options, LayoutLimits& limits) {
  if (has_any<primitive::Control>(module)) {
    limits.why_stages = "a model with a branch or a loop cannot be cut into stages";
  } else if (const int64_t most = most_stages(module); options.workload && options.workload->layers <= most) {
    limits.stages = options.workload->layers;
    limits.why_stages = fmt::format("the model has {} layer{}", limits.stages, limits.stages == 1 ? "" : "s");
  } else {
    limits.stages = most;
    limits.why_stages = fmt::format(
        "the model can be cut into at most {}: each stage needs weights, and all the uses of its states", most);
  }
}

void limit_replicas(const Module& module, const CompileOptions& options, LayoutLimits& limits) {
  if (options.workload) {
    limits.replicas = options.workload->batch;
    limits.why_replicas = fmt::format("batch is {}, and each replica needs a sequence", limits.replicas);
  } else if (has_any<primitive::Update>(module)) {
    limits.why_replicas = "the model has state, which its replicas could not share";
  } else {
    limits.replicas = options.devices;
  }
}

// Empty if there is none.
std::string find_fault(const Mesh& mesh, int64_t devices, const LayoutLimits& limits) {
  if (mesh.devices() != devices) {
    return fmt::format("parallel {} takes {} device{}, but devices is {}", to_text(mesh), mesh.devices(),
                       mesh.devices() == 1 ? "" : "s", devices);
  }
  if (mesh.replica_devices() > limits.replica_devices) {
    return fmt::format("a replica would take {} devices, but the target links at most {}", mesh.replica_devices(),
                       limits.replica_devices);
  }
  if (mesh.pipeline > limits.stages) return fmt::format("pipeline is {}, but {}", mesh.pipeline, limits.why_stages);
  if (mesh.data > limits.replicas) return fmt::format("data is {}, but {}", mesh.data, limits.why_replicas);
  if (mesh.expert && limits.experts == 0) return "expert is set, but the model has no experts";
  if (mesh.expert && limits.experts % mesh.tensor != 0)
    return fmt::format("expert is set, but {} experts do not divide among tensor={}", limits.experts, mesh.tensor);
  return "";
}

}  // namespace

LayoutLimits limits_of(const Module& module, const Target& target, const CompileOptions& options) {
  LayoutLimits limits{.replica_devices = target.device_link.max_devices};
  limit_stages(module, options, limits);
  limit_replicas(module, options, limits);
  for (const Module::Entry& entry : module.entries) {
    for (const Node& node : entry.graph.nodes) {
      if (is_any_of<primitive::GroupedMatMul>(node))
        limits.experts = std::gcd(limits.experts, entry.graph[node.inputs[1]].type.shape.front());
    }
  }
  return limits;
}

std::vector<Mesh> list_layouts(int64_t devices, const LayoutLimits& limits) {
  std::vector<Mesh> layouts;
  for (auto tensor = static_cast<int32_t>(devices); tensor > 0; --tensor) {
    for (auto pipeline = static_cast<int32_t>(std::min(devices / tensor, limits.stages)); pipeline > 0; --pipeline) {
      const bool expert = tensor > 1 && limits.experts > 0 && limits.experts % tensor == 0;
      const Mesh mesh{tensor, pipeline, static_cast<int32_t>(devices) / tensor / pipeline, expert};
      if (mesh.devices() == devices && mesh.data <= limits.replicas && mesh.replica_devices() <= limits.replica_devices)
        layouts.push_back(mesh);
    }
  }
  return layouts;
}

std::string offer_layouts(const std::vector<Mesh>& layouts) {
  if (layouts.empty()) return "No layout of this model takes so many devices";
  std::vector<std::string> texts(layouts.size());
  std::ranges::transform(layouts, texts.begin(), [](const Mesh& mesh) { return to_text(mesh); });
  const int64_t devices = layouts.front().devices();
  return fmt::format("On {} device{}, parallel can be: {}", devices, devices == 1 ? "" : "s", fmt::join(texts, "; "));
}

void check_layout(const Module& module, const Target& target, const CompileOptions& options) {
  const Mesh mesh = options.mesh();
  if (mesh.is_tensor_alone() && mesh.tensor == options.devices) return;
  const LayoutLimits limits = limits_of(module, target, options);
  const std::string fault = find_fault(mesh, options.devices, limits);
  if (!fault.empty()) fail(ErrorKind::Input, "{}. {}", fault, offer_layouts(list_layouts(options.devices, limits)));
}

}  // namespace tilecast
