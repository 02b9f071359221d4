// What the searches decided, as a value that can be saved, edited and replayed. docs/decisions.md has its JSON.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "support/error.h"
#include "support/shape.h"

namespace tilecast {

enum class Search : uint8_t { Sharding, Group, Pieces, Tiling };
// "sharding" and so on.
std::string_view name_of(Search search);

// A search's answer for a kernel with the extents `of`. Shards, passes and pieces give an op many such kernels. Those
// with equal extents take the answers in turn, each `times` times, and the last takes all the rest.
struct Answer {
  using Fields = std::map<std::string, Shape>;

  Shape of;
  Fields fields;
  int64_t times = 1;
};

struct GraphDecisions {
  int64_t sram_retries = 0;
  std::map<std::string, std::map<Search, std::vector<Answer>>> ops;  // by layer
};
using Decisions = std::map<std::string, GraphDecisions>;  // by entry, or by entry and block

// The answers that one graph's searches took, in order. Every compile makes one and few are read, so it is kept flat.
class DecisionLog {
 public:
  int64_t sram_retries = 0;

  void add(Search search, const std::string& op, const Shape& of, const Answer::Fields& fields);
  void forget(Search search) { taken_.erase(search); }
  bool empty() const { return taken_.empty(); }
  GraphDecisions by_op() const;

 private:
  struct Taken {
    std::string op;
    size_t answer = 0;
    int64_t times = 1;
  };

  std::map<std::tuple<Shape, Answer::Fields>, size_t, std::less<>> numbers_;  // of the different answers
  std::map<Search, std::vector<Taken>> taken_;
};
using DecisionLogs = std::map<std::string, DecisionLog>;  // named as in Decisions

// Lets given answers replace those of one graph's searches, and records the answers taken.
class Chooser {
 public:
  Chooser() = default;
  explicit Chooser(GraphDecisions given) : given_(std::move(given)) {}

  // Forgets a search's answers so far, as its stage starts.
  void restart(Search search);
  // The fields found, with those given in their place.
  Answer::Fields choose(Search search, const std::string& op, const Shape& of, const Answer::Fields& found);

  // The extents of a part of a kernel: from 1 to `whole`, and at least `least`.
  static void check_part(const std::string& op, std::string_view field, const Shape& part, const Shape& least,
                         const Shape& whole);
  // Refuses answers that nothing took, unless an edit may have changed the kernels that they were for.
  void check_all_taken() const;

  const GraphDecisions& given() const { return given_; }
  DecisionLog& taken() { return taken_; }
  // The ops for which an answer differed from the search's.
  const std::set<std::string>& edited() const { return edited_; }

 private:
  const Answer* take_given(Search search, const std::string& op, const Shape& of);

  GraphDecisions given_;
  DecisionLog taken_;
  std::map<std::string, std::map<Search, std::map<Shape, int64_t>>> turns_;  // the kernels so far, of the given ops
  std::set<std::string> edited_;
};

[[noreturn]] void refuse_decision(ErrorKind kind, const std::string& op, const std::string& reason);

}  // namespace tilecast
