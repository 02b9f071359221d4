// Loading an executable, and asking for its ports.
#include <array>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "support/text.h"

using namespace tilecast;
using namespace tilecast::c_api;

namespace {

constexpr auto kDtypes = std::to_array<std::pair<Format, tilecast_dtype>>({
    {Format::F32, TILECAST_FLOAT32},
    {Format::F16, TILECAST_FLOAT16},
    {Format::Bf16, TILECAST_BFLOAT16},
    {Format::F64, TILECAST_FLOAT64},
    {Format::I8, TILECAST_INT8},
    {Format::U8, TILECAST_UINT8},
    {Format::I16, TILECAST_INT16},
    {Format::U16, TILECAST_UINT16},
    {Format::I32, TILECAST_INT32},
    {Format::U32, TILECAST_UINT32},
    {Format::I64, TILECAST_INT64},
    {Format::U64, TILECAST_UINT64},
    {Format::Bool, TILECAST_BOOL},
});

tilecast_dtype dtype_of(const Port& port) {
  for (const auto& [format, dtype] : kDtypes) {
    if (format == port.format) return dtype;
  }
  fail(ErrorKind::File, "'{}' has the type {}, which no model's port has. Compile the model again",
       printable(port.name), name_of(port.format));
}

// The results point into `ports`.
std::vector<tilecast_port> described(const std::vector<Port>& ports) {
  std::vector<tilecast_port> results;
  for (const Port& port : ports) {
    results.push_back({port.name.c_str(), dtype_of(port), port.shape.size(), port.shape.data(),
                       static_cast<size_t>(element_count(port.shape) * size_bytes(port.format))});
  }
  return results;
}

const tilecast_port* port_at(const std::vector<tilecast_port>& ports, size_t index, std::string_view kind) {
  if (index >= ports.size()) {
    fail(ErrorKind::Input, "there is no {} {}: the model has {}, counted from 0", kind, index, ports.size());
  }
  return &ports[index];
}

}  // namespace

tilecast_status tilecast_load(const char* path, tilecast_executable** executable) {
  return give(executable, "executable", [&] {
    const auto shared = std::make_shared<const Executable>(load_executable(required(path, "path")));
    const Entry& entry = shared->entries.at(kMainEntry);
    return new tilecast_executable{shared, described(entry.inputs), described(entry.outputs)};
  });
}

void tilecast_executable_free(tilecast_executable* executable) { delete executable; }

size_t tilecast_input_count(const tilecast_executable* executable) {
  return executable == nullptr ? 0 : executable->inputs.size();
}

size_t tilecast_output_count(const tilecast_executable* executable) {
  return executable == nullptr ? 0 : executable->outputs.size();
}

tilecast_status tilecast_input_port(const tilecast_executable* executable, size_t index, const tilecast_port** port) {
  return give(port, "port", [&] { return port_at(required(executable, "executable")->inputs, index, "input"); });
}

tilecast_status tilecast_output_port(const tilecast_executable* executable, size_t index, const tilecast_port** port) {
  return give(port, "port", [&] { return port_at(required(executable, "executable")->outputs, index, "output"); });
}
