// What the fuzzers call. Each entry must return or throw tilecast::Error, whatever the bytes.
#pragma once

#include "executable/encoding.h"
#include "isa/cost.h"
#include "round_trip_executable.h"
#include "support/error.h"

namespace tilecast::fuzz {

// The reader, past the checksum.
inline void executable(const std::vector<std::byte>& bytes) {
  const Executable decoded = decode_description(bytes, Bytes::own(std::vector<std::byte>(kFilePageBytes)));
  check_structure(decoded);
  describe(decoded, true);
}

inline void command(const std::vector<std::byte>& bytes) {
  Executable host = round_trip_executable();
  host.entries[0].blocks[0].commands[3] = decode_command(bytes);
  check_structure(host);
  describe(host, true);
}

inline void program(const std::vector<std::byte>& bytes) {
  static const Target kTarget = load_target("atom");
  struct : EngineListener {
    void issue(const TileOp& op, int64_t /*cycle*/) override {
      ensure(result_footprint(op).address >= 0 && result_footprint(op).end() <= kTarget.shared_bytes(),
             "a result is out of range");
    }
    void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}
  } listener;
  const Program decoded = decode_program(bytes);
  disassemble(decoded);
  run_engine_program(kTarget, decoded, Shape{1, INT64_MIN, INT64_MAX}, listener);
}

}  // namespace tilecast::fuzz
