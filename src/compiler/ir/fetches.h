// The Neural DMAs that copy weights and programs to scratchpads. Nothing writes their sources, so a copy serves for as
// long as it is left alone.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/command_list.h"

namespace tilecast {

// For each buffer, a key that is equal for equal copies, and that starts with the number of a buffer that it is copied
// from. It is empty unless the buffer holds the same bytes on every call.
std::vector<std::vector<int64_t>> contents_of_copies(const CommandList& list);

// Takes the segments that fill the chosen copies out of the list, and returns them as tasks.
std::vector<Task> take_fetches(CommandList& list, const std::vector<bool>& is_chosen);

}  // namespace tilecast
