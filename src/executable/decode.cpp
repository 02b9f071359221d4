#include <cstring>

#include "executable/encoding.h"
#include "schema_generated.h"
#include "support/error.h"

namespace tilecast {
namespace {

using flatbuffers::Offset;
using flatbuffers::Vector;

template <typename Root>
const Root* verified_root(std::span<const std::byte> encoded) {
  constexpr uint32_t kMaxDepth = 16;
  const auto* bytes = reinterpret_cast<const uint8_t*>(encoded.data());
  const bool valid = !encoded.empty() && encoded.size() < FLATBUFFERS_MAX_BUFFER_SIZE &&
                     flatbuffers::Verifier(bytes, encoded.size(), kMaxDepth, static_cast<uint32_t>(encoded.size()))
                         .VerifyBuffer<Root>(nullptr);
  if (!valid) fail(ErrorKind::File, "the encoding is malformed");
  return flatbuffers::GetRoot<Root>(bytes);
}

template <typename Enum>
Enum enum_of(uint8_t number, Enum last) {
  if (number > static_cast<uint8_t>(last)) fail(ErrorKind::File, "unknown format, space or command kind {}", number);
  return static_cast<Enum>(number);
}

Format format_of(uint8_t number) { return enum_of(number, static_cast<Format>(kFormatCount - 1)); }

std::optional<int64_t> optional(flatbuffers::Optional<int64_t> value) {
  if (value) return *value;
  return std::nullopt;
}

// Numbers or structs. The verifier does not check that elements wider than 4 bytes are aligned, so they are copied.
template <typename Stored>
auto elements(const Vector<Stored>* stored) {
  std::vector<std::remove_const_t<std::remove_pointer_t<Stored>>> copy(stored == nullptr ? 0 : stored->size());
  if (!copy.empty()) std::memcpy(copy.data(), stored->Data(), copy.size() * sizeof copy[0]);
  return copy;
}

Shape shape_of(const Vector<int64_t>* stored) {
  const std::vector<int64_t> numbers = elements(stored);
  return {numbers.begin(), numbers.end()};
}

class Decoder {
 public:
  template <typename Table>
  static auto list(const Vector<Offset<Table>>* tables) {
    std::vector<decltype(read(tables->Get(0)))> items;
    if (tables == nullptr) return items;
    items.reserve(tables->size());
    for (const Table* table : *tables) items.push_back(read(table));
    return items;
  }

  template <typename Struct>
  static auto list(const Vector<const Struct*>* structs) {
    std::vector<decltype(read(structs->Get(0)))> items;
    for (const Struct& item : elements(structs)) items.push_back(read(&item));
    return items;
  }

  static std::string read(const flatbuffers::String* text) { return text == nullptr ? "" : text->str(); }

  static Address read(const schema::Address* address) {
    return {enum_of(address->space(), Space::Control), address->chiplet(), address->offset()};
  }

  static Segment::Loop read(const schema::Loop* loop) {
    return {loop->count(), loop->source_stride(), loop->destination_stride()};
  }

  static EngineWork::RunTimeParameter read(const schema::RunTimeParameter* late) {
    return {late->parameter(), late->word(), late->min(), late->max()};
  }

  static Queue read(const schema::Queue* queue) {
    return {enum_of(queue->kind(), static_cast<CommandKind>(kCommandKindCount - 1)), queue->chiplet(),
            queue->channel()};
  }

  static Wait read(const schema::Wait* wait) { return {wait->queue(), wait->count()}; }

  static Segment read(const schema::Segment* stored) {
    Segment segment{read(stored->source()), read(stored->destination()), stored->run_bytes(), list(stored->loops()),
                    elements(stored->engines())};
    if (const auto* late = stored->offsets())
      segment.offsets = {late->words(), late->max_offset(), late->on_source(), late->skips_negative()};
    segment.count_word = optional(stored->count_word());
    return segment;
  }

  static EngineWork::Launch read(const schema::Launch* launch) {
    return {launch->engine(), elements(launch->parameters())};
  }

  static HostTensor read(const schema::HostTensor* tensor) {
    return {tensor->address(), format_of(tensor->format()),
            View{shape_of(tensor->shape()), shape_of(tensor->strides()), tensor->offset()}};
  }

  static Work work_of(const schema::Command* command) {
    if (const auto* work = command->work_as_HostOp()) {
      return HostOp{read(work->op()), list(work->inputs()), list(work->outputs()), elements(work->attributes()),
                    work->operations()};
    }
    if (const auto* work = command->work_as_EngineWork()) {
      EngineWork result{work->program(), work->program_address(), list(work->launches()),
                        list(work->run_time_parameters())};
      if (const auto* late = work->bounds()) result.bounds = {late->words(), late->groups(), late->rows()};
      return result;
    }
    if (const auto* work = command->work_as_Transfer()) return Transfer{list(work->segments()), work->weight()};
    if (const auto* work = command->work_as_ControlProgram()) {
      ControlProgram result{work->program(), elements(work->parameters())};
      if (const auto* own = work->routing())
        result.routing = {own->choice(), own->tokens(), own->picks(), own->experts()};
      return result;
    }
    if (command->work_as_Confirmation() == nullptr) fail(ErrorKind::File, "a command has an unknown kind of work");
    return Confirmation{};
  }

  static Command read(const schema::Command* command) {
    return {command->queue(),      list(command->waits()),        work_of(command), command->layer(), command->macs(),
            command->collective(), optional(command->predicate())};
  }

  static Block read(const schema::Block* stored) {
    Block block{list(stored->queues()), list(stored->commands()), stored->next()};
    if (const auto* branch = stored->branch()) block.branch = {branch->chiplet(), branch->word(), branch->block()};
    block.is_timed = stored->is_timed();
    block.floor_ns = stored->floor_ns();
    block.compulsory_bytes = stored->compulsory_bytes();
    return block;
  }

  static StatePlace read(const schema::StatePlace* state) {
    return {read(state->name()), state->address(), state->size_bytes(), state->outlasts_call()};
  }

  static Port read(const schema::Port* port) {
    Port result{read(port->name()), format_of(port->format()), shape_of(port->shape()), port->address()};
    if (const schema::Count* count = port->count()) result.count = {count->axis(), count->address()};
    return result;
  }

  static Layer read(const schema::Layer* layer) {
    const auto format = [](flatbuffers::Optional<uint8_t> number) {
      return number ? std::optional(format_of(*number)) : std::nullopt;
    };
    return {read(layer->name()), read(layer->kind()), format(layer->precision()), format(layer->weights())};
  }

  static Diagram::Tensor read(const schema::DiagramTensor* tensor) {
    return {read(tensor->name()), enum_of(tensor->role(), Diagram::Role::State), format_of(tensor->format()),
            shape_of(tensor->shape()), tensor->places()};
  }

  static Diagram::Node read(const schema::DiagramNode* node) {
    return {read(node->name()), read(node->kind()), list(node->sources()), elements(node->inputs()),
            elements(node->outputs())};
  }

  static Diagram::Join::Part read(const schema::JoinPart* part) {
    return {part->node(), part->engine_ns(), part->macs()};
  }

  static Diagram::Join read(const schema::Join* join) { return {read(join->name()), list(join->parts())}; }

  static Diagram read(const schema::Diagram* diagram) {
    if (diagram == nullptr) return {};
    return {list(diagram->tensors()), list(diagram->nodes()), list(diagram->joins())};
  }

  static std::pair<std::string, std::string> read(const schema::LayerModule* module) {
    return {read(module->layer()), read(module->path())};
  }

  static Entry read(const schema::Entry* entry) {
    return {read(entry->name()),   list(entry->inputs()),      list(entry->outputs()),
            list(entry->layers()), list(entry->collectives()), list(entry->blocks()),
            entry->host_bytes(),   entry->compulsory_bytes(),  read(entry->diagram())};
  }

  static Program read(const schema::Program* program) {
    const std::vector<uint8_t> words = elements(program->words());
    return decode_program(std::as_bytes(std::span(words)));
  }
};

Target target_of(const schema::Executable* stored) {
  try {
    return parse_target(Decoder::read(stored->target()), "its target");
  } catch (const Error& error) {
    throw Error(ErrorKind::File, error.what());
  }
}

std::vector<DramLayout> layouts_of(const schema::Executable* stored, const Bytes& weights) {
  std::vector<DramLayout> layouts;
  if (stored->chiplets() == nullptr) return layouts;
  size_t start = 0;
  for (const schema::DramLayout* dram : *stored->chiplets()) {
    const uint64_t size = dram->stored_weight_bytes();
    if (start > weights.data.size() || size > weights.data.size() - start) fail(ErrorKind::File, "weights are missing");
    layouts.push_back({dram->weights_offset(), dram->state_offset(), dram->work_offset(), dram->slots_offset(),
                       dram->slot_bytes(), Bytes{weights.data.subspan(start, size), weights.owner},
                       Decoder::list(dram->states())});
    start += round_up(static_cast<int64_t>(size), kFilePageBytes);
  }
  return layouts;
}

}  // namespace

Executable decode_description(std::span<const std::byte> description, const Bytes& weights) {
  const auto* stored = verified_root<schema::Executable>(description);
  Executable executable{target_of(stored)};
  executable.devices = stored->devices();
  executable.stages = stored->stages();
  executable.replicas = stored->replicas();
  executable.idle_devices = stored->idle_devices();
  executable.spreads_experts = stored->spreads_experts();
  executable.precision = format_of(stored->precision());
  executable.timing_only = Decoder::read(stored->timing_only());
  executable.metadata = Decoder::read(stored->metadata());
  executable.name = Decoder::read(stored->name());
  for (auto& module : Decoder::list(stored->modules())) executable.modules.insert(std::move(module));
  executable.programs = Decoder::list(stored->programs());
  executable.chiplets = layouts_of(stored, weights);
  executable.entries = Decoder::list(stored->entries());
  return executable;
}

Command decode_command(std::span<const std::byte> encoded) {
  return Decoder::read(verified_root<schema::Command>(encoded));
}

}  // namespace tilecast
