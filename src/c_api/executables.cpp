// Loading an executable, and asking for its entries and ports.
#include <array>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "executable/entries.h"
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

const tilecast_port* const* describe_ports(const std::vector<Port>& ports, tilecast_executable& owner) {
  std::vector<const tilecast_port*>& list = owner.port_lists.emplace_back();
  for (const Port& port : ports) {
    owner.ports.push_back({port.name.c_str(), dtype_of(port), port.shape.size(), port.shape.data(),
                           static_cast<size_t>(element_count(port.shape) * size_bytes(port.format))});
    list.push_back(&owner.ports.back());
  }
  return list.data();
}

size_t checked_index(size_t index, size_t count, std::string_view kind) {
  if (index >= count) fail(ErrorKind::Input, "there is no {} {}: the model has {}, counted from 0", kind, index, count);
  return index;
}

std::vector<Shape> shapes_of(std::span<const tilecast_shape> given) {
  std::vector<Shape> shapes;
  for (const tilecast_shape& shape : given) {
    if (shape.rank > 0) required(shape.sizes, fmt::format("shapes[{}].sizes", shapes.size()));
    shapes.emplace_back(shape.sizes, shape.sizes + shape.rank);
  }
  return shapes;
}

}  // namespace

tilecast_status tilecast_load(const char* path, tilecast_executable** executable) {
  return give(executable, "executable", [&] {
    auto loaded = std::make_unique<tilecast_executable>();
    loaded->shared = std::make_shared<const Executable>(load_executable(required(path, "path")));
    for (const Entry& entry : loaded->shared->entries) {
      loaded->entries.push_back({entry.name.c_str(), entry.inputs.size(), describe_ports(entry.inputs, *loaded),
                                 entry.outputs.size(), describe_ports(entry.outputs, *loaded)});
    }
    return loaded.release();
  });
}

void tilecast_executable_free(tilecast_executable* executable) { delete executable; }

size_t tilecast_input_count(const tilecast_executable* executable) {
  return executable == nullptr ? 0 : executable->entries[0].input_count;
}

size_t tilecast_output_count(const tilecast_executable* executable) {
  return executable == nullptr ? 0 : executable->entries[0].output_count;
}

tilecast_status tilecast_input_port(const tilecast_executable* executable, size_t index, const tilecast_port** port) {
  return give(port, "port", [&] {
    const tilecast_entry& entry = required(executable, "executable")->entries[0];
    return entry.inputs[checked_index(index, entry.input_count, "input")];
  });
}

tilecast_status tilecast_output_port(const tilecast_executable* executable, size_t index, const tilecast_port** port) {
  return give(port, "port", [&] {
    const tilecast_entry& entry = required(executable, "executable")->entries[0];
    return entry.outputs[checked_index(index, entry.output_count, "output")];
  });
}

size_t tilecast_entry_count(const tilecast_executable* executable) {
  return executable == nullptr ? 0 : executable->entries.size();
}

tilecast_status tilecast_entry_at(const tilecast_executable* executable, size_t index, const tilecast_entry** entry) {
  return give(entry, "entry", [&] {
    const std::vector<tilecast_entry>& entries = required(executable, "executable")->entries;
    return &entries[checked_index(index, entries.size(), "entry")];
  });
}

tilecast_status tilecast_entry_find(const tilecast_executable* executable, const char* name,
                                    const tilecast_shape* shapes, size_t shape_count, const tilecast_entry** entry) {
  return give(entry, "entry", [&] {
    const Executable& shared = *required(executable, "executable")->shared;
    const std::vector<int32_t> buckets = find_buckets(shared, entry_name(name));
    if (shapes == nullptr) return &executable->entries[buckets.front()];
    return &executable->entries[choose_bucket(shared, buckets, shapes_of({shapes, shape_count}))];
  });
}
