// What a language model's ports mean, in each version.
//
// An entry takes Q new tokens of each of S sequences. Its one output is `logits` [S, vocabulary], in float32, after
// each sequence's last token. It has those of its version's inputs, all int32, that its model reads.
//
// Version 2. The entries are `decode` for the largest batch, `prefill` for one chunk of one sequence, and a `decode_N`
// for each smaller batch. A step's sequences take the first rows.
//
//   tokens, positions  [S, Q]        0 for padding
//   last_rows          [S]           each sequence's last real token, among the S * Q
//   totals             [S]           how many tokens it has, with the rest of its prompt
//   tables, lengths    [S, B], [S]   its blocks of the pools, and how many of its tokens they hold
//   slots              [S * Q]       the pools' row for each new token; for padding, the spare row after all blocks
//   places             [S]           which ring or recurrent state is the sequence's; `batch` for an idle row
//   ring_lengths, ring_slots         as lengths and slots, for the rings of sliding layers
//
// A last entry, `copy`, may copy one chunk's rows of the pools from `source_slots` to `slots`. Its output is one number
// that means nothing.
//
// Version 1. In both `decode` and `prefill`, each place has a row, with a cache and a ring of its own. There are
// tokens, lengths, last_rows, ring_slots, and positions, which are `max_len` for padding.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "serving/language_model.h"

namespace tilecast::serving {

// A step, as its entry's ports see it.
struct Call {
  const LanguageModel& model;
  const Step& step;
  // For each of the step's sequences, its new tokens. Only the input `tokens` reads them.
  std::vector<std::span<const Token>> tokens;

  // The row of the inputs and of the logits for the step's nth sequence.
  int64_t row(size_t nth) const;
  std::vector<int32_t> input(std::string_view name) const;
};

std::vector<std::string_view> input_names(PortsVersion version);

// Says how the entry's ports differ from what a call of this shape would fill, if they do.
std::optional<std::string> find_mismatch(const LanguageModel& model, const EntryShape& shape, const Entry& entry);

}  // namespace tilecast::serving
