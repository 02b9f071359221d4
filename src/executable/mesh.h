// How a model's work is laid out over devices.
//
// A *replica* is one copy of the model, and serves calls of its own. It is cut by layers into *stages*, which a call
// passes in turn. The `tensor` devices of a stage share out each of its ops. Devices are numbered by replica, then by
// stage.
#pragma once

#include <cstdint>
#include <string>

namespace tilecast {

// Replicas never talk, so device_link.max_devices bounds only each one. This bounds them all.
inline constexpr int32_t kMaxDevices = 1024;

struct Mesh {
  int32_t tensor = 1;
  int32_t pipeline = 1;
  int32_t data = 1;
  bool expert = false;  // each device of a stage holds whole experts, and not a part of every one
  int32_t idle = 0;     // further devices, which would only slow the model down

  int64_t devices() const { return replica_devices() * data + idle; }
  int64_t replica_devices() const { return int64_t{tensor} * pipeline; }
  bool is_tensor_alone() const { return devices() == tensor && !expert; }
  bool operator==(const Mesh&) const = default;
};

// As the command line takes it: "tensor=2,pipeline=4,expert".
std::string to_text(const Mesh& mesh);

}  // namespace tilecast
