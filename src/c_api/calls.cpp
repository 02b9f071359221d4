// Running a model, at once or in the background.
#include <algorithm>

#include "c_api/handles.h"
#include "c_api/status.h"

using namespace tilecast;
using namespace tilecast::c_api;

namespace {

struct Buffers {
  std::vector<std::span<const std::byte>> inputs;
  std::vector<std::span<std::byte>> outputs;
  std::vector<int64_t*> shapes;
  std::vector<Bytes> copies;  // of the inputs of a submitted call
};

template <typename Byte, typename Buffer>
std::vector<std::span<Byte>> spans_of(const Buffer* buffers, size_t count, std::string_view name) {
  std::vector<std::span<Byte>> spans;
  for (size_t at = 0; at < count; ++at) {
    const Buffer& buffer = required(buffers, name)[at];
    if (buffer.size_bytes > 0) required(buffer.data, fmt::format("{}[{}].data", name, at));
    spans.emplace_back(static_cast<Byte*>(buffer.data), buffer.size_bytes);
  }
  return spans;
}

Buffers checked_buffers(const tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                        const tilecast_output* outputs, size_t output_count) {
  Buffers buffers{spans_of<const std::byte>(inputs, input_count, "inputs"),
                  spans_of<std::byte>(outputs, output_count, "outputs")};
  check_buffers(required(runtime, "runtime")->executable->entries[kMainEntry], buffers.inputs, buffers.outputs);
  for (size_t at = 0; at < output_count; ++at) buffers.shapes.push_back(outputs[at].shape);
  return buffers;
}

Outcome enqueue(tilecast_runtime* runtime, Buffers buffers) {
  return runtime->worker.add([runtime, buffers = std::move(buffers)] {
    std::vector<Shape> shapes;
    ControlRecord record = runtime->runtime.run(kMainEntry, buffers.inputs, buffers.outputs, {}, &shapes);
    for (size_t at = 0; at < shapes.size(); ++at) {
      if (buffers.shapes[at] != nullptr) std::ranges::copy(shapes[at], buffers.shapes[at]);
    }
    if (runtime->recording) runtime->recording->push_back({kMainEntry, std::move(record)});
  });
}

}  // namespace

tilecast_status tilecast_runtime_create(const tilecast_executable* executable, int threads,
                                        tilecast_runtime** runtime) {
  return give(runtime, "runtime", [&] {
    const std::shared_ptr<const Executable>& shared = required(executable, "executable")->shared;
    return new tilecast_runtime{shared, Runtime(shared, {threads})};
  });
}

void tilecast_runtime_free(tilecast_runtime* runtime) { delete runtime; }

tilecast_status tilecast_run(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                             const tilecast_output* outputs, size_t output_count) {
  return guarded(
      [&] { enqueue(runtime, checked_buffers(runtime, inputs, input_count, outputs, output_count)).wait(); });
}

tilecast_status tilecast_submit(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                                const tilecast_output* outputs, size_t output_count, tilecast_call** call) {
  return give(call, "call", [&] {
    Buffers buffers = checked_buffers(runtime, inputs, input_count, outputs, output_count);
    for (std::span<const std::byte>& input : buffers.inputs) {
      input = buffers.copies.emplace_back(Bytes::own(std::vector(input.begin(), input.end()))).data;
    }
    return new tilecast_call{enqueue(runtime, std::move(buffers))};
  });
}

tilecast_status tilecast_wait(tilecast_call* call) {
  const std::unique_ptr<tilecast_call> owned(call);
  return guarded([&] { required(call, "call")->outcome.wait(); });
}
