// General Compute Engine commands, and the ways in which other commands use the words that they write.
#pragma once

#include "compiler/bufferize/list_builder.h"

namespace tilecast {

// For a gather or a scatter: the byte offset of each index's row in the table.
BufferId add_row_offsets(ListBuilder& builder, const Op& op, const Access& table);
// For attention over a cache: how many of the piece's keys lie within the length.
BufferId add_key_count(ListBuilder& builder, const Op& op);

// For the task's last segment.
void take_count_from(BufferId word, Task& task);
void take_keys_from(BufferId word, const Tiling& tiling, const Kernel& kernel, Task& task);
void skip_if_zero(BufferId word, Task& task);

}  // namespace tilecast
