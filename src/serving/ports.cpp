#include "serving/ports.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace tilecast::serving {
namespace {

// In version 2 a ring and at least one spare row are padded to a multiple of this.
constexpr int64_t kGranuleRows = 32;

// One element of an input.
struct Cell {
  const LanguageModel& model;
  const EntryShape& entry;
  const Work* work = nullptr;  // none in an idle row
  std::span<const Token> tokens;
  int64_t row = 0;
  int64_t column = 0;

  bool is_token() const { return work != nullptr && column < work->tokens; }
  // Of a chunk that is longer than the ring, only the end is kept.
  bool is_kept_in_ring() const { return is_token() && work->tokens - column <= model.ring_rows; }
  int64_t position() const { return work->cached + column; }
};

int64_t token(const Cell& at) { return at.column < std::ssize(at.tokens) ? at.tokens[at.column] : 0; }
int64_t length(const Cell& at) { return at.work != nullptr ? at.work->cached : 0; }
int64_t last_row(const Cell& at) { return at.row * at.entry.tokens + (at.work != nullptr ? at.work->tokens - 1 : 0); }
int64_t total(const Cell& at) { return at.work != nullptr ? at.work->cached + at.work->tokens + at.work->later : 0; }
int64_t position(const Cell& at) { return at.is_token() ? at.position() : 0; }
int64_t place(const Cell& at) { return at.work != nullptr ? at.work->place : at.model.capacity.places(); }
int64_t ring_length(const Cell& at) { return std::min(length(at), at.model.ring_rows); }

int64_t block(const Cell& at) {
  return at.work != nullptr && at.column < std::ssize(at.work->table) ? at.work->table[at.column] : 0;
}

int64_t slot(const Cell& at) {
  const int64_t size = at.model.capacity.block_size;
  if (!at.is_token()) return at.model.capacity.blocks * size;
  return at.work->table.at(at.position() / size) * size + at.position() % size;
}

int64_t source_slot(const Cell& at) {
  const int64_t size = at.model.capacity.block_size;
  return at.is_token() ? at.work->source_block * size + at.position() % size : at.model.capacity.blocks * size;
}

int64_t ring_slot(const Cell& at) {
  const int64_t rows = at.model.ring_rows;
  if (!at.is_kept_in_ring()) return rows;
  return at.work->place * (rows / kGranuleRows + 1) * kGranuleRows + at.position() % rows;
}

int64_t position_in_own_cache(const Cell& at) { return at.is_token() ? at.position() : at.model.capacity.max_len; }

int64_t slot_in_own_ring(const Cell& at) {
  return at.is_kept_in_ring() ? at.position() % at.model.ring_rows : at.model.ring_rows;
}

enum class Per : uint8_t { Sequence, NewToken, TableBlock };

struct Meaning {
  std::string_view name;
  Per per;
  int64_t (*value)(const Cell&);
};

constexpr auto kCachePerPlace = std::to_array<Meaning>({
    {"tokens", Per::NewToken, token},
    {"positions", Per::NewToken, position_in_own_cache},
    {"last_rows", Per::Sequence, last_row},
    {"lengths", Per::Sequence, length},
    {"ring_slots", Per::NewToken, slot_in_own_ring},
});

constexpr auto kPaged = std::to_array<Meaning>({
    {"tokens", Per::NewToken, token},
    {"positions", Per::NewToken, position},
    {"last_rows", Per::Sequence, last_row},
    {"totals", Per::Sequence, total},
    {"tables", Per::TableBlock, block},
    {"lengths", Per::Sequence, length},
    {"slots", Per::NewToken, slot},
    {"source_slots", Per::NewToken, source_slot},
    {"places", Per::Sequence, place},
    {"ring_lengths", Per::Sequence, ring_length},
    {"ring_slots", Per::NewToken, ring_slot},
});

std::span<const Meaning> meanings(PortsVersion version) {
  if (version == PortsVersion::Paged) return kPaged;
  return kCachePerPlace;
}

const Meaning* find_meaning(PortsVersion version, std::string_view name) {
  const std::span<const Meaning> all = meanings(version);
  const auto found = std::ranges::find(all, name, &Meaning::name);
  return found != all.end() ? &*found : nullptr;
}

int64_t columns(const Capacity& capacity, const EntryShape& entry, Per per) {
  if (per == Per::TableBlock) return capacity.blocks_for(capacity.max_len);
  return per == Per::NewToken ? entry.tokens : 1;
}

bool holds(const Port& port, Format format, int64_t elements) {
  return port.format == format && element_count(port.shape) == elements;
}

}  // namespace

int64_t Call::row(size_t nth) const {
  return model.ports == PortsVersion::Paged ? static_cast<int64_t>(nth) : step.work[nth].place;
}

std::vector<int32_t> Call::input(std::string_view name) const {
  const Meaning* meaning = find_meaning(model.ports, name);
  ensure(meaning != nullptr, "a language model has no input '{}'", name);
  std::vector<Cell> rows(step.entry.sequences, Cell{model, step.entry});
  for (size_t nth = 0; nth < step.work.size(); ++nth) {
    Cell& first = rows.at(row(nth));
    first.work = &step.work[nth];
    if (nth < tokens.size()) first.tokens = tokens[nth];
  }
  const int64_t width = columns(model.capacity, step.entry, meaning->per);
  std::vector<int32_t> values;
  for (int64_t at = 0; at < std::ssize(rows); ++at) {
    Cell& cell = rows[at];
    for (cell.row = at; cell.column < width; ++cell.column)
      values.push_back(static_cast<int32_t>(meaning->value(cell)));
  }
  return values;
}

std::vector<std::string_view> input_names(PortsVersion version) {
  std::vector<std::string_view> names;
  for (const Meaning& meaning : meanings(version)) names.push_back(meaning.name);
  return names;
}

std::optional<std::string> find_mismatch(const LanguageModel& model, const EntryShape& shape, const Entry& entry) {
  for (const Port& port : entry.inputs) {
    const Meaning* meaning = find_meaning(model.ports, port.name);
    if (meaning != nullptr &&
        holds(port, Format::I32, shape.sequences * columns(model.capacity, shape, meaning->per))) {
      continue;
    }
    return fmt::format("it does not explain the input '{}' of '{}'", printable(port.name), printable(entry.name));
  }
  const bool is_copy = kind_of(model.capacity, {shape}) == StepKind::Copy;
  const int64_t results = is_copy ? 1 : shape.sequences * model.vocabulary;
  if (entry.outputs.size() != 1 || !holds(entry.outputs[0], Format::F32, results)) {
    return fmt::format("it does not match the logits of '{}'", printable(entry.name));
  }
  return std::nullopt;
}

}  // namespace tilecast::serving
