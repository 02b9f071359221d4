#include "target/consistency.h"

#include "support/error.h"

namespace tilecast {
namespace {

void check_engines(const Target& target, std::string_view origin) {
  if (target.engines() > kMaxEngines) {
    fail(ErrorKind::Target, "{}: clusters x engines_per_cluster must be at most {}, not {}", origin, kMaxEngines,
         target.engines());
  }
  if (!target.has_scratchpads() && target.engines() > 1) {
    fail(ErrorKind::Target,
         "{}: with sram_levels = 1 a chiplet's SRAM is its one engine's, but clusters x engines_per_cluster is {}. Set "
         "both to 1, and give engine.arrays for more arrays or chiplets for more cores",
         origin, target.engines());
  }
}

void check_formats(const Target::Engine& engine, std::string_view origin) {
  if (engine.f16_rate + engine.bf16_rate + engine.dlf16_rate + engine.f32_rate + engine.int8_rate + engine.fp8_rate ==
      0) {
    fail(ErrorKind::Target,
         "{}: engine.f16_rate, engine.bf16_rate, engine.dlf16_rate, engine.f32_rate, engine.int8_rate and "
         "engine.fp8_rate are all 0, so the array multiplies nothing. Raise one of them",
         origin);
  }
  if (engine.f32_as_bf16 && (engine.bf16_rate == 0 || engine.f32_rate == 0)) {
    fail(ErrorKind::Target, "{}: engine.f32_as_bf16 is true, but engine.{}_rate is 0. Change one of them", origin,
         engine.bf16_rate == 0 ? "bf16" : "f32");
  }
}

// An array without any 16-bit type leaves floats to the vector unit.
void check_float16(const Target& target, std::string_view origin) {
  const Target::Engine& engine = target.engine;
  const double rate = target.float16 == Format::F16    ? engine.f16_rate
                      : target.float16 == Format::Bf16 ? engine.bf16_rate
                                                       : engine.dlf16_rate;
  if (rate > 0 || engine.f16_rate + engine.bf16_rate + engine.dlf16_rate == 0) return;
  fail(ErrorKind::Target,
       "{0}: float16 is {1}, but engine.{1}_rate is 0 while the array has another 16-bit type. Change one of them",
       origin, name_of(target.float16));
}

void check_grid(std::string_view width_key, int64_t width, std::string_view count_key, int64_t count,
                std::string_view origin) {
  if (width == 0 || count % width == 0) return;
  fail(ErrorKind::Target, "{}: {} is {}, which does not divide {}, {}. Change one of them", origin, width_key, width,
       count_key, count);
}

}  // namespace

std::string_view why_absent(const Target& target, std::string_view key) {
  if (!target.has_scratchpads() && (key.starts_with("engine.scratchpad_") || key == "energy.scratchpad_pj")) {
    return "sram_levels is 1, so shared_memory is the only SRAM";
  }
  if (!target.has_host && (key.starts_with("host.") || key.starts_with("host_link.") || key == "energy.host_link_pj")) {
    return "has_host is false";
  }
  if (key == "engine.fill_cycles" && target.engine.dataflow == Dataflow::Broadcast) {
    return "engine.dataflow is broadcast, which has nothing to fill";
  }
  if (key == "engine.weight_load_cycles" && target.engine.dataflow != Dataflow::WeightStationary) {
    return "engine.dataflow is not weight-stationary";
  }
  if (key == "device_link.torus_width" && target.device_link.topology != Wiring::Torus) {
    return "device_link.topology is not torus";
  }
  return {};
}

void check_consistent(const Target& target, std::string_view origin) {
  check_engines(target, origin);
  check_formats(target.engine, origin);
  check_float16(target, origin);
  check_grid("mesh_width", target.mesh_width, "chiplets", target.chiplets, origin);
  check_grid("device_link.torus_width", target.device_link.torus_width, "device_link.max_devices",
             target.device_link.max_devices, origin);
}

}  // namespace tilecast
