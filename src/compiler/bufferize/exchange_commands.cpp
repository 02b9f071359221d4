#include "compiler/bufferize/exchange_commands.h"

#include <map>
#include <tuple>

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
    const auto stopover = [&](int32_t chiplet) {
      const int64_t bytes = element_count(counts) * size_bytes(format);
      return ListBuilder::dense_end(builder_.new_buffer(has_host ? Space::Slot : Space::Dram, chiplet, bytes), counts,
                                    format);
    };
    if (is_out_of_reach(source)) {
      auto [entry, is_new] = written_out_.try_emplace({from, move.source});
      if (is_new) {
        entry->second = stopover(sender);
        copy(task_dma(Leg::ToDram, sender), source, entry->second);
      }
      source = entry->second;
    }
    if (is_out_of_reach(destination)) {
      const End landing = stopover(receiver);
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

}  // namespace

void add_exchange_commands(ListBuilder& builder, const Op& op) { ExchangeWriter(builder, op).write(); }

}  // namespace tilecast
