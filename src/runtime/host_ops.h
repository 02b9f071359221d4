// The work that an executable leaves to the host CPU.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "executable/executable.h"

namespace tilecast {

// Refuses (ErrorKind::File) an executable that names a host op which this runtime lacks, or breaks its rules.
void check_host_ops(const Executable& executable);

// The work is part of an executable that has passed check_structure.
// Returns the operations that it took, if they depend on its data.
std::optional<int64_t> run_host_op(const HostOp& work, std::span<std::byte> host);

}  // namespace tilecast
