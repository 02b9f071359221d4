#include "compute_library/routed.h"

#include <algorithm>
#include <cmath>

#include "compute_library/assembler.h"
#include "isa/access.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Fewer rows do not keep the MAC array busy while it takes in weights, and more make the other sides of a tile short.
constexpr int64_t kLeastRows = 8;
constexpr int64_t kMostRows = 128;
// Groups differ in size, so teams wait for each other. This is the loss for each doubling of their number.
constexpr double kImbalance = 0.05;
// A piece finds the groups of one bank. No search takes a shard of several at this price.
constexpr double kSeveralBanksNs = 1e15;

// These follow the dense program's parameters. Then comes the stride of each operand's rows, and then the bounds.
enum LoopParameter : uint8_t { kFirstGroup, kGroups, kRowStrides };

int64_t mean_rows(const Kernel& kernel) { return ceil_div(kernel.extents[0], kernel.routing->all_experts()); }

Program looped_over_groups(const Kernel& kernel, const Kernel& one, const Tiling& dense) {
  Assembler code = Assembler::around(dense.program);
  const auto extra = [&](size_t index) { return static_cast<int64_t>(dense.parameters.size() + index); };
  const int64_t most_rows = one.extents[0];
  const auto run_rows = [&](Scalar group, Scalar row, Scalar rows) {
    std::vector<Scalar> values;
    for (const ParameterSpec& spec : dense.parameters) {
      const bool is_rows = spec == ParameterSpec{ParameterSpec::Kind::Extent, 0, 0};
      Scalar value = is_rows ? rows : code.parameter(static_cast<int32_t>(values.size()));
      if (spec.kind == ParameterSpec::Kind::Address && kernel.expert_dim(spec.operand) != nullptr) {
        value = code.add(value, code.mul(group, one.operand(spec.operand).patch_bytes(dense.spread.share)));
      } else if (spec.kind == ParameterSpec::Kind::Address && kernel.operand(spec.operand).uses(0)) {
        value = code.add(value, code.mul(row, code.parameter_at(extra(kRowStrides + spec.operand))));
      }
      values.push_back(value);
    }
    code.include(dense.program, values);
  };
  const Scalar first_bound = code.add(code.parameter_at(extra(kFirstGroup)), extra(kRowStrides + kernel.operands()));
  code.repeat(code.parameter_at(extra(kGroups)), [&](Scalar group) {
    const Scalar bound = code.add(first_bound, group);
    const Scalar begin = code.parameter_at(bound);
    const Scalar end = code.parameter_at(code.add(bound, 1));
    code.when({is_less(begin, end)}, [&] {
      code.repeat(code.div(code.add(code.sub(end, begin), most_rows - 1), most_rows), [&](Scalar turn) {
        const Scalar row = code.add(begin, code.mul(turn, most_rows));
        run_rows(group, row, code.min(code.sub(end, row), most_rows));
      });
    });
  });
  return code.finish();
}

}  // namespace

Kernel one_group(Kernel kernel, int64_t rows) {
  Box box = Box::whole(kernel.extents);
  box.extents[0] = rows;
  kernel = restricted(std::move(kernel), box);
  for (Access& input : kernel.inputs) std::erase_if(input.dims, [](const Dim& dim) { return dim.axis == kNoAxis; });
  // The sizes keep their place among the inputs, but no engine loads them.
  kernel.inputs[kernel.core_inputs].preloaded = true;
  kernel.routing.reset();
  kernel.varies_rows = true;
  return coalesced(std::move(kernel));
}

ComputeLibrary& TeamLibraries::library_for(int64_t teams) {
  if (const auto known = teams_.find(teams); known != teams_.end()) return known->second.library;
  Target part = target_;
  part.clusters = 1;
  part.engines_per_cluster = target_.engines() / teams;
  part.shared_memory.gb_per_s /= real(teams);
  return teams_.try_emplace(teams, std::move(part), overlap_units_).first->second.library;
}

int64_t TeamLibraries::rows_at_a_time(const Kernel& kernel) {
  const int64_t tokens = kernel.extents[0] / kernel.routing->picks;
  int64_t rows = std::min(tokens, std::clamp(2 * mean_rows(kernel), kLeastRows, kMostRows));
  while (rows > 1 && !library_for(1).can_tile(one_group(kernel, rows))) rows /= 2;
  return rows;
}

Spread TeamLibraries::spread(const Kernel& kernel) {
  if (kernel.routing->banks > 1 && kernel.extents[Routing::kBankAxis] > 1) {
    Spread never;
    never.share = kernel.extents;
    never.time_ns = kSeveralBanksNs;
    return never;
  }
  const int64_t groups = kernel.most_groups();
  const int64_t rows = rows_at_a_time(kernel);
  const Kernel one = one_group(kernel, rows);
  const int64_t limit_bytes = piece_limit_bytes(target_, kernel);
  const double start_ns = startup_ns(target_, CommandKind::Engines);
  std::vector<Spread> spreads;
  for (int64_t teams = 1; teams <= std::min(groups, target_.engines()); teams *= 2) {
    Spread spread = library_for(teams).spread(one);
    const int64_t pieces = ceil_div(groups, teams * std::max<int64_t>(limit_bytes / spread.preloaded_bytes, 1));
    const int64_t team_groups = ceil_div(ceil_div(groups, pieces), teams);
    const double turns = std::max(real(mean_rows(kernel)) / real(rows), rows > kLeastRows ? 0.5 : 1);
    const double group_ns = (spread.time_ns - start_ns) * turns * (1 + kImbalance * std::log2(real(teams)));
    spread.time_ns = real(pieces) * (start_ns + real(team_groups) * group_ns);
    spread.preloaded_bytes *= team_groups;
    spread.engines *= teams;
    spread.teams = teams;
    spread.groups = std::min(team_groups * teams, groups);
    spreads.push_back(std::move(spread));
  }
  return std::ranges::min(spreads, {}, [&](const Spread& spread) {
    return std::pair(std::max(spread.preloaded_bytes, limit_bytes), spread.time_ns);
  });
}

Tiling TeamLibraries::tiling(const Kernel& kernel, const Spread& spread) {
  const Kernel one = one_group(kernel, spread.share[0]);
  const std::shared_ptr<const Tiling> dense = library_for(spread.teams).tiling(one);
  Tiling tiling = *dense;
  tiling.program = looped_over_groups(kernel, one, *dense);
  tiling.spread.engines *= spread.teams;
  tiling.spread.preloaded_bytes *= ceil_div(spread.groups, spread.teams);
  tiling.spread.time_ns = spread.time_ns / real(ceil_div(kernel.most_groups(), spread.groups));
  tiling.spread.teams = spread.teams;
  tiling.spread.groups = spread.groups;
  return tiling;
}

std::vector<TeamWork> deal_groups(const Tiling& tiling, const Kernel& piece) {
  const Spread& spread = tiling.spread;
  const int64_t groups = piece.routing->groups;
  const int64_t each = ceil_div(groups, spread.teams);
  std::vector<TeamWork> teams;
  for (int64_t first = 0; first < groups; first += each) {
    const auto first_engine = static_cast<int32_t>(std::ssize(teams) * spread.engines / spread.teams);
    teams.push_back({first_engine, first, std::min(each, groups - first)});
  }
  return teams;
}

std::vector<EngineWork::Launch> routed_launches(const Tiling& tiling, const Kernel& piece) {
  const std::vector<EngineWork::Launch> dense = launches_of(tiling, one_group(piece, tiling.spread.share[0]));
  std::vector<EngineWork::Launch> launches;
  for (const TeamWork& team : deal_groups(tiling, piece)) {
    std::vector<int64_t> extras = {team.first_group, team.groups};
    for (size_t at = 0; at < piece.operands(); ++at) {
      const Access& access = piece.operand(at);
      const auto rows = std::ranges::find(access.dims, 0, &Dim::axis);
      extras.push_back(rows == access.dims.end() ? 0 : rows->stride * size_bytes(access.format));
    }
    for (EngineWork::Launch launch : dense) {
      launch.engine += team.first_engine;
      launch.parameters.insert(launch.parameters.end(), extras.begin(), extras.end());
      launches.push_back(std::move(launch));
    }
  }
  return launches;
}

// Every word is first written as for a group that does not exist, so which of them are written never depends on data.
Program group_program(Space size_space, int64_t tables, bool is_bank) {
  using enum GroupParameter;
  Assembler code;
  const auto parameter = [&](GroupParameter which, int64_t after = 0) {
    return code.parameter(static_cast<int32_t>(static_cast<int64_t>(which) + after));
  };
  const auto variable = [&](Scalar value) {
    const Scalar result{0, code.new_register()};
    code.emit(Opcode::Add, result.reg, 0, value);
    return result;
  };
  const Scalar words = parameter(Words);
  const Scalar rows = parameter(Rows);
  const Scalar groups = parameter(Groups);
  const auto write = [&](Scalar index, Scalar value) {
    const Scalar address = code.add(words, code.mul({0, code.in_register(index)}, kControlWordBytes));
    code.emit(Opcode::Write, code.in_register(value), 0, address);
  };
  const Scalar first_offset = code.add(groups, 1);
  code.repeat(first_offset, [&](Scalar group) { write(group, rows); });
  if (tables > 0) code.repeat(code.mul(groups, tables), [&](Scalar at) { write(code.add(first_offset, at), -1); });

  const Scalar address = parameter(Sizes);
  const Scalar stride = parameter(SizeStride);
  const Scalar row = variable(0);
  const Scalar group = variable(code.sub(0, parameter(FirstGroup)));
  const uint8_t too_many = code.in_register(code.add(rows, 1));
  const auto next_size = [&] {
    const Scalar size{0, code.new_register()};
    code.emit(
        {Opcode::Read, size.reg, address.reg, static_cast<uint8_t>(Format::I32), static_cast<int32_t>(size_space)});
    code.emit(Opcode::Add, address.reg, address.reg, stride);
    return size;
  };
  const auto pass_over = [&](Scalar experts) {
    code.when({is_less(0, experts)}, [&] {
      code.repeat(experts, [&](Scalar /*expert*/) { code.emit(Opcode::Add, row.reg, row.reg, next_size()); });
    });
  };
  if (is_bank) pass_over(parameter(Count, tables));
  code.repeat(parameter(Experts), [&](Scalar expert) {
    const Scalar size = next_size();
    code.when({{Opcode::BranchNotEqual, size, 0}}, [&] {
      code.emit({Opcode::Check, size.reg, 0, too_many});
      code.when({is_at_least(group, 0), is_at_least(groups, group)}, [&] { write(group, row); });
      code.when({is_at_least(group, 0), is_less(group, groups)}, [&] {
        for (int64_t table = 0; table < tables; ++table) {
          write(code.add(code.add(first_offset, group), code.mul(groups, table)),
                code.mul(expert, parameter(Count, table)));
        }
      });
      code.emit(Opcode::Add, row.reg, row.reg, size);
      code.emit(Opcode::Add, group.reg, group.reg, 1);
    });
  });
  if (is_bank) {
    // Its last group ends where the next bank's rows begin.
    code.repeat(first_offset, [&](Scalar at) { code.when({is_at_least(at, group)}, [&] { write(at, row); }); });
    pass_over(parameter(Count, tables + 1));
  }
  code.emit({Opcode::Check, row.reg, rows.reg, too_many});
  return code.finish();
}

double group_program_ns(const Target& target, int64_t experts, const GroupWords& words) {
  constexpr int64_t kInstructionsPerExpert = 6;
  constexpr int64_t kInstructionsPerWord = 14;
  return startup_ns(target, CommandKind::GeneralCompute) +
         control_ns(target, {kInstructionsPerExpert * experts + kInstructionsPerWord * words.size(), experts});
}

}  // namespace tilecast
