// How the engines run a routed kernel (kernel.h).
//
// They form *teams*, which deal a piece's groups out among themselves. A team works through each of its groups a few
// rows at a time, with the program of the dense kernel that so many rows and one expert's weights make.
#pragma once

#include <map>

#include "compute_library/library.h"

namespace tilecast {

// That dense kernel.
Kernel one_group(Kernel kernel, int64_t rows);

// A library for each size of team.
class TeamLibraries {
 public:
  TeamLibraries(const Target& target, bool overlap_units) : target_(target), overlap_units_(overlap_units) {}

  // Its time is that of all the groups, in however many pieces.
  Spread spread(const Kernel& kernel);
  Tiling tiling(const Kernel& kernel, const Spread& spread);

 private:
  struct Team {
    Team(Target own, bool overlap_units) : target(std::move(own)), library(target, overlap_units) {}

    Target target;
    ComputeLibrary library;
  };

  ComputeLibrary& library_for(int64_t teams);
  int64_t rows_at_a_time(const Kernel& kernel);

  const Target& target_;
  bool overlap_units_;
  std::map<int64_t, Team> teams_;  // by their number
};

// What one team does of a piece.
struct TeamWork {
  int32_t first_engine = 0;
  int64_t first_group = 0;  // among the piece's
  int64_t groups = 0;
};
std::vector<TeamWork> deal_groups(const Tiling& tiling, const Kernel& piece);

// As launches_of. An operand that each expert has its own of lies in the scratchpad as one share after the other.
std::vector<EngineWork::Launch> routed_launches(const Tiling& tiling, const Kernel& piece);

// The General Compute Engine program for a piece reads the experts' sizes. It writes the bounds of the piece's groups,
// and then for each table the offset of each group's part, which is negative if there are too few groups.
struct GroupWords {
  int64_t groups = 0;
  int64_t tables = 0;

  int64_t first_offset(int64_t table) const { return groups + 1 + table * groups; }
  int64_t size() const { return first_offset(tables); }
};
// After the last come the tables' strides in bytes. For a bank, then how many experts come before and after its own.
enum class GroupParameter : uint8_t { Sizes, Words, SizeStride, Experts, Rows, FirstGroup, Groups, Count };
Program group_program(Space size_space, int64_t tables, bool is_bank);
double group_program_ns(const Target& target, int64_t experts, const GroupWords& words);

}  // namespace tilecast
