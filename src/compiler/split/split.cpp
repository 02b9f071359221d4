#include "compiler/split/split.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "compiler/ir/reduction.h"
#include "compiler/split/cut.h"
#include "compiler/split/forms.h"
#include "compiler/split/late_weights.h"
#include "compiler/split/pass_tracer.h"
#include "graph/value.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

// Each takes up to four commands, and some kilobytes while it is compiled.
constexpr int64_t kMaxPieces = int64_t{1} << 20;

class Splitter {
 public:
  Splitter(const OpGraph& graph, ComputeLibrary& library, Chooser& chooser)
      : source_(graph), library_(library), chooser_(chooser) {
    result_.graph = {graph.tensors, {}, graph.layers, graph.inputs, graph.outputs};
    result_.resident.resize(graph.tensors.size());
    find_host_tensors();
  }

  PieceGraph run(const GroupingLimits& limits) {
    std::vector<Group> groups(source_.ops.size());
    for (const auto& [number, chiplet] : ops_by_chiplet()) {
      find_late_weights(source_, chiplet, library_, late_);
      note_ends(chiplet);
      for (Group& group : choose_groups(source_, chiplet, limits, library_, chooser_, result_.resident)) {
        const size_t last = group.ops.back();
        groups[last] = std::move(group);
      }
    }
    check_count(groups);
    // A group takes the place of its last op.
    for (size_t index = 0; index < source_.ops.size(); ++index) {
      const Op& op = source_.ops[index];
      const Piece piece{.group = static_cast<int32_t>(index)};
      if (op.kernel() == nullptr) {
        add(op, piece);
      } else if (groups[index].ops.size() == 1) {
        const size_t first = result_.pieces.size();
        add_pieces(op, alone(index), groups[index].staging_bytes);
        share_macs(op.macs, first);
        if (op.kernel()->routing) cut_by_groups(first, piece);
      } else if (!groups[index].ops.empty()) {
        add_passes(groups[index], piece);
      }
    }
    return std::move(result_);
  }

 private:
  // Those that cross the host link in instalments, with the layer that is first to read each, or last to write it.
  void find_host_tensors() {
    std::map<TensorId, int32_t> writers;
    std::set<TensorId> unread;
    for (const Op& op : source_.ops) {
      if (op.kernel() != nullptr) {
        for (const TensorId input : op.inputs) {
          if (unread.erase(input) > 0) host_tensors_.emplace(input, op.layer);
        }
        writers[op.outputs[0]] = op.layer;
      }
      for (size_t at = 0; std::holds_alternative<Exchange>(op.work) && at < op.inputs.size(); ++at) {
        const TensorId from = op.inputs[at];
        const TensorId to = op.outputs[at];
        if (std::min(source_[from].bytes(), source_[to].bytes()) <= 2 * kLeastInstalmentBytes) continue;
        if (source_[from].chiplet == kHost) unread.insert(to);
        if (source_[to].chiplet == kHost && writers.contains(from)) host_tensors_.emplace(from, writers.at(from));
      }
    }
  }

  std::map<int32_t, ChipletOps> ops_by_chiplet() const {
    std::map<int32_t, ChipletOps> by_chiplet;
    for (size_t index = 0; index < source_.ops.size(); ++index) {
      const Op& op = source_.ops[index];
      for (size_t at = 0; at < op.operands(); ++at) {
        const DenseTensor& tensor = source_[op.operand(at)];
        if (tensor.chiplet == kHost) continue;
        auto& [ops, uses] = by_chiplet[tensor.chiplet];
        if (ops.empty() || ops.back() != index) ops.push_back(index);
        if (!tensor.constant) uses.emplace_back(ops.size() - 1, op.operand(at));
      }
    }
    return by_chiplet;
  }

  void note_ends(const ChipletOps& chiplet) {
    const auto is_on_engines = [&](size_t index) {
      return source_.ops[index].kernel() != nullptr && source_.ops[index].kernel()->runs_on_engines();
    };
    const auto first = std::ranges::find_if(chiplet.ops, is_on_engines);
    if (first == chiplet.ops.end()) return;
    first_ops_.insert(*first);
    last_ops_.insert(*std::find_if(chiplet.ops.rbegin(), chiplet.ops.rend(), is_on_engines));
  }

  // The pieces of an op that is a group by itself.
  Piece alone(size_t index) const {
    const Op& op = source_.ops[index];
    const Kernel& kernel = *op.kernel();
    const auto is_in_dram = [&](TensorId id) { return source_[id].state != nullptr; };
    const bool is_plain = !kernel.paging && !kernel.routing && !kernel.varies_rows;
    return {.group = static_cast<int32_t>(index),
            .opens = is_plain && first_ops_.contains(index) && std::ranges::any_of(op.inputs, is_in_dram),
            .closes = is_plain && last_ops_.contains(index) && is_in_dram(op.outputs[0])};
  }

  // Before any piece is made. A pass is counted as one piece of each op, which is its least.
  void check_count(const std::vector<Group>& groups) {
    const auto count = [](const Shape& extents, const Shape& part) {
      double boxes = 1;
      for (size_t axis = 0; axis < part.size(); ++axis) boxes *= real(ceil_div(extents[axis], part[axis]));
      return boxes;
    };
    double pieces = 0;
    for (size_t index = 0; index < groups.size(); ++index) {
      const Op& op = source_.ops[index];
      const Group& group = groups[index];
      if (op.kernel() == nullptr || group.ops.empty()) continue;
      pieces += real(std::ssize(group.ops)) *
                count(op.kernel()->extents,
                      group.ops.size() == 1 ? cut_for(op, alone(index), group.staging_bytes).part : group.band);
      if (pieces > kMaxPieces) refuse(op);
    }
    started_.clear();
    chooser_.restart(Search::Pieces);
  }

  [[noreturn]] void refuse(const Op& op) const {
    fail(ErrorKind::Capacity,
         "by layer '{}', the model takes more than the limit of {} engine commands. Use smaller inputs, or raise "
         "engine.scratchpad_kib and shared_memory.size_kib",
         printable(source_.layers[op.layer].name), kMaxPieces);
  }

  void add(Op op, const Piece& piece) {
    if (std::ssize(result_.pieces) >= kMaxPieces + std::ssize(source_.ops)) refuse(op);
    result_.graph.ops.push_back(std::move(op));
    result_.pieces.push_back(piece);
  }

  TensorId new_resident(TensorId beside, Format format, const Shape& shape) {
    result_.resident.push_back(true);
    return result_.graph.add({format, shape, result_.graph[beside].chiplet});
  }

  // Halos between strips are computed more than once, but only the op's own MACs are useful.
  void share_macs(int64_t macs, size_t first) {
    const std::span<Op> pieces = std::span(result_.graph.ops).subspan(first);
    int64_t done = 0;
    for (const Op& piece : pieces) done += piece.macs;
    for (Op& piece : pieces) {
      if (done == 0) return;
      const auto share = static_cast<int64_t>(static_cast<__int128>(macs) * piece.macs / done);
      done -= std::exchange(piece.macs, share);
      macs -= share;
    }
  }

  // Repeats each of the last pieces for as many of its groups at a time as the scratchpads hold the weights of.
  void cut_by_groups(size_t first, const Piece& piece) {
    const std::vector<Op> whole(result_.graph.ops.begin() + static_cast<int64_t>(first), result_.graph.ops.end());
    result_.graph.ops.resize(first);
    result_.pieces.resize(first);
    for (Op op : whole) {
      Kernel& kernel = *op.kernel();
      const int64_t groups = library_.spread(kernel).groups;
      for (Routing& own = *kernel.routing; own.first_group < kernel.most_groups(); own.first_group += groups) {
        own.groups = std::min(groups, kernel.most_groups() - own.first_group);
        add(op, piece);
      }
    }
  }

  Cut cut_for(const Op& op, const Piece& piece, int64_t staging_bytes) {
    const Kernel& kernel = *op.kernel();
    CutLimits limits{.opens = piece.opens, .closes = piece.closes};
    for (size_t at = 0; at < op.operands(); ++at) {
      limits.staged.push_back(kernel.is_staged_from_dram(at) && !result_.resident[index_of(op.operand(at))]);
      const bool is_end_pass = piece.pass == (at < op.inputs.size() ? 0 : piece.passes - 1);
      limits.crosses_host.push_back(is_end_pass && host_tensors_.contains({op.operand(at), op.layer}));
    }
    // Rounding down to a few steps per doubling lets repeated layers share an answer.
    const auto step =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(staging_bytes, 8)))) / 8;
    limits.staging_bytes = staging_bytes / step * step;
    limits.weights_are_late = kernel.macs() > 0 && started_.insert(result_.graph[op.outputs[0]].chiplet).second;
    limits.weights_are_late |= late_.contains(op.outputs[0]);

    std::vector<int64_t> key = signature_of(kernel, false);
    key.insert(key.end(), limits.staged.begin(), limits.staged.end());
    key.insert(key.end(), limits.crosses_host.begin(), limits.crosses_host.end());
    key.insert(key.end(),
               {limits.staging_bytes, limits.weights_are_late ? 1 : 0, limits.opens ? 1 : 0, limits.closes ? 1 : 0});
    auto [entry, is_new] = cuts_.try_emplace(std::move(key));
    if (is_new) entry->second = choose_cut(kernel, limits, library_);
    const Answer::Fields found = {{"part", entry->second.part}, {"order", entry->second.order}};
    const std::string& name = source_.layers[op.layer].name;
    const Answer::Fields wanted = chooser_.choose(Search::Pieces, name, kernel.extents, found);
    const Cut cut{wanted.at("part"), wanted.at("order")};
    if (wanted != found) check_cut(name, kernel, cut, limits);
    return cut;
  }

  void check_cut(const std::string& name, const Kernel& kernel, const Cut& cut, const CutLimits& limits) {
    Chooser::check_part(name, "part", cut.part, kernel.smallest_part(), kernel.extents);
    const Shape axes = axis_range(0, kernel.rank());
    if (!std::ranges::is_permutation(cut.order, axes) ||
        !std::equal(axes.begin() + kernel.parallel_axes, axes.end(), cut.order.begin() + kernel.parallel_axes)) {
      refuse_decision(ErrorKind::Input, name,
                      fmt::format("'order' is {}, but must be {} with only its first {} in another order",
                                  shape_text(cut.order), shape_text(axes), kernel.parallel_axes));
    }
    if (const double excess = excess_of(kernel, cut.part, limits, library_); excess > 1) {
      refuse_decision(
          ErrorKind::Capacity, name,
          fmt::format("pieces of {} need {:.2f} times the SRAM that there is for them", shape_text(cut.part), excess));
    }
  }

  void add_pieces(const Op& op, const Piece& piece, int64_t staging_bytes) {
    const Kernel& kernel = *op.kernel();
    TensorId partial{};
    for (const Box& box : boxes_of(kernel.extents, cut_for(op, piece, staging_bytes))) {
      bool is_first = true;
      bool is_last = true;
      for (int axis = kernel.parallel_axes; axis < kernel.rank(); ++axis) {
        is_first &= box.begin[axis] == 0;
        is_last &= box.begin[axis] + box.extents[axis] == kernel.extents[axis];
      }
      Op part = restricted(op, box);
      // A kernel that already carries its state passes it from piece to piece as it is.
      if ((!is_first || !is_last) && !kernel.resumes) {
        const Shape shape = partial_shape(kernel, part.kernel()->parallel_extents());
        const Access access = partial_access(kernel, shape);
        if (is_first) partial = new_resident(op.outputs[0], kernel.accumulator, shape);
        if (!is_last) part = writing_partial(std::move(part), partial, access);
        if (!is_first) part = resuming_from(std::move(part), partial, access);
      }
      add(std::move(part), piece);
    }
  }

  // A group's ops restricted to one pass, with a small tensor of its own for each tensor inside the group.
  struct Pass {
    PassTracer tracer;
    std::vector<std::optional<Op>> parts;
    std::map<TensorId, TensorId> bands;

    Box in_band(TensorId whole, const Box& box) const { return relative_to(box, tracer.needs().at(whole).begin); }
    std::optional<Box> halo_of(TensorId whole) const {
      const PassTracer::Band* band = tracer.band_of(whole);
      return band == nullptr ? std::nullopt : band->halo;
    }
  };

  Pass pass_of(const Group& group, const Box& band, const Pass* previous) {
    Pass pass{{source_, previous == nullptr ? nullptr : &previous->tracer}};
    auto& [tracer, parts, bands] = pass;
    parts.resize(group.ops.size());
    parts.back() = tracer.trace(source_.ops[group.ops.back()], band);
    for (size_t at = parts.size() - 1; at-- > 0;) parts[at] = tracer.trace(source_.ops[group.ops[at]]);

    for (size_t at = 0; at + 1 < parts.size(); ++at) {
      const TensorId whole = source_.ops[group.ops[at]].outputs[0];
      const auto need = tracer.needs().find(whole);
      if (need == tracer.needs().end() || bands.contains(whole)) continue;
      bands[whole] = new_resident(whole, source_[whole].format, need->second.extents);
    }
    for (size_t index = 0; index < parts.size(); ++index) {
      std::optional<Op>& part = parts[index];
      if (!part) continue;
      part->kernel()->keeps_weights = group.keeps_weights[index];
      for (size_t at = 0; at < part->operands(); ++at) {
        const TensorId whole = part->operand(at);
        if (!bands.contains(whole)) continue;
        Access& access = part->kernel()->operand(at);
        access = rebased(access, source_[whole].shape, tracer.needs().at(whole));
        part->operand(at) = bands[whole];
      }
    }
    return pass;
  }

  // Where an op's halos wait between passes, if it has any.
  std::optional<TensorId> halo_store(const Op& op, const std::deque<Pass>& passes) {
    const TensorId whole = op.outputs[0];
    std::optional<Box> largest;
    for (const Pass& pass : passes) {
      const std::optional<Box> halo = pass.halo_of(whole);
      if (halo) largest = hull(largest.value_or(Box::whole(halo->extents)), Box::whole(halo->extents));
    }
    return largest ? std::optional(new_resident(whole, source_[whole].format, largest->extents)) : std::nullopt;
  }

  // Completes the pass's band with the halo that it was left, and then leaves the next pass its own.
  void add_halo_copies(const Op& op, TensorId store, const std::deque<Pass>& passes, const Piece& piece) {
    const TensorId whole = op.outputs[0];
    const Pass& pass = passes[piece.pass];
    const auto copy = [&](TensorId from, const Box& source, TensorId to, const Shape& destination) {
      add({Exchange{{{source, destination}}}, {from}, {to}, op.layer}, piece);
    };
    if (const std::optional<Box> halo = pass.halo_of(whole)) {
      copy(store, Box::whole(halo->extents), pass.bands.at(whole), pass.in_band(whole, *halo).begin);
    }
    if (piece.pass + 1 == piece.passes) return;
    if (const std::optional<Box> halo = passes[piece.pass + 1].halo_of(whole)) {
      copy(pass.bands.at(whole), pass.in_band(whole, *halo), store, Shape(halo->begin.size(), 0));
    }
  }

  void add_passes(const Group& group, Piece piece) {
    std::deque<Pass> passes;
    for (const Box& band : cover(source_.ops[group.ops.back()].kernel()->extents, group.band)) {
      passes.push_back(pass_of(group, band, passes.empty() ? nullptr : &passes.back()));
    }
    piece.passes = static_cast<int32_t>(passes.size());
    for (size_t at = 0; at < group.ops.size(); ++at) {
      const Op& op = source_.ops[group.ops[at]];
      const bool is_last_writer = std::ranges::none_of(
          std::span(group.ops).subspan(at + 1), [&](size_t later) { return source_.ops[later].outputs == op.outputs; });
      const std::optional<TensorId> store = is_last_writer ? halo_store(op, passes) : std::nullopt;
      const size_t first = result_.pieces.size();
      for (piece.pass = 0; piece.pass < piece.passes; ++piece.pass) {
        const std::optional<Op>& part = passes[piece.pass].parts[at];
        if (part) add_pieces(*part, piece, group.staging_bytes);
        if (store) add_halo_copies(op, *store, passes, piece);
      }
      share_macs(op.macs, first);
    }
  }

  const OpGraph& source_;
  ComputeLibrary& library_;
  Chooser& chooser_;
  PieceGraph result_;
  std::map<std::vector<int64_t>, Cut> cuts_;
  std::set<int32_t> started_;
  std::set<size_t> first_ops_;  // on each chiplet's engines
  std::set<size_t> last_ops_;
  std::set<TensorId> late_;  // the results of ops that would wait for their weights
  std::set<std::pair<TensorId, int32_t>> host_tensors_;
};

}  // namespace

PieceGraph split(const OpGraph& graph, const GroupingLimits& limits, ComputeLibrary& library, Chooser& chooser) {
  chooser.restart(Search::Group);
  chooser.restart(Search::Pieces);
  return choose_forms(Splitter(graph, library, chooser).run(limits), library);
}

}  // namespace tilecast
