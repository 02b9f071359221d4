// What a builder knows about the small integers of its graph, such as shapes.
//
// Each is a *formula*: a constant plus multiples of *unknowns*, which are the integers that follow from no others by
// addition. Two sizes with one formula are equal in every call, however the model spells them, and get one value.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "graph/intervals.h"

namespace tilecast {

class SizeTable {
 public:
  static constexpr int64_t kMaxElements = 16;  // of a tensor whose elements have formulas

  // A size is at most slope * root + offset.
  struct Envelope {
    ValueId root{};
    double slope = 1;
    double offset = 0;
  };

  explicit SizeTable(GraphBuilder& builder) : builder_(builder) {}

  Interval ends(ValueId value);
  bool has_formula(ValueId value);
  // Takes it on trust that the value lies within these ends.
  void assume(ValueId value, const Interval& ends);

  // The rest take and give scalars of I64.
  ValueId simplified(ValueId size);
  bool are_equal(ValueId a, ValueId b);
  // The size, with the traps of both.
  ValueId with_traps_of(ValueId size, ValueId other);
  // Notes that `zero` is 0 unless computing it traps.
  void add_trap(ValueId zero);
  // From now on, `by` stands for every size that is equal to this one.
  void replace(ValueId size, ValueId by);
  Envelope envelope(ValueId size);

 private:
  struct Formula {
    int64_t constant = 0;
    std::map<size_t, int64_t> terms;  // by unknown
    std::set<ValueId> traps;

    auto operator<=>(const Formula&) const = default;
  };
  using Formulas = std::vector<Formula>;

  struct Unknown {
    ValueId value{};
    int64_t element = 0;
    Interval ends;
    std::optional<Formula> above;  // over `divisor`, it is no less than the unknown
    int64_t divisor = 1;
  };

  void catch_up();
  Formulas study(ValueId value);
  Formulas rearranged(const Node& node) const;
  Formulas elementwise(ValueId value, Arithmetic op);
  Formulas reduced(ValueId value, Arithmetic op);
  Formula apply(Arithmetic op, const Formulas& operands, ValueId value, int64_t element);
  std::optional<Formula> solve(Arithmetic op, const Formulas& operands) const;
  // Unknowns with one key are one, unless the key is empty.
  Formula unknown(const std::string& key, Unknown made);
  const Formula& formula_of(ValueId size);
  Interval ends_of(const Formula& formula) const;
  ValueId make(const Formula& formula);
  Envelope envelope_of(const Formula& formula);

  static std::optional<Formula> sum(Formula a, const Formula& b, int64_t times);
  static std::string key_of(Arithmetic op, const Formulas& operands);

  GraphBuilder& builder_;
  std::vector<Interval> intervals_;  // by value, as is the next
  std::vector<Formulas> formulas_;   // none for a large value, or for floats that are not converted integers
  std::vector<Unknown> unknowns_;
  std::map<std::string, size_t> by_key_;
  std::map<Formula, ValueId> made_;
};

}  // namespace tilecast
