// Running a model, at once or in the background.
#include <fmt/ranges.h>

#include <algorithm>
#include <future>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "executable/entries.h"
#include "support/per_process.h"

using namespace tilecast;
using namespace tilecast::c_api;

struct tilecast_call {
  // What the call throws is moved to the waiter, so that no two threads ever share an exception.
  std::future<std::exception_ptr> thrown;
  uint64_t forks = fork_count();
};

namespace {

struct Buffers {
  int32_t entry = 0;
  std::vector<std::span<const std::byte>> inputs;
  std::vector<std::span<std::byte>> outputs;
  std::vector<int64_t*> shapes;
  std::span<const Port> output_ports;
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

int32_t bucket_for(const Executable& executable, const char* name, Runtime::Inputs inputs) {
  const std::vector<int32_t> buckets = find_buckets(executable, entry_name(name));
  if (buckets.size() == 1) return buckets.front();
  std::vector<int64_t> sizes;
  for (const std::span<const std::byte> input : inputs) sizes.push_back(std::ssize(input));
  const auto bytes_of = [](const Port& port) { return element_count(port.shape) * size_bytes(port.format); };
  return choose_bucket(
      executable, buckets, [&](const Entry& entry) { return std::ranges::equal(entry.inputs, sizes, {}, bytes_of); },
      [&] { return fmt::format("{} bytes", fmt::join(sizes, ", ")); });
}

Buffers checked_buffers(const tilecast_runtime* runtime, const char* entry, const tilecast_input* inputs,
                        size_t input_count, const tilecast_output* outputs, size_t output_count) {
  Buffers buffers{.inputs = spans_of<const std::byte>(inputs, input_count, "inputs"),
                  .outputs = spans_of<std::byte>(outputs, output_count, "outputs")};
  buffers.entry = bucket_for(*required(runtime, "runtime")->executable, entry, buffers.inputs);
  check_buffers(runtime->executable->entries[buffers.entry], buffers.inputs, buffers.outputs);
  buffers.output_ports = runtime->executable->entries[buffers.entry].outputs;
  for (size_t at = 0; at < output_count; ++at) buffers.shapes.push_back(outputs[at].shape);
  return buffers;
}

void make_call(const Runtime::Run& run, const Buffers& buffers) {
  std::vector<Shape> shapes;
  run(buffers.entry, buffers.inputs, buffers.outputs, {}, &shapes);
  for (size_t at = 0; at < shapes.size(); ++at) {
    // The caller reads as many sizes as the port has axes, so one that was squeezed away stays.
    const Port& port = buffers.output_ports[at];
    if (shapes[at].size() < port.shape.size()) shapes[at].insert(shapes[at].begin() + port.count.value().axis, 1);
    if (buffers.shapes[at] != nullptr) std::ranges::copy(shapes[at], buffers.shapes[at]);
  }
}

}  // namespace

tilecast_status tilecast_runtime_create(const tilecast_executable* executable, int threads,
                                        tilecast_runtime** runtime) {
  return give(runtime, "runtime", [&] {
    const std::shared_ptr<const Executable>& shared = required(executable, "executable")->shared;
    return new tilecast_runtime{shared, Runtime(shared, {threads})};
  });
}

void tilecast_runtime_free(tilecast_runtime* runtime) {
  if (runtime != nullptr) runtime->runtime.wait();
  delete runtime;
}

tilecast_status tilecast_runtime_reset(tilecast_runtime* runtime) {
  return guarded([&] { required(runtime, "runtime")->runtime.reset_state(); });
}

tilecast_status tilecast_run(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                             const tilecast_output* outputs, size_t output_count) {
  return tilecast_run_entry(runtime, nullptr, inputs, input_count, outputs, output_count);
}

tilecast_status tilecast_run_entry(tilecast_runtime* runtime, const char* entry, const tilecast_input* inputs,
                                   size_t input_count, const tilecast_output* outputs, size_t output_count) {
  return guarded([&] {
    make_call([&](auto&&... arguments) { runtime->runtime.run(arguments...); },
              checked_buffers(runtime, entry, inputs, input_count, outputs, output_count));
  });
}

tilecast_status tilecast_submit(tilecast_runtime* runtime, const tilecast_input* inputs, size_t input_count,
                                const tilecast_output* outputs, size_t output_count, tilecast_call** call) {
  return tilecast_submit_entry(runtime, nullptr, inputs, input_count, outputs, output_count, call);
}

tilecast_status tilecast_submit_entry(tilecast_runtime* runtime, const char* entry, const tilecast_input* inputs,
                                      size_t input_count, const tilecast_output* outputs, size_t output_count,
                                      tilecast_call** call) {
  return give(call, "call", [&] {
    Buffers buffers = checked_buffers(runtime, entry, inputs, input_count, outputs, output_count);
    for (std::span<const std::byte>& input : buffers.inputs) {
      input = buffers.copies.emplace_back(Bytes::own(std::vector(input.begin(), input.end()))).data;
    }
    const auto outcome = std::make_shared<std::promise<std::exception_ptr>>();
    auto made = std::make_unique<tilecast_call>(tilecast_call{outcome->get_future()});
    runtime->runtime.submit([outcome, buffers = std::move(buffers)](const Runtime::Run& run) {
      std::exception_ptr thrown;
      try {
        make_call(run, buffers);
      } catch (...) {
        thrown = std::current_exception();
      }
      outcome->set_value(std::move(thrown));
    });
    return made.release();
  });
}

tilecast_status tilecast_wait(tilecast_call* call) {
  const std::unique_ptr<tilecast_call> owned(call);
  return guarded([&] {
    const bool is_inherited = required(call, "call")->forks != fork_count();
    if (is_inherited && call->thrown.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      fail(ErrorKind::Input, "this call was submitted before the process forked, and runs only in the parent");
    }
    if (const std::exception_ptr thrown = call->thrown.get()) std::rethrow_exception(thrown);
  });
}
