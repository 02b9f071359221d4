// Executables and commands to and from FlatBuffers (schema.fbs).
//
// The decoders accept any bytes that start on a multiple of 8, and refuse bad ones with ErrorKind::File. They check the
// encoding only: check_structure judges what it says.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "executable/executable.h"

namespace tilecast {

inline constexpr int64_t kFilePageBytes = 4096;

// The description is everything but the weights.
std::vector<std::byte> encode_description(const Executable& executable);
// `weights` holds each chiplet's in turn, each padded to whole pages.
Executable decode_description(std::span<const std::byte> description, const Bytes& weights);

std::vector<std::byte> encode_command(const Command& command);
Command decode_command(std::span<const std::byte> encoded);

}  // namespace tilecast
