// Derives a control record without values. A control word is a guess if its program had read an unknown value, or
// another guess, before writing it.
#include <algorithm>
#include <set>

#include "host_ops/table.h"
#include "simulator/timing.h"
#include "simulator/timing/control_words.h"
#include "simulator/timing/dependencies.h"
#include "simulator/timing/itinerary.h"
#include "simulator/timing/known_bytes.h"
#include "simulator/timing/routing.h"
#include "support/counts.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace timing {
namespace {

constexpr int64_t kMaxKnownElements = 1 << 16;
// A loop that only a guess keeps going ends after this many trips.
constexpr int64_t kMaxGuessedTrips = 64;
constexpr size_t kMaxNamedSizes = 4;

void give_input(const Entry& entry, const std::string& name, const std::vector<int64_t>& values, KnownBytes& known) {
  const auto port = std::ranges::find(entry.inputs, name, &Port::name);
  if (port == entry.inputs.end()) {
    std::string names;
    for (const Port& input : entry.inputs) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
    fail(ErrorKind::Input, "there is no input '{}'; the inputs are [{}]", printable(name), printable(names));
  }
  const std::string shown = printable(name);
  const int64_t elements = element_count(port->shape);
  if (is_float(port->format) || elements > kMaxKnownElements) {
    fail(ErrorKind::Input, "input '{}' is {}{}, and timing takes values only for up to {} integers; leave it out",
         shown, name_of(port->format), shape_text(port->shape), kMaxKnownElements);
  }
  if (std::ssize(values) != elements) {
    fail(ErrorKind::Input, "input '{}' has {} elements, but {} were given", shown, elements, values.size());
  }
  for (int64_t index = 0; index < elements; ++index) {
    const Address address{Space::Host, 0, port->address + index * size_bytes(port->format)};
    known.write(address, port->format, values[index]);
    if (known.read(address, port->format) != values[index]) {
      fail(ErrorKind::Input, "input '{}' is {}, which cannot hold {}", shown, name_of(port->format), values[index]);
    }
  }
}

// The fewest visits from a block to the call's return.
int64_t visits_to_return(const Entry& entry, int32_t from) {
  std::set<int32_t> seen = {from};
  std::vector<int32_t> frontier = {from};
  for (int64_t visits = 0; !frontier.empty(); ++visits) {
    for (const int32_t id : std::exchange(frontier, {})) {
      if (id == Block::kReturn) return visits;
      const Block& block = entry.blocks[id];
      for (const int32_t next : {block.next, block.branch ? block.branch->block : block.next}) {
        if (seen.insert(next).second) frontier.push_back(next);
      }
    }
  }
  return kMaxBlockVisits;
}

bool ends_in(const Entry& entry, const Block& block, std::string_view layer_kind) {
  return !block.commands.empty() && entry.layers[block.commands.back().layer].kind == layer_kind;
}

// Those that have tiers come first.
std::vector<std::string> assumed_sizes(const Entry& entry) {
  std::vector<std::string> sentences;
  for (const Layer& layer : entry.layers) {
    if (layer.kind != kSizeLayer) continue;
    sentences.push_back(fmt::format("The {} depends on data: assumed to be at that bound.", printable(layer.name)));
  }
  if (const size_t all = sentences.size(); all > kMaxNamedSizes + 1) {
    sentences.resize(kMaxNamedSizes);
    sentences.push_back(
        fmt::format("{} more sizes depend on data: each assumed to be at its bound.", all - kMaxNamedSizes));
  }
  return sentences;
}

bool depends_on_control(const Command& command) {
  if (command.predicate || std::holds_alternative<ControlProgram>(command.work)) return true;
  if (const auto* work = std::get_if<EngineWork>(&command.work)) return !work->run_time_parameters.empty();
  const auto* transfer = std::get_if<Transfer>(&command.work);
  return transfer != nullptr &&
         std::ranges::any_of(transfer->segments, [](const Segment& segment) { return segment.count_word.has_value(); });
}

class Deriver final : public ControlPort {
 public:
  Deriver(const Executable& executable, const Entry& entry, const KnownInputs& inputs, const RoutingDraw& draw)
      : executable_(executable),
        entry_(entry),
        words_(executable),
        guesses_(executable),
        known_(executable),
        drawn_(draw),
        follows_bytes_(!inputs.empty()) {
    for (const auto& [name, values] : inputs) give_input(entry, name, values, known_);
  }

  ControlRecord run() {
    ControlRecord record;
    for (int32_t block = entry_.blocks.empty() ? Block::kReturn : 0; block != Block::kReturn; block = next_of(block)) {
      if (std::ssize(record.visits) == kMaxBlockVisits) {
        fail(ErrorKind::Run, "entry '{}' has not returned after {} blocks: check its loop's condition",
             printable(entry_.name), kMaxBlockVisits);
      }
      record.visits.push_back(visit(block));
    }
    return record;
  }

  std::vector<std::string> assumptions() const {
    std::vector<std::string> sentences = assumed_sizes(entry_);
    for (const auto& [block, guess] : branches_) {
      if (!ends_in(entry_, entry_.blocks[block], kSizeLayer)) sentences.push_back(branch_text(block, guess));
    }
    for (const auto& [what, layers] : guessed_layers_) {
      sentences.push_back(fmt::format("In layer '{}'{}, {} depends on data that was not given: assumed to be 0.",
                                      printable(entry_.layers[*layers.begin()].name),
                                      layers.size() > 1 ? fmt::format(" and {} more", layers.size() - 1) : "", what));
    }
    if (std::optional<std::string> routing = drawn_.assumption()) sentences.push_back(std::move(*routing));
    for (const auto& [id, order] : orders_) {
      for (const Command& command : entry_.blocks[id].commands) {
        const auto* work = std::get_if<HostOp>(&command.work);
        const host::Definition* op = work != nullptr ? host::find_op(work->op) : nullptr;
        if (op == nullptr || op->assumption.empty()) continue;
        sentences.push_back(
            fmt::format("The work of {} depends on data: assumed that {}.", layer_text(command), op->assumption));
      }
    }
    return sentences;
  }

  int64_t read(Space space, int64_t address, Format format) override {
    if (space == Space::Control) {
      guessing_ = guessing_ || is_guess(chiplet_, address);
      std::array<std::byte, sizeof(int64_t)> word{};
      write_integer(Format::I64, word.data(), words_.read(chiplet_, address));
      return read_integer(format, word.data());
    }
    const std::optional<int64_t> value = known_.read({space, chiplet_, address}, format);
    if (const size_t expert = reads_++; !value && routing_) {
      const std::vector<int64_t>& sizes = drawn_.sizes(*routing_);
      if (expert < sizes.size()) return sizes[expert];
    }
    guessing_ = guessing_ || !value;
    return value.value_or(0);
  }

  void write(int64_t address, int64_t value) override {
    words_.write(chiplet_, address, value);
    written_.push_back({address, value});
    guesses_.write(chiplet_, address, guessing_ ? 1 : 0);
  }

  void out_of_range(int64_t value, int64_t begin, int64_t end) override {
    if (!guessing_) refuse(value, begin, end - 1);
  }

 private:
  struct BranchGuess {
    int64_t times = 0;
    int64_t taken = 0;
    int64_t trips = 0;  // in a row that led away from the return
    bool cut = false;
  };

  bool is_guess(int32_t chiplet, int64_t word) const { return guesses_.read(chiplet, word) != 0; }
  std::string layer_text(const Command& command) const {
    return fmt::format("layer '{}'", printable(entry_.layers[command.layer].name));
  }
  std::string branch_text(int32_t id, const BranchGuess& guess) const {
    const Block& block = entry_.blocks[id];
    const std::string place = block.commands.empty() ? fmt::format("block {}", id) : layer_text(block.commands.back());
    if (ends_in(entry_, block, Layer::kIf)) {
      return fmt::format("The condition of {} depends on data: assumed {}.", place,
                         guess.taken > 0 ? "true" : "false, which takes the else branch");
    }
    if (ends_in(entry_, block, Layer::kLoop)) {
      const int64_t loops_run = std::max<int64_t>(guess.times - guess.taken, 1);
      return fmt::format("The trip count of {} depends on data: assumed to be {}.", place, guess.taken / loops_run);
    }
    return fmt::format("The branch after {} depends on data: assumed taken {} of {} times{}.", place, guess.taken,
                       guess.times, guess.cut ? fmt::format(", ending a loop after {} trips", kMaxGuessedTrips) : "");
  }
  [[noreturn]] void refuse(int64_t value, int64_t min, int64_t max) const {
    fail(ErrorKind::Run, "{} gets an index or length of {}, outside {} to {}; check the inputs", layer_text(*command_),
         value, min, max);
  }

  const std::vector<int32_t>& order_of(int32_t id) {
    const auto [found, is_new] = orders_.try_emplace(id);
    const Block& block = entry_.blocks[id];
    if (is_new && (follows_bytes_ || std::ranges::any_of(block.commands, depends_on_control))) {
      found->second = Dependencies(block).order();
    }
    return found->second;
  }

  ControlRecord::Visit visit(int32_t id) {
    const Block& block = entry_.blocks[id];
    ControlRecord::Visit visit{.block = id};
    drawn_.forget();
    lists_.clear();
    known_.forget_shared_memory();
    for (const int32_t index : order_of(id)) {
      command_ = &block.commands[index];
      chiplet_ = block.queues[command_->queue].chiplet;
      if (command_->predicate) note_guess(*command_->predicate, "whether a command runs");
      if (words_.skips(chiplet_, *command_)) continue;
      std::visit(Overloaded{[&](const ControlProgram& work) { visit.runs.push_back(run_program(index, work)); },
                            [&](const auto& work) { follow(work); }},
                 command_->work);
    }
    std::ranges::sort(visit.runs, {}, &ControlRecord::Run::command);
    return visit;
  }

  ControlRecord::Run run_program(int32_t index, const ControlProgram& work) {
    guessing_ = false;
    routing_ = work.routing;
    reads_ = 0;
    const ControlWork done = run_control_program(executable_.programs[work.program], work.parameters, *this);
    // Chiplets mostly write the same words.
    auto known = lists_.find(written_);
    if (known == lists_.end()) known = lists_.emplace(written_, written_).first;
    written_.clear();
    return {index, done, known->second};
  }

  void follow(const Confirmation& /*work*/) {}
  void follow(const HostOp& work) {
    if (follows_bytes_) known_.apply(work);
  }
  void follow(const Transfer& work) {
    for (const Segment& segment : work.segments) {
      if (segment.count_word) use_word(*segment.count_word, 0, segment.loops.front().count, "a transfer's length");
    }
    if (follows_bytes_) known_.apply(work);
  }
  void follow(const EngineWork& work) {
    for (const auto& parameter : work.run_time_parameters) {
      use_word(parameter.word, parameter.min, parameter.max, "an engine program's parameter");
    }
    if (follows_bytes_) known_.apply(chiplet_, work);
  }

  bool note_guess(int64_t word, std::string_view what) {
    if (!is_guess(chiplet_, word)) return false;
    guessed_layers_[what].insert(command_->layer);
    return true;
  }

  void use_word(int64_t word, int64_t min, int64_t max, std::string_view what) {
    const int64_t value = words_.read(chiplet_, word);
    if (!note_guess(word, what) && (value < min || value > max)) refuse(value, min, max);
  }

  int32_t next_of(int32_t id) {
    const Block& block = entry_.blocks[id];
    if (!block.branch) return block.next;
    bool taken = words_.read(block.branch->chiplet, block.branch->word) != 0;
    if (is_guess(block.branch->chiplet, block.branch->word)) taken = guess_branch(id, taken);
    return taken ? block.branch->block : block.next;
  }

  bool guess_branch(int32_t id, bool taken) {
    const Block& block = entry_.blocks[id];
    BranchGuess& guess = branches_[id];
    const int64_t detour = visits_to_return(entry_, block.branch->block) - visits_to_return(entry_, block.next);
    guess.trips = (taken ? detour > 0 : detour < 0) ? guess.trips + 1 : 0;
    if (guess.trips == kMaxGuessedTrips && !ends_in(entry_, block, Layer::kIf) && !ends_in(entry_, block, kSizeLayer)) {
      taken = !taken;
      guess.trips = 0;
      guess.cut = true;
    }
    ++guess.times;
    guess.taken += taken ? 1 : 0;
    return taken;
  }

  const Executable& executable_;
  const Entry& entry_;
  ControlWords words_;
  ControlWords guesses_;  // 1 for each word that is one
  KnownBytes known_;
  DrawnRouting drawn_;
  bool follows_bytes_ = false;
  std::map<int32_t, std::vector<int32_t>> orders_;  // by block; empty where no command matters
  std::map<int32_t, BranchGuess> branches_;
  std::map<std::string_view, std::set<int32_t>> guessed_layers_;  // by what was guessed

  // The command being run.
  const Command* command_ = nullptr;
  int32_t chiplet_ = 0;
  bool guessing_ = false;
  std::optional<ControlProgram::Routing> routing_;
  size_t reads_ = 0;
  std::vector<ControlRecord::Word> written_;
  std::map<std::vector<ControlRecord::Word>, SharedList<ControlRecord::Word>> lists_;  // those of this visit
};

}  // namespace
}  // namespace timing

DerivedCall derive_call(const Executable& executable, int32_t entry, const KnownInputs& inputs,
                        const RoutingDraw& routing) {
  timing::Deriver deriver(executable, timing::entry_at(executable, entry), inputs, routing);
  ControlRecord record = deriver.run();
  return {{entry, std::move(record)}, deriver.assumptions()};
}

}  // namespace tilecast
