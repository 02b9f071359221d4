// The programs that a chiplet keeps coming back to. One transfer brings them to every scratchpad, where they stay.
//
// Loading a small program by itself leaves DRAM idle for a whole start-up, in the middle of a stream of weights.
#pragma once

#include <map>
#include <optional>

#include "compiler/bufferize/list_builder.h"

namespace tilecast {

class ResidentPrograms {
 public:
  // `eagerness` scales the room that they may take.
  ResidentPrograms(ListBuilder& builder, int32_t chiplet, double eagerness)
      : builder_(builder), chiplet_(chiplet), eagerness_(eagerness) {}

  // Is told of every run of a program, in order, before the first `find`.
  void expect(int32_t program);
  // The program's place, if it is resident. The first that is adds them all to `fetch`.
  std::optional<End> find(int32_t program, Task& fetch);

 private:
  int64_t size_of(int32_t program) const;
  void choose();
  void load(Task& fetch);

  ListBuilder& builder_;
  int32_t chiplet_;
  double eagerness_;
  std::optional<int32_t> previous_;
  std::map<int32_t, int64_t> loads_;  // how often each program would be loaded; emptied by the choice
  std::map<int32_t, int64_t> offsets_;
  int64_t size_bytes_ = 0;
  std::optional<BufferId> buffer_;
};

}  // namespace tilecast
