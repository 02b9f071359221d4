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
// A FlatBuffer ends at 2 GiB, and past that its offsets wrap without a word.
inline constexpr size_t kMaxDescriptionBytes = size_t{15} << 27;

// The description is everything but the weights. One that is too large is ErrorKind::Capacity.
std::vector<std::byte> encode_description(const Executable& executable, size_t max_bytes = kMaxDescriptionBytes);
// `weights` holds each chiplet's in turn, each padded to whole pages.
Executable decode_description(std::span<const std::byte> description, const Bytes& weights);

std::vector<std::byte> encode_command(const Command& command);
Command decode_command(std::span<const std::byte> encoded);

}  // namespace tilecast
