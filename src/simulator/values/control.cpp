#include "simulator/values/control.h"

#include <algorithm>
#include <array>

#include "isa/access.h"
#include "support/error.h"

namespace tilecast::values {
namespace {

class Port final : public ControlPort {
 public:
  Port(const Memories& memories, int32_t chiplet, std::vector<ControlRecord::Word>& written)
      : memories_(memories), chiplet_(chiplet), written_(written) {}

  int64_t read(Space space, int64_t address, Format format) override {
    const int64_t end = address + size_bytes(format);
    std::array<std::byte, sizeof(int64_t)> element;
    for (int64_t at = address; at != end;) {
      const std::span<const std::byte> piece = memories_.readable({space, chiplet_}, at, end);
      std::ranges::copy(piece, element.begin() + (at - address));
      at += std::ssize(piece);
    }
    return read_integer(format, element.data());
  }

  void write(int64_t address, int64_t value) override {
    const auto word = memories_.writable({Space::Control, chiplet_}, address, address + kControlWordBytes);
    write_integer(Format::I64, word.data(), value);
    written_.push_back({address, value});
  }

  void out_of_range(int64_t value, int64_t begin, int64_t end) override {
    fail(ErrorKind::Run, "index {} is out of range [{}, {})", value, begin, end);
  }

 private:
  const Memories& memories_;
  int32_t chiplet_;
  std::vector<ControlRecord::Word>& written_;
};

}  // namespace

ControlRecord::Run run_control(const Executable& executable, const Memories& memories, int32_t chiplet,
                               const ControlProgram& work) {
  ControlRecord::Run run;
  Port port(memories, chiplet, run.words.edit());
  run.work = run_control_program(executable.programs[work.program], work.parameters, port);
  return run;
}

}  // namespace tilecast::values
