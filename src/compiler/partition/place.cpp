#include "compiler/partition/place.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/partition/split_context.h"
#include "graph/elements.h"
#include "isa/cost.h"
#include "support/error.h"

namespace tilecast {
namespace {

// A *copy* is a box of one of the model's tensors, held by one chiplet or the host. Ops are first placed in the
// coordinates of the whole tensors, since a copy's box grows with each op that needs more of it. A state's
// *home* is those copies of it that are the state. They never grow, and every write reaches them all.
class Partitioner {
 public:
  Partitioner(const OpGraph& graph, const Target& target, int32_t devices)
      : source_(graph),
        target_(target),
        chiplets_(devices * static_cast<int32_t>(target.chiplets)),
        wholes_(graph.tensors),
        holdings_(graph.tensors.size()) {
    result_.layers = graph.layers;
  }

  ShardedGraph run(const std::vector<ShardingChoice>& choices, const std::vector<int32_t>& waves) {
    for (size_t index = 0; index < source_.tensors.size(); ++index) {
      if (source_.tensors[index].state) settle(static_cast<TensorId>(index));
    }
    for (OpGraph::Port port : source_.inputs) {
      port.tensor = produce(port.tensor, source_[port.tensor].chiplet, Box::whole(source_[port.tensor].shape));
      result_.inputs.push_back(std::move(port));
    }
    for (size_t index = 0; index < source_.ops.size(); ++index) {
      const Op& op = source_.ops[index];
      wave_ = waves[index];
      if (op.kernel() == nullptr) {
        place_on_host(op);
      } else {
        place(op, choices[index]);
      }
    }
    for (OpGraph::Port port : source_.outputs) {
      const Need need{source_[port.tensor].chiplet, Box::whole(source_[port.tensor].shape)};
      port.tensor = provide(port.tensor, {need}, writers_layer(port.tensor))[0];
      result_.outputs.push_back(std::move(port));
    }
    localise();
    return {std::move(result_), std::move(waves_), std::move(context_parts_)};
  }

 private:
  struct Copy {
    TensorId whole{};
    Box box;
  };
  struct Part {
    TensorId copy{};
    Box box;
    int32_t wave = 0;  // that made it
  };
  struct Holdings {
    std::map<int32_t, TensorList> copies;        // by chiplet
    std::map<int64_t, std::vector<Part>> valid;  // by device
    std::vector<Part> produced;
    std::vector<Part> home;  // by chiplet
  };
  using ExchangesByWave = std::map<int32_t, Op>;
  struct Need {
    int32_t chiplet = 0;
    Box box;
  };

  int64_t device_of(int32_t chiplet) const { return chiplet == kHost ? kHost : chiplet / target_.chiplets; }
  int32_t chiplet_of(TensorId copy) const { return result_[copy].chiplet; }

  TensorId new_copy(TensorId tensor, int32_t chiplet, const Box& box) {
    DenseTensor copy = wholes_[index_of(tensor)];
    copy.chiplet = chiplet;
    copies_.push_back({tensor, box});
    return result_.add(std::move(copy));
  }

  // A copy grows to take in the box, unless most of what it would then span is of no use to this chiplet.
  TensorId copy_for(TensorId tensor, int32_t chiplet, const Box& box, bool always_grow) {
    if (const std::optional<TensorId> home = home_with(tensor, chiplet, box)) return *home;
    TensorList& copies = holdings_[index_of(tensor)].copies[chiplet];
    for (TensorId id : copies) {
      Box& held = copies_[index_of(id)].box;
      const Box both = hull(held, box);
      if (!always_grow && 2 * volume(both) > 3 * (volume(held) + volume(box))) continue;
      held = both;
      return id;
    }
    return copies.emplace_back(new_copy(tensor, chiplet, box));
  }

  void settle(TensorId state) {
    std::vector<Part>& home = holdings_[index_of(state)].home;
    for (const Box& box : home_of(source_[state], chiplets_)) {
      home.push_back({new_copy(state, static_cast<int32_t>(home.size()), box), box});
    }
    wholes_[index_of(state)].state = nullptr;
    keep_only_home(state);
  }

  std::optional<TensorId> home_with(TensorId tensor, int32_t chiplet, const Box& box) const {
    const std::vector<Part>& home = holdings_[index_of(tensor)].home;
    if (chiplet == kHost || chiplet >= std::ssize(home) || hull(home[chiplet].box, box) != home[chiplet].box) return {};
    return home[chiplet].copy;
  }

  void forget_copies(TensorId state) {
    Holdings& holdings = holdings_[index_of(state)];
    holdings = {.home = std::move(holdings.home)};
  }

  void keep_only_home(TensorId state) {
    forget_copies(state);
    for (const Part& part : holdings_[index_of(state)].home) produce(state, chiplet_of(part.copy), part.box);
  }

  int32_t writers_layer(TensorId tensor) const {
    const auto writer = std::ranges::find_if(source_.ops, [&](const Op& op) { return op.outputs[0] == tensor; });
    return writer == source_.ops.end() ? 0 : writer->layer;
  }

  TensorId produce(TensorId tensor, int32_t chiplet, const Box& box) {
    const Part part{copy_for(tensor, chiplet, box, true), box, wave_};
    holdings_[index_of(tensor)].produced.push_back(part);
    holdings_[index_of(tensor)].valid[device_of(chiplet)].push_back(part);
    return part.copy;
  }

  // Its wave has done nothing since but finish it, so that it can be sent on as that wave's next step.
  bool is_fresh(const Part& part) const {
    const auto last = last_results_.find(part.wave);
    return last != last_results_.end() && last->second == copies_[index_of(part.copy)].whole;
  }

  void add(Op op, int32_t wave) {
    result_.ops.push_back(std::move(op));
    waves_.push_back(wave);
  }

  std::vector<Part> nearest_first(std::vector<Part> parts, int32_t chiplet) const {
    std::ranges::stable_sort(parts, {},
                             [&](const Part& part) { return mesh_hops(target_, chiplet_of(part.copy), chiplet); });
    return parts;
  }

  // Fills as much of `missing` as the sources hold, and returns the parts that arrived.
  std::vector<Part> fill(std::vector<Box>& missing, TensorId copy, const std::vector<Part>& sources,
                         ExchangesByWave& exchanges) const {
    std::vector<Part> arrived;
    for (auto source = sources.begin(); source != sources.end() && !missing.empty(); ++source) {
      const size_t before = arrived.size();
      for (const Box& box : missing) {
        if (!overlap(box, source->box)) continue;
        const int32_t wave = is_fresh(*source) ? source->wave : wave_;
        Op& op = exchanges.try_emplace(wave, Op{.work = Exchange{}}).first->second;
        arrived.push_back({copy, intersection(box, source->box), wave});
        std::get<Exchange>(op.work).moves.push_back({arrived.back().box, arrived.back().box.begin});
        op.inputs.push_back(source->copy);
        op.outputs.push_back(copy);
      }
      if (arrived.size() > before) subtract(missing, source->box);
    }
    return arrived;
  }

  std::string collective_name(TensorId tensor, const std::vector<Need>& needs, int32_t layer) const {
    const bool is_sum = index_of(tensor) >= source_.tensors.size();
    const bool is_for_all = needs.size() > 1 && needs.front().box == needs.back().box;
    const char* kind = is_sum ? (is_for_all ? "all_reduce" : "reduce_scatter") : is_for_all ? "all_gather" : "exchange";
    return fmt::format("{}({})", kind, source_.layers[layer].name);
  }

  // Brings each chiplet its box. What a device lacks crosses to it once, and then spreads among its chiplets.
  // A gather's table gets a copy of its own, since it may read anywhere in that. So does a shard that reads only
  // padding: it must not depend on a copy that later ops fill.
  TensorList provide(TensorId tensor, const std::vector<Need>& needs, int32_t layer, bool is_table = false) {
    const bool is_constant = wholes_[index_of(tensor)].constant.has_value();
    Holdings& holdings = holdings_[index_of(tensor)];
    ExchangesByWave far;
    ExchangesByWave near;
    TensorList copies;
    std::vector<Part> spread;
    for (const Need& need : needs) {
      const bool reads_nothing = volume(need.box) == 0 && need.chiplet != kHost;
      const bool is_apart = reads_nothing || (is_table && !is_constant && !home_with(tensor, need.chiplet, need.box));
      const TensorId copy = is_apart ? new_copy(tensor, need.chiplet, need.box)
                                     : copy_for(tensor, need.chiplet, need.box, need.chiplet == kHost);
      copies.push_back(copy);
      if (is_constant || volume(need.box) == 0) continue;
      std::vector<Part>& on_device = holdings.valid[device_of(need.chiplet)];
      std::vector<Box> missing = {need.box};
      for (const Part& part : on_device) {
        if (part.copy == copy) subtract(missing, part.box);
      }
      if (missing.empty()) continue;
      std::ranges::move(fill(missing, copy, nearest_first(on_device, need.chiplet), near), std::back_inserter(spread));
      std::ranges::move(fill(missing, copy, holdings.produced, far), std::back_inserter(on_device));
      ensure(missing.empty(), "no chiplet holds part of an input of {}", source_.layers[layer].name);
    }
    for (Part& part : spread) holdings.valid[device_of(chiplet_of(part.copy))].push_back(std::move(part));
    for (auto& [wave, op] : far) {
      if (chiplet_of(op.inputs[0]) == kHost || chiplet_of(op.outputs[0]) == kHost) continue;
      std::get<Exchange>(op.work).collective = collective_name(tensor, needs, layer);
    }
    for (ExchangesByWave* exchanges : {&far, &near}) {
      for (auto& [wave, op] : *exchanges) {
        op.layer = layer;
        add(std::move(op), wave);
      }
    }
    return copies;
  }

  void place_on_host(Op op) {
    for (TensorId& input : op.inputs) input = provide(input, {{kHost, Box::whole(source_[input].shape)}}, op.layer)[0];
    for (TensorId& output : op.outputs) output = produce(output, kHost, Box::whole(source_[output].shape));
    add(std::move(op), wave_);
  }

  void place_shards(std::vector<Shard> shards) {
    const Op first = shards.front().op;
    const auto box_of = [&](const Shard& shard, size_t operand) {
      return footprint(shard.op.kernel()->operand(operand), wholes_[index_of(first.operand(operand))].shape);
    };
    for (size_t input = 0; input < first.inputs.size(); ++input) {
      std::vector<Need> needs;
      for (const Shard& shard : shards) needs.push_back({shard.chiplet, box_of(shard, input)});
      const TensorList copies =
          provide(first.inputs[input], needs, first.layer, input == 0 && first.kernel()->core == Core::Gather);
      for (size_t at = 0; at < shards.size(); ++at) shards[at].op.inputs[input] = copies[at];
    }
    const TensorId result = first.outputs[0];
    std::vector<Need> home;
    for (const Part& part : holdings_[index_of(result)].home) home.push_back({chiplet_of(part.copy), part.box});
    if (!home.empty()) forget_copies(result);
    for (Shard& shard : shards) {
      shard.op.outputs[0] = produce(result, shard.chiplet, box_of(shard, first.inputs.size()));
      add(std::move(shard.op), wave_);
    }
    last_results_[wave_] = result;
    if (home.empty()) return;
    provide(result, home, first.layer);
    keep_only_home(result);
  }

  // Does nothing unless the first device holds the input. Copies into one tensor share a transfer.
  bool place_as_transfer(const Op& op, int32_t chiplets) {
    const Box read = footprint(op.kernel()->inputs[0], wholes_[index_of(op.inputs[0])].shape);
    const Box written = footprint(op.kernel()->output, wholes_[index_of(op.outputs[0])].shape);
    std::vector<Part> sources = holdings_[index_of(op.inputs[0])].valid[0];
    std::vector<Box> missing = {read};
    for (const Part& part : sources) subtract(missing, part.box);
    if (!missing.empty()) return false;
    if (open_transfer_ != std::pair(result_.ops.size(), op.outputs[0]))
      add({.work = Exchange{}, .layer = op.layer}, wave_);
    open_transfer_ = {result_.ops.size(), op.outputs[0]};
    Op& transfer = result_.ops.back();
    for (int32_t chiplet = 0; chiplet < chiplets; ++chiplet) {
      const TensorId copy = produce(op.outputs[0], chiplet, written);
      missing = {read};
      for (const Part& source : nearest_first(sources, chiplet)) {
        for (const Box& box : missing) {
          if (!overlap(box, source.box)) continue;
          const Box part = intersection(box, source.box);
          std::get<Exchange>(transfer.work)
              .moves.push_back({part, relative_to(part, relative_to(read, written.begin).begin).begin});
          transfer.inputs.push_back(source.copy);
          transfer.outputs.push_back(copy);
        }
        subtract(missing, source.box);
      }
    }
    last_results_[wave_] = op.outputs[0];
    return true;
  }

  void place(const Op& op, const ShardingChoice& choice) {
    if (choice.by_transfer && place_as_transfer(op, choice.main.copies)) return;
    if (!choice.finish) {
      place_shards(shards_of(op, choice.main));
      return;
    }
    const Kernel& kernel = *op.kernel();
    if (kernel.paging) return place_split_context(op, choice.main, *choice.finish);
    const Shape shape = partials_shape(kernel, choice.main);
    const Format travels = travelling_format(kernel, choice.main, target_.chiplets);
    if (choice.slices > 1) {
      auto [main, finishing] = sliced_shards(op, choice, new_partials(travels, shape));
      place_shards(std::move(main));
      return place_shards(std::move(finishing));
    }
    Partials partials;
    if (choice.within_devices) {
      const auto [grouped, sums] = shapes_by_device(shape, target_.chiplets);
      const Partials by_chiplet = new_partials(kernel.accumulator, grouped);
      partials = new_partials(travels, sums);
      place_shards(shards_of(op, choice.main, by_chiplet));
      place_shards(shards_of(device_summing_op(op, by_chiplet, partials), *choice.within_devices));
    } else {
      partials = new_partials(travels, shape);
      place_shards(shards_of(op, choice.main, partials));
    }
    place_shards(shards_of(finishing_op(op, partials), *choice.finish));
  }

  void place_split_context(const Op& op, const Sharding& sharding, const Sharding& rows) {
    const int32_t parts = sharding.copies;
    const Partials carries = new_partials(Format::F32, carries_shape(*op.kernel(), parts));
    const Partials rescaled = new_partials(Format::F32, rescaled_shape(*op.kernel(), parts));
    place_shards(context_shards(op, sharding, carries));
    for (const Part& part : holdings_[index_of(carries.tensor)].produced) {
      context_parts_[part.copy] = {static_cast<int32_t>(part.box.begin.front()), parts};
    }
    for (std::vector<Shard>& shards : merging_shards(op, rows, carries, rescaled.tensor))
      place_shards(std::move(shards));
  }

  Partials new_partials(Format format, const Shape& shape) {
    wholes_.push_back({format, shape});
    holdings_.emplace_back();
    return {static_cast<TensorId>(wholes_.size() - 1), format, shape};
  }

  void localise() {
    for (size_t index = 0; index < copies_.size(); ++index) {
      DenseTensor& tensor = result_.tensors[index];
      tensor.shape = copies_[index].box.extents;
      if (tensor.constant) tensor.constant = part_of(*tensor.constant, copies_[index].box);
      if (!tensor.state || !tensor.state->initial) continue;
      primitive::State part = *tensor.state;
      part.initial =
          part_of(reshaped(*part.initial, wholes_[index_of(copies_[index].whole)].shape).value(), copies_[index].box);
      tensor.state = std::make_shared<primitive::State>(std::move(part));
    }
    for (Op& op : result_.ops) {
      const auto copy_of = [&](size_t operand) -> const Copy& { return copies_[index_of(op.operand(operand))]; };
      if (Kernel* kernel = op.kernel()) {
        for (size_t at = 0; at < op.operands(); ++at) {
          const Copy& copy = copy_of(at);
          kernel->operand(at) = rebased(std::move(kernel->operand(at)), wholes_[index_of(copy.whole)].shape, copy.box);
        }
      } else if (auto* exchange = std::get_if<Exchange>(&op.work)) {
        for (size_t at = 0; at < op.inputs.size(); ++at) {
          Exchange::Move& move = exchange->moves[at];
          move.destination = relative_to({std::move(move.destination)}, copy_of(op.inputs.size() + at).box.begin).begin;
          move.source = relative_to(std::move(move.source), copy_of(at).box.begin);
        }
      }
    }
  }

  const OpGraph& source_;
  const Target& target_;
  int32_t chiplets_;
  std::vector<DenseTensor> wholes_;  // the graph's tensors, then the partial sums
  std::vector<Holdings> holdings_;
  std::vector<Copy> copies_;                                  // one for each tensor of the result
  int32_t wave_ = 0;                                          // of the op that is being placed
  std::map<int32_t, TensorId> last_results_;                  // by wave
  std::vector<int32_t> waves_;                                // for each op of the result
  std::optional<std::pair<size_t, TensorId>> open_transfer_;  // the count of ops after it, and what it writes
  ContextParts context_parts_;
  OpGraph result_;
};

}  // namespace

ShardedGraph place(const OpGraph& graph, const std::vector<ShardingChoice>& choices, const std::vector<int32_t>& waves,
                   const Target& target, int32_t devices) {
  return Partitioner(graph, target, devices).run(choices, waves);
}

}  // namespace tilecast
