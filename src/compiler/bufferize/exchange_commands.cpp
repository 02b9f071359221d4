#include "compiler/bufferize/exchange_commands.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace tilecast {
namespace {

class ExchangeWriter {
 public:
  ExchangeWriter(ListBuilder& builder, const Op& op) : builder_(builder), op_(op) {}

  void write() {
    const auto& exchange = std::get<Exchange>(op_.work);
    for (size_t at = 0; at < exchange.moves.size(); ++at) add(op_.inputs[at], op_.outputs[at], exchange.moves[at]);
    std::vector<std::string>& collectives = builder_.list().collectives;
    for (auto& [key, task] : tasks_) {
      if (!exchange.collective.empty()) task.command.collective = static_cast<int32_t>(collectives.size());
      builder_.emit(std::move(task));
    }
    if (!exchange.collective.empty()) collectives.push_back(exchange.collective);
  }

 private:
  // Each chiplet has one command per leg, for all of its moves.
  enum class Leg : uint8_t { ToDram, Link, Confirm, ToShared };

  template <typename Make>
  Task& task(Leg leg, int32_t chiplet, const Make& make) {
    const auto known = tasks_.find({leg, chiplet});
    return known != tasks_.end() ? known->second : tasks_.emplace(std::pair(leg, chiplet), make()).first->second;
  }

  Task& task_dma(Leg leg, int32_t chiplet) {
    return task(leg, chiplet, [&] {
      return builder_.new_task_dma(chiplet, leg == Leg::ToDram ? Channel::WriteBack : Channel::Exchange);
    });
  }

  End end_of(TensorId id, const Box& box) {
    const DenseTensor& tensor = builder_.graph()[id];
    End end = ListBuilder::dense_end(builder_.home(id), tensor.shape, tensor.format);
    for (size_t axis = 0; axis < box.begin.size(); ++axis) end.offset += box.begin[axis] * end.strides[axis];
    end.box = box;
    return end;
  }

  void add(TensorId from, TensorId to, const Exchange::Move& move) {
    const Target& target = builder_.target();
    const int32_t sender = builder_.graph()[from].chiplet;
    const int32_t receiver = builder_.graph()[to].chiplet;
    const Format format = builder_.graph()[from].format;
    const Shape& counts = move.source.extents;
    const auto copy = [&](Task& by, const End& source, const End& destination) {
      builder_.add_segment(by, source, destination, counts, size_bytes(format));
    };
    End source = end_of(from, move.source);
    End destination = end_of(to, {move.destination, counts});

    const bool has_host = sender == kHost || receiver == kHost;
    if (!has_host && sender / target.chiplets == receiver / target.chiplets) {
      copy(task_dma(Leg::ToShared, receiver), source, destination);
      return;
    }
    const auto is_out_of_reach = [&](const End& end) {
      return builder_.list()[end.buffer].space == Space::Shared &&
             (has_host || !target.device_link.reaches_shared_memory);
    };
    // It lives as long as the buffer that it stands in for, so that the transfer can start as early as with that.
    const auto stopover = [&](const End& end) {
      const Buffer own = builder_.list()[end.buffer];
      const int64_t bytes = element_count(counts) * size_bytes(format);
      const BufferId buffer = builder_.new_buffer(has_host ? Space::Slot : Space::Dram, own.chiplet, bytes);
      builder_.list()[buffer].first_tick = own.first_tick;
      return ListBuilder::dense_end(buffer, counts, format);
    };
    if (is_out_of_reach(source)) {
      auto [entry, is_new] = written_out_.try_emplace({from, move.source});
      if (is_new) {
        entry->second = stopover(source);
        copy(task_dma(Leg::ToDram, sender), source, entry->second);
      }
      source = entry->second;
    }
    if (is_out_of_reach(destination)) {
      const End landing = stopover(destination);
      copy(task_dma(Leg::ToShared, receiver), landing, destination);
      destination = landing;
    }
    const int32_t runner = sender == kHost ? receiver : sender;
    const CommandKind kind = has_host ? CommandKind::ExternalHdma : CommandKind::DeviceHdma;
    copy(
        task(Leg::Link, runner, [&] { return builder_.new_task(kind, runner, Transfer{}, receiver == kHost ? 1 : 0); }),
        source, destination);
    if (has_host) return;
    // Declaring a write makes the sync wait for the transfer, and every reader wait for the sync.
    task(Leg::Confirm, receiver, [&] {
      return builder_.new_task(CommandKind::DeviceSync, receiver, Confirmation{});
    }).uses.push_back({destination.buffer, true, destination.box});
  }

  ListBuilder& builder_;
  const Op& op_;
  std::map<std::pair<Leg, int32_t>, Task> tasks_;
  std::map<std::pair<TensorId, Box>, End> written_out_;
};

// Cuts a box of a tensor by the pieces that read or write it, in their order.
std::vector<std::vector<Box>> instalments_of(const OpGraph& graph, TensorId tensor, const Box& whole) {
  const int64_t least = kLeastInstalmentBytes / size_bytes(graph[tensor].format);
  std::vector<std::vector<Box>> instalments(1);
  std::vector<Box> missing = {whole};
  int64_t left = volume(whole);
  int64_t gathered = 0;
  for (auto op = graph.ops.begin(); op != graph.ops.end() && left > least; ++op) {
    for (size_t at = 0; op->kernel() != nullptr && at < op->operands(); ++at) {
      if (op->operand(at) != tensor) continue;
      const Box touched = graph.footprint(*op, at);
      for (const Box& box : missing) {
        if (!overlap(box, touched)) continue;
        gathered += volume(instalments.back().emplace_back(intersection(box, touched)));
      }
      subtract(missing, touched);
    }
    if (gathered < least || missing.empty()) continue;
    left -= std::exchange(gathered, 0);
    instalments.emplace_back();
  }
  std::ranges::move(missing, std::back_inserter(instalments.back()));
  return instalments.size() > 1 ? instalments : std::vector<std::vector<Box>>{{whole}};
}

// A large input or output crosses the host link in instalments, so that the link and the engines work at once.
std::vector<Op> in_instalments(const OpGraph& graph, const Op& op) {
  const auto& exchange = std::get<Exchange>(op.work);
  std::vector<Op> parts;
  for (size_t at = 0; at < exchange.moves.size(); ++at) {
    const Exchange::Move& move = exchange.moves[at];
    const bool is_input = graph[op.inputs[at]].chiplet == kHost;
    const Box whole = is_input ? Box{move.destination, move.source.extents} : move.source;
    const auto instalments = instalments_of(graph, is_input ? op.outputs[at] : op.inputs[at], whole);
    parts.resize(std::max(parts.size(), instalments.size()), {.work = Exchange{}, .layer = op.layer});
    for (size_t number = 0; number < instalments.size(); ++number) {
      for (const Box& box : instalments[number]) {
        Exchange::Move part{{move.source.begin, box.extents}, move.destination};
        for (size_t axis = 0; axis < box.begin.size(); ++axis) {
          part.source.begin[axis] += box.begin[axis] - whole.begin[axis];
          part.destination[axis] += box.begin[axis] - whole.begin[axis];
        }
        std::get<Exchange>(parts[number].work).moves.push_back(std::move(part));
        parts[number].inputs.push_back(op.inputs[at]);
        parts[number].outputs.push_back(op.outputs[at]);
      }
    }
  }
  return parts;
}

}  // namespace

void add_exchange_commands(ListBuilder& builder, const Op& op) {
  const OpGraph& graph = builder.graph();
  if (op.inputs.empty()) {
    for (const TensorId output : op.outputs) builder.home(output);
    return;
  }
  if (graph[op.inputs[0]].chiplet != kHost && graph[op.outputs[0]].chiplet != kHost) {
    return ExchangeWriter(builder, op).write();
  }
  for (const Op& part : in_instalments(graph, op)) ExchangeWriter(builder, part).write();
}

}  // namespace tilecast
