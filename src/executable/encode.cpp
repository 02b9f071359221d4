#include "executable/encoding.h"
#include "schema_generated.h"
#include "support/error.h"
#include "support/shape.h"

namespace tilecast {
namespace {

using flatbuffers::Offset;
using LayerModule = std::pair<std::string, std::string>;

template <typename Enum>
uint8_t number(Enum value) {
  return static_cast<uint8_t>(value);
}

flatbuffers::Optional<int64_t> stored(std::optional<int64_t> value) {
  if (value) return *value;
  return flatbuffers::nullopt;
}

schema::Address flat(const Address& address) { return {address.offset, address.chiplet, number(address.space)}; }
schema::Loop flat(const Segment::Loop& loop) { return {loop.count, loop.source_stride, loop.destination_stride}; }
schema::Queue flat(const Queue& queue) { return {queue.chiplet, queue.channel, number(queue.kind)}; }
schema::Wait flat(const Wait& wait) { return {wait.queue, wait.count}; }
schema::RunTimeParameter flat(const EngineWork::RunTimeParameter& late) {
  return {late.word, late.min, late.max, late.parameter};
}

// Children are written in statements of their own: the order in which arguments are evaluated varies by compiler, and
// the bytes must not.
class Encoder {
 public:
  explicit Encoder(size_t max_bytes = kMaxDescriptionBytes) : max_bytes_(max_bytes) {}

  template <typename Root>
  std::vector<std::byte> finish(const Root& root) {
    builder_.Finish(write(root));
    const auto bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  void make_room(size_t bytes) const {
    if (builder_.GetSize() + bytes <= max_bytes_) return;
    fail(ErrorKind::Capacity,
         "the executable cannot be saved: its commands and text exceed {}, near FlatBuffers' limit of 2 GB. It can "
         "still "
         "be run and timed. To save it, compile fewer buckets, smaller shapes or for a larger scratchpad",
         bytes_text(static_cast<int64_t>(max_bytes_)));
  }

  template <typename List, typename Number = typename List::value_type>
  Offset<flatbuffers::Vector<Number>> numbers(const List& values) {
    make_room(values.size() * sizeof(Number));
    return values.empty() ? 0 : builder_.CreateVector(values.data(), values.size());
  }

  template <typename Item>
  auto structs(const std::vector<Item>& items) {
    std::vector<decltype(flat(items[0]))> flats;
    for (const Item& item : items) flats.push_back(flat(item));
    make_room(flats.size() * sizeof(flats[0]));
    return items.empty() ? 0 : builder_.CreateVectorOfStructs(flats);
  }

  template <typename Item>
  auto tables(const std::vector<Item>& items) {
    std::vector<decltype(write(items[0]))> offsets;
    for (const Item& item : items) {
      make_room(0);
      offsets.push_back(write(item));
    }
    return numbers(offsets);
  }

  Offset<flatbuffers::String> write(const std::string& text) {
    make_room(text.size());
    return builder_.CreateString(text);
  }

  Offset<schema::Segment> write(const Segment& segment) {
    const schema::Address source = flat(segment.source);
    const schema::Address destination = flat(segment.destination);
    const auto loops = structs(segment.loops);
    const auto engines = numbers(segment.engines);
    const auto& late = segment.offsets;
    const auto offsets = late ? schema::CreateRunTimeOffsets(builder_, late->words, late->max_offset, late->on_source,
                                                             late->skips_negative)
                              : 0;
    return schema::CreateSegment(builder_, &source, &destination, segment.run_bytes, loops, engines, offsets,
                                 stored(segment.count_word));
  }

  Offset<schema::Transfer> write(const Transfer& transfer) {
    std::vector<Offset<schema::Segment>> segments;
    transfer.for_each_segment([&](const Segment& segment) {
      make_room(0);
      segments.push_back(write(segment));
    });
    return schema::CreateTransfer(builder_, numbers(segments), transfer.weight);
  }

  Offset<schema::Launch> write(const EngineWork::Launch& launch) {
    return schema::CreateLaunch(builder_, launch.engine, numbers(launch.parameters));
  }

  Offset<schema::EngineWork> write(const EngineWork& work) {
    const auto launches = tables(work.launches.items());
    const auto& late = work.bounds;
    const auto bounds = late ? schema::CreateRunTimeBounds(builder_, late->words, late->groups, late->rows) : 0;
    return schema::CreateEngineWork(builder_, work.program, work.program_address, launches,
                                    structs(work.run_time_parameters), bounds);
  }

  Offset<schema::ControlProgram> write(const ControlProgram& work) {
    const auto& own = work.routing;
    const auto routing = own ? schema::CreateRouting(builder_, own->choice, own->tokens, own->picks, own->experts) : 0;
    return schema::CreateControlProgram(builder_, work.program, numbers(work.parameters), routing);
  }

  Offset<schema::HostTensor> write(const HostTensor& tensor) {
    const auto shape = numbers(tensor.view.shape);
    return schema::CreateHostTensor(builder_, tensor.address, number(tensor.format), shape,
                                    numbers(tensor.view.strides), tensor.view.offset);
  }

  Offset<schema::HostOp> write(const HostOp& work) {
    const auto op = write(work.op);
    const auto inputs = tables(work.inputs);
    const auto outputs = tables(work.outputs);
    return schema::CreateHostOp(builder_, op, inputs, outputs, numbers(work.attributes), work.operations);
  }

  Offset<schema::Confirmation> write(const Confirmation& /*work*/) { return schema::CreateConfirmation(builder_); }

  Offset<schema::Command> write(const Command& command) {
    const auto waits = structs(command.waits);
    const auto work = std::visit([this](const auto& typed) { return write(typed).Union(); }, command.work);
    const auto type = static_cast<schema::Work>(command.work.index() + 1);  // the union's order is the variant's
    return schema::CreateCommand(builder_, command.queue, waits, type, work, command.layer, command.macs,
                                 command.collective, stored(command.predicate));
  }

  Offset<schema::Block> write(const Block& block) {
    const auto queues = structs(block.queues);
    const auto commands = tables(block.commands);
    const auto& branch = block.branch;
    return schema::CreateBlock(
        builder_, queues, commands, block.next,
        branch ? schema::CreateBranch(builder_, branch->chiplet, branch->word, branch->block) : 0, block.is_timed,
        block.floor_ns, block.compulsory_bytes);
  }

  Offset<schema::Port> write(const Port& port) {
    const auto name = write(port.name);
    const schema::Count count = port.count ? schema::Count(port.count->axis, port.count->address) : schema::Count();
    return schema::CreatePort(builder_, name, number(port.format), numbers(port.shape), port.address,
                              port.count ? &count : nullptr);
  }

  Offset<schema::Layer> write(const Layer& layer) {
    const auto name = write(layer.name);
    const auto numbered = [](std::optional<Format> format) {
      return format ? flatbuffers::Optional<uint8_t>(number(*format)) : flatbuffers::nullopt;
    };
    return schema::CreateLayer(builder_, name, write(layer.kind), numbered(layer.precision), numbered(layer.weights));
  }

  Offset<schema::DiagramTensor> write(const Diagram::Tensor& tensor) {
    const auto name = write(tensor.name);
    return schema::CreateDiagramTensor(builder_, name, number(tensor.role), number(tensor.format),
                                       numbers(tensor.shape), tensor.places);
  }

  Offset<schema::DiagramNode> write(const Diagram::Node& node) {
    const auto name = write(node.name);
    const auto kind = write(node.kind);
    const auto sources = tables(node.sources);
    const auto inputs = numbers(node.inputs);
    return schema::CreateDiagramNode(builder_, name, kind, sources, inputs, numbers(node.outputs));
  }

  Offset<schema::JoinPart> write(const Diagram::Join::Part& part) {
    return schema::CreateJoinPart(builder_, part.node, part.engine_ns, part.macs);
  }

  Offset<schema::Join> write(const Diagram::Join& join) {
    const auto name = write(join.name);
    return schema::CreateJoin(builder_, name, tables(join.parts));
  }

  Offset<schema::Diagram> write(const Diagram& diagram) {
    const auto tensors = tables(diagram.tensors);
    const auto nodes = tables(diagram.nodes);
    return schema::CreateDiagram(builder_, tensors, nodes, tables(diagram.joins));
  }

  Offset<schema::LayerModule> write(const LayerModule& module) {
    const auto layer = write(module.first);
    return schema::CreateLayerModule(builder_, layer, write(module.second));
  }

  Offset<schema::Entry> write(const Entry& entry) {
    const auto name = write(entry.name);
    const auto inputs = tables(entry.inputs);
    const auto outputs = tables(entry.outputs);
    const auto layers = tables(entry.layers);
    const auto collectives = tables(entry.collectives);
    const auto diagram = write(entry.diagram);
    return schema::CreateEntry(builder_, name, inputs, outputs, layers, collectives, tables(entry.blocks),
                               entry.host_bytes, entry.compulsory_bytes, diagram);
  }

  Offset<schema::Program> write(const Program& program) {
    const std::vector<std::byte> words = encode(program);
    make_room(words.size());
    return schema::CreateProgram(builder_,
                                 builder_.CreateVector(reinterpret_cast<const uint8_t*>(words.data()), words.size()));
  }

  Offset<schema::StatePlace> write(const StatePlace& state) {
    return schema::CreateStatePlace(builder_, write(state.name), state.address, state.size_bytes, state.outlasts_call);
  }

  Offset<schema::DramLayout> write(const DramLayout& dram) {
    return schema::CreateDramLayout(builder_, dram.weights_offset, dram.state_offset, dram.work_offset,
                                    dram.slots_offset, dram.slot_bytes, dram.weights.data.size(), tables(dram.states));
  }

  Offset<schema::Executable> write(const Executable& executable) {
    const auto target = write(to_toml(executable.target));
    const auto timing_only = write(executable.timing_only);
    const auto programs = tables(executable.programs);
    const auto chiplets = tables(executable.chiplets);
    const auto metadata = write(executable.metadata);
    const auto name = write(executable.name);
    const auto modules = tables(std::vector<LayerModule>(executable.modules.begin(), executable.modules.end()));
    return schema::CreateExecutable(builder_, target, executable.devices, number(executable.precision), timing_only,
                                    programs, chiplets, tables(executable.entries), metadata, executable.stages,
                                    executable.replicas, executable.idle_devices, executable.spreads_experts, name,
                                    modules);
  }

  size_t max_bytes_;
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

std::vector<std::byte> encode_description(const Executable& executable, size_t max_bytes) {
  return Encoder(max_bytes).finish(executable);
}

std::vector<std::byte> encode_command(const Command& command) { return Encoder().finish(command); }

}  // namespace tilecast
