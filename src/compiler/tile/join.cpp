#include "compiler/tile/join.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compute_library/joined_program.h"
#include "compute_library/tile_search.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kMostJoined = 16;
constexpr size_t kMostCounts = 4;
// Longer pieces, counted in start-ups, have little to gain.
constexpr double kLongestPiece = 12;
constexpr double kLongestOnOneEngine = 2;
// A profile shows joined layers as one. So they stay apart in a model of few ops, and where joining gains little.
constexpr size_t kLeastOps = 24;
constexpr double kLeastJoiningGain = 0.025;
// Weights that several engines hold take the room of those that could be fetched ahead.
constexpr double kWeightsPrice = 0.02;
// In start-ups. Of two plans that are nearly as fast, the one with fewer commands wins.
constexpr double kCommandPrice = 1.1;
// All that a command touches is in SRAM at once.
constexpr int64_t kSharedMemoryParts = 16;
constexpr int64_t kProgramParts = 64;

// Some of a chiplet's pieces, with nothing else between them there.
struct Run {
  std::vector<size_t> pieces;
  std::vector<int64_t> weights_bytes;  // that the chiplet has needed up to each
  double others_ns = 0;                // of the pieces since the run before
};

// When a chiplet's engines are done so far.
struct Clocks {
  double apart_ns = 0;
  double joined_ns = 0;
  int64_t last_bytes = 0;  // of the latest command's weights, in an engine
};

// What one engine touches of a tensor. Two such parts are apart if either their ranges or their boxes are.
struct Touched {
  int64_t first = 0;
  int64_t last = 0;
  Box box;
};

// A way to spread a piece.
struct Option {
  const Op* op = nullptr;
  std::shared_ptr<const Tiling> tiling;
  double cost_ns = 0;                         // without the start-up
  std::vector<std::vector<Touched>> touched;  // by operand and engine, while it is needed
  // Of one of those with a later piece's.
  std::map<std::pair<size_t, const std::vector<Touched>*>, bool> crossings;
};

bool may_join(const PieceGraph& pieces, size_t index, const Target& target) {
  const Piece& piece = pieces.pieces[index];
  const Kernel* kernel = pieces.graph.ops[index].kernel();
  return piece.tiling && piece.passes == 1 && !kernel->paging && !kernel->routing && !kernel->varies_rows &&
         piece.tiling->spread.time_ns <= kLongestPiece * startup_ns(target, CommandKind::Engines);
}

bool is_on_chip(const PieceGraph& pieces, const Op& op, size_t begin, size_t end) {
  for (size_t at = begin; at < end; ++at) {
    if (!op.kernel()->operand(at).preloaded && !pieces.resident[index_of(op.operand(at))]) return false;
  }
  return true;
}

// What one chiplet has to do.
struct Survey {
  std::vector<Run> runs;
  double engines_ns = 0;
  int64_t weights_bytes = 0;
  size_t results = 0;
};

std::vector<Survey> survey(const PieceGraph& pieces, const Target& target) {
  const OpGraph& graph = pieces.graph;
  size_t count = 0;
  for (const DenseTensor& tensor : graph.tensors) count = std::max<size_t>(count, tensor.chiplet + 1);
  std::vector<Survey> chiplets(count);
  std::vector<bool> is_open(count);
  std::vector<double> others_ns(count);
  std::vector<int64_t> fetched_bytes(graph.tensors.size());
  std::vector<bool> is_written(graph.tensors.size());
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    const bool is_joinable = may_join(pieces, index, target);
    for (size_t at = 0; !is_joinable && at < op.operands(); ++at) {
      if (const int32_t chiplet = graph[op.operand(at)].chiplet; chiplet != kHost) is_open[chiplet] = false;
    }
    const Tiling* tiling = pieces.pieces[index].tiling.get();
    if (tiling == nullptr) continue;
    const int32_t chiplet = graph[op.outputs[0]].chiplet;
    Survey& own = chiplets[chiplet];
    own.engines_ns += tiling->spread.time_ns;
    own.results += is_written[index_of(op.outputs[0])] || !graph[op.outputs[0]].value ? 0 : 1;
    is_written[index_of(op.outputs[0])] = true;
    for (size_t at = 0; at < op.inputs.size(); ++at) {
      const Access& input = op.kernel()->inputs[at];
      if (!input.preloaded || op.kernel()->routing) continue;
      int64_t& fetched = fetched_bytes[index_of(op.inputs[at])];
      const int64_t bytes = std::min(input.patch_bytes(op.kernel()->extents), graph[op.inputs[at]].bytes() - fetched);
      fetched += bytes;
      own.weights_bytes += bytes;
    }
    if (!is_joinable) {
      others_ns[chiplet] += tiling->spread.time_ns;
      continue;
    }
    if (!is_open[chiplet] || !is_on_chip(pieces, op, 0, op.inputs.size())) {
      own.runs.push_back({.others_ns = std::exchange(others_ns[chiplet], 0)});
    }
    own.runs.back().pieces.push_back(index);
    own.runs.back().weights_bytes.push_back(own.weights_bytes);
    is_open[chiplet] = is_on_chip(pieces, op, op.inputs.size(), op.operands());
  }
  return chiplets;
}

// Tilings with other shares than the library's own choice.
class OtherShares {
 public:
  OtherShares(const OpGraph& graph, ComputeLibrary& library)
      : graph_(graph), library_(library), read_bytes_(graph.tensors.size()) {
    for (const Op& op : graph.ops) {
      for (size_t at = 0; op.kernel() != nullptr && at < op.kernel()->core_inputs; ++at) {
        const Access& input = op.kernel()->inputs[at];
        if (input.preloaded) read_bytes_[index_of(op.inputs[at])] += input.patch_bytes(op.kernel()->extents);
      }
    }
  }

  // Weights that several pieces read can stay in the scratchpads only if all spread them alike.
  bool are_open_to(const Op& op) const {
    return std::ranges::all_of(op.inputs, [&](TensorId id) { return read_bytes_[index_of(id)] <= graph_[id].bytes(); });
  }

  // Null if the share does not fit an engine.
  std::shared_ptr<const Tiling> find(const Kernel& kernel, const Tiling& own, const Shape& share) {
    const auto [entry, is_new] = known_.try_emplace({&own, share});
    if (!is_new || share == own.spread.share) return entry->second;
    const std::optional<Shape> tile = choose_tile(TileCostModel(library_.target(), kernel), share);
    return entry->second = tile ? library_.tiling(kernel, share, *tile) : nullptr;
  }

 private:
  const OpGraph& graph_;
  ComputeLibrary& library_;
  std::vector<int64_t> read_bytes_;  // of each tensor of weights, by all pieces
  std::map<std::pair<const Tiling*, Shape>, std::shared_ptr<const Tiling>> known_;
};

// Finds the cheapest way to cut one run into commands.
class RunPlanner {
 public:
  struct Step {
    std::shared_ptr<const Tiling> tiling;
    bool joins_next = false;
  };

  RunPlanner(const PieceGraph& pieces, const Run& run, const Target& target, OtherShares* others)
      : graph_(pieces.graph), run_(run), target_(target), startup_ns_(startup_ns(target_, CommandKind::Engines)) {
    const std::vector<int64_t> counts = engine_counts();
    for (const size_t index : run.pieces) {
      const Op& op = graph_.ops[index];
      const Kernel& kernel = *op.kernel();
      const std::shared_ptr<const Tiling>& own = pieces.pieces[index].tiling;
      options_.emplace_back();
      add_option(op, own);
      if (others == nullptr || run.pieces.size() == 1 || !others->are_open_to(op)) continue;
      for (const int64_t engines : counts) add_option(op, others->find(kernel, *own, by_rows(kernel, engines)));
      if (own->spread.time_ns <= kLongestOnOneEngine * startup_ns_) {
        add_option(op, others->find(kernel, *own, kernel.extents));
      }
    }
  }

  // A command waits for the weights of all its pieces.
  std::vector<Step> plan(int64_t all_weights_bytes, Clocks& clocks) {
    std::vector<double> best_ns(options_.size() + 1, std::numeric_limits<double>::infinity());
    std::vector<Chain> last(options_.size() + 1);
    last[0].preloaded_bytes = clocks.last_bytes;
    best_ns[0] = clocks.joined_ns + run_.others_ns;
    clocks.apart_ns += run_.others_ns;
    for (size_t first = 0; first < options_.size(); ++first) {
      clocks.apart_ns =
          std::max(clocks.apart_ns, weights_ns(first)) + kCommandPrice * startup_ns_ + options_[first].front().cost_ns;
      // Each command's weights must fit beside those of the one before, and leave room for any one piece's that follow.
      const auto room_bytes = [&](size_t end) {
        const int64_t later_bytes = std::min(all_weights_bytes - run_.weights_bytes[end], preload_limit_bytes(target_));
        return 2 * keep_limit_bytes(target_) - std::max(last[first].preloaded_bytes, later_bytes);
      };
      for (Option& leader : options_[first]) {
        Chain command;
        add(leader, command);
        for (size_t end = first + 1;; ++end) {
          if (const double time_ns =
                  std::max(best_ns[first], weights_ns(end - 1)) + kCommandPrice * startup_ns_ + command.cost_ns;
              time_ns < best_ns[end] && (end > first + 1 || &leader == options_[first].data())) {
            best_ns[end] = time_ns;
            last[end] = command;
          }
          Option* next = end < options_.size() ? cheapest_follower(command, options_[end], room_bytes(end)) : nullptr;
          if (next == nullptr) break;
          add(*next, command);
        }
        leader.touched.clear();
        leader.crossings.clear();
      }
    }
    clocks.joined_ns = best_ns.back();
    clocks.last_bytes = last.back().preloaded_bytes;
    std::vector<Step> steps(options_.size());
    for (size_t end = options_.size(); end > 0; end -= last[end].parts.size()) {
      const std::vector<Option*>& parts = last[end].parts;
      for (size_t at = 0; at < parts.size(); ++at)
        steps[end - parts.size() + at] = {parts[at]->tiling, at + 1 < parts.size()};
    }
    return steps;
  }

 private:
  struct Chain {
    std::vector<Option*> parts;
    double cost_ns = 0;
    int64_t preloaded_bytes = 0;
    int64_t program_bytes = 0;
    int64_t result_bytes = 0;
  };

  // When DRAM can have given a piece its weights.
  double weights_ns(size_t piece) const { return link_ns(target_, LinkKind::Dram, real(run_.weights_bytes[piece])); }

  static int row_axis(const Kernel& kernel) {
    int axis = 0;
    while (axis + 1 < kernel.parallel_axes && kernel.extents[axis] == 1) ++axis;
    return axis;
  }

  static Shape by_rows(const Kernel& kernel, int64_t engines) {
    Shape share = kernel.extents;
    if (const int axis = row_axis(kernel); kernel.can_cut(axis)) share[axis] = ceil_div(share[axis], engines);
    return share;
  }

  // Among how many engines to deal out rows: all, or as few as some piece has rows, so that the others' match its own.
  std::vector<int64_t> engine_counts() const {
    std::vector<int64_t> counts = {target_.engines()};
    for (const size_t index : run_.pieces) {
      const Kernel& kernel = *graph_.ops[index].kernel();
      const int64_t rows = kernel.extents[row_axis(kernel)];
      const int64_t engines = ceil_div(rows, ceil_div(rows, target_.engines()));
      if (4 * engines >= target_.engines() && counts.size() < kMostCounts && std::ranges::count(counts, engines) == 0)
        counts.push_back(engines);
    }
    return counts;
  }

  void add_option(const Op& op, std::shared_ptr<const Tiling> tiling) {
    const auto is_same = [&](const Option& other) { return other.tiling->spread.share == tiling->spread.share; };
    if (!tiling || std::ranges::any_of(options_.back(), is_same)) return;
    const double weights_ns = link_ns(target_, LinkKind::Scratchpad, real(tiling->spread.preloaded_bytes));
    const double cost_ns = tiling->spread.time_ns - startup_ns_ + kWeightsPrice * weights_ns;
    options_.back().push_back({&op, std::move(tiling), cost_ns});
  }

  static void add(Option& part, Chain& command) {
    const Kernel& kernel = *part.op->kernel();
    command.parts.push_back(&part);
    command.cost_ns += part.cost_ns;
    command.preloaded_bytes += part.tiling->spread.preloaded_bytes;
    command.program_bytes += std::ssize(part.tiling->program) * kInstructionBytes;
    command.result_bytes += kernel.output.patch_bytes(kernel.extents);
  }

  // A profile gives a joined layer one precision and one format of weights, which must be true of all its products.
  bool differ_in_format(const Op& one, const Op& other) const {
    const Layer& a = graph_.layers[one.layer];
    const Layer& b = graph_.layers[other.layer];
    return (a.precision && b.precision && a.precision != b.precision) ||
           (a.weights && b.weights && a.weights != b.weights);
  }

  Option* cheapest_follower(const Chain& command, std::vector<Option>& options, int64_t room_bytes) {
    if (command.parts.size() == kMostJoined || command.result_bytes > tensor_room_bytes(target_) / kSharedMemoryParts ||
        command.program_bytes > engine_room_bytes(target_) / kProgramParts) {
      return nullptr;
    }
    const auto is_unlike = [&](const Option* part) { return differ_in_format(*part->op, *options.front().op); };
    if (std::ranges::any_of(command.parts, is_unlike)) return nullptr;
    Option* best = nullptr;
    for (Option& option : options) {
      if (best != nullptr && option.cost_ns >= best->cost_ns) continue;
      if (command.preloaded_bytes + option.tiling->spread.preloaded_bytes > room_bytes) continue;
      if (std::ranges::none_of(command.parts, [&](Option* part) { return race(*part, option); })) best = &option;
    }
    return best;
  }

  const std::vector<Touched>& touched(Option& option, size_t operand) const {
    const Kernel& kernel = *option.op->kernel();
    option.touched.resize(kernel.operands());
    std::vector<Touched>& engines = option.touched[operand];
    if (!engines.empty()) return engines;
    for (const Box& share : cover(kernel.extents, option.tiling->spread.share)) {
      const Access access = restricted(kernel.operand(operand), share);
      Touched& part = engines.emplace_back(
          Touched{access.offset, access.offset, footprint(access, graph_[option.op->operand(operand)].shape)});
      for (const Dim& dim : access.dims) (dim.stride < 0 ? part.first : part.last) += dim.stride * (dim.size - 1);
    }
    return engines;
  }

  static bool cross(const std::vector<Touched>& earlier, const std::vector<Touched>& later) {
    for (size_t one = 0; one < earlier.size(); ++one) {
      for (size_t other = 0; other < later.size(); ++other) {
        const Touched& a = earlier[one];
        const Touched& b = later[other];
        if (one != other && a.first <= b.last && b.first <= a.last && overlap(a.box, b.box)) return true;
      }
    }
    return false;
  }

  // Whether one engine would touch what another writes.
  bool race(Option& earlier, Option& later) {
    const Op& a = *earlier.op;
    const Op& b = *later.op;
    for (size_t one = 0; one < a.operands(); ++one) {
      for (size_t other = 0; other < b.operands(); ++other) {
        if (a.operand(one) != b.operand(other) || (one < a.inputs.size() && other < b.inputs.size())) continue;
        const auto [known, is_new] = earlier.crossings.try_emplace({one, &touched(later, other)});
        if (is_new) known->second = cross(touched(earlier, one), touched(later, other));
        if (known->second) return true;
      }
    }
    return false;
  }

  const OpGraph& graph_;
  const Run& run_;
  const Target& target_;
  double startup_ns_;
  std::vector<std::vector<Option>> options_;  // for each piece, its own first
};

using Plan = std::vector<std::pair<std::vector<size_t>, std::vector<RunPlanner::Step>>>;

// Empty unless it is worth while.
Plan plan_commands(const PieceGraph& pieces, ComputeLibrary& library, bool may_respread) {
  const Target& target = library.target();
  const std::vector<Survey> chiplets = survey(pieces, target);
  if (chiplets.empty()) return {};
  const Survey& busiest = *std::ranges::max_element(chiplets, {}, &Survey::engines_ns);
  const double wanted_ns = kLeastJoiningGain * busiest.engines_ns;
  size_t followers = 0;
  for (const Run& run : busiest.runs) followers += run.pieces.size() - 1;
  if (busiest.results < kLeastOps ||
      busiest.engines_ns - link_ns(target, LinkKind::Dram, real(busiest.weights_bytes)) < wanted_ns ||
      static_cast<double>(followers) * startup_ns(target, CommandKind::Engines) <= wanted_ns) {
    return {};
  }
  OtherShares others(pieces.graph, library);
  Plan plan;
  // The first weights are fetched while the inputs come.
  const double inputs_ns = pieces.graph.inputs.empty() ? 0
                                                       : startup_ns(target, CommandKind::ExternalHdma) +
                                                             startup_ns(target, CommandKind::TaskDma);
  for (const Survey& chiplet : chiplets) {
    Clocks clocks{inputs_ns, inputs_ns};
    for (const Run& run : chiplet.runs) {
      plan.emplace_back(
          run.pieces,
          RunPlanner(pieces, run, target, may_respread ? &others : nullptr).plan(chiplet.weights_bytes, clocks));
    }
    if (&chiplet == &busiest && clocks.apart_ns - clocks.joined_ns <= wanted_ns) return {};
  }
  return plan;
}

std::vector<std::shared_ptr<const Tiling>> with_one_program(std::span<const Tiling* const> parts) {
  const Program program = join_programs(parts);
  int64_t engines = 0;
  for (const Tiling* part : parts) engines = std::max(engines, part->spread.engines);
  std::vector<std::shared_ptr<const Tiling>> tilings;
  for (const Tiling* part : parts) {
    Tiling tiling = *part;
    tiling.program = program;
    tiling.spread.engines = engines;
    tilings.push_back(std::make_shared<const Tiling>(std::move(tiling)));
  }
  return tilings;
}

}  // namespace

void align_shares(PieceGraph& pieces, ComputeLibrary& library) {
  for (const auto& [run, steps] : plan_commands(pieces, library, true)) {
    for (size_t at = 0; at < run.size(); ++at) pieces.pieces[run[at]].tiling = steps[at].tiling;
  }
}

void join_pieces(PieceGraph& pieces, ComputeLibrary& library) {
  std::map<std::vector<const Tiling*>, std::vector<std::shared_ptr<const Tiling>>> known;
  for (const auto& [run, steps] : plan_commands(pieces, library, false)) {
    std::vector<const Tiling*> parts;
    for (size_t at = 0; at < run.size(); ++at) {
      parts.push_back(steps[at].tiling.get());
      pieces.pieces[run[at]].joins_next = steps[at].joins_next;
      if (steps[at].joins_next) continue;
      if (parts.size() > 1) {
        const auto [entry, is_new] = known.try_emplace(parts);
        if (is_new) entry->second = with_one_program(parts);
        for (size_t back = 0; back < parts.size(); ++back)
          pieces.pieces[run[at - back]].tiling = entry->second[parts.size() - 1 - back];
      }
      parts.clear();
    }
  }
}

}  // namespace tilecast
