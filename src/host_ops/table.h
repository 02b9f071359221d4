// The table of host ops: what each takes, gives, costs and computes. The graph and the runtime both read it.
//
// An op whose result has a size that depends on data gives the largest possible result, padded with zeros, and a count.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "host_ops/array.h"

namespace tilecast::host {

inline constexpr int64_t kMaxElements = int64_t{1} << 28;  // of one operand or result

struct Arguments {
  std::span<const Array> inputs;
  std::span<const double> attributes;
};

struct Signature {
  std::vector<Array> results;  // without elements
  int64_t operations = 0;      // scalar ones, beyond reading the inputs and writing the results
};

struct Definition {
  std::string_view name;
  std::string_view reason;  // why it is on the host; empty for one that only serves another
  Signature (*check)(const Arguments& call);
  void (*compute)(const Arguments& call, std::span<Array> results);  // the results start as zeros
  // For an op whose work depends on its data: the operations that it really takes, and what `check` assumes instead.
  int64_t (*count_operations)(const Arguments& call) = nullptr;
  std::string_view assumption;
};

// Null if there is none of that name.
const Definition* find_op(std::string_view name);

// Reads only the inputs' types. Operands that break the op's rules are an ErrorKind::Model.
Signature signature_of(std::string_view name, const Arguments& call);
// An index out of range is an ErrorKind::Run.
std::vector<Array> run(std::string_view name, const Arguments& call);

// The attributes of the op "constant", which gives this array back.
std::vector<double> as_attributes(const Array& constant);

}  // namespace tilecast::host
