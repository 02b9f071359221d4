#include "isa/scalar_core.h"

#include <algorithm>
#include <array>

#include "isa/access.h"
#include "isa/cost.h"
#include "isa/leeway.h"
#include "support/error.h"

namespace tilecast {
namespace {

// Far beyond any real program. It turns an endless loop into an error.
constexpr int64_t kMaxInstructions = int64_t{1} << 26;
// With extents of at most 2^20, which targets ensure, no sum of addresses and strides overflows.
constexpr int64_t kMaxStride = int64_t{1} << 36;
constexpr int64_t kMaxAddress = int64_t{1} << 60;
constexpr int64_t kMaxTileElements = int64_t{1} << 32;

using Registers = std::array<int64_t, kScalarRegisters>;

template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void trap(int64_t at, fmt::format_string<Args...> message, Args... args) {
  fail(ErrorKind::Run, "instruction {}: {}", at, fmt::vformat(message, fmt::make_format_args(args...)));
}

constexpr uint64_t bits(int64_t value) { return static_cast<uint64_t>(value); }
constexpr int64_t wrapped(uint64_t value) { return static_cast<int64_t>(value); }

int64_t divide(int64_t at, Opcode opcode, int64_t dividend, int64_t divisor) {
  if (divisor == 0) trap(at, "division by zero");
  if (divisor == -1) return opcode == Opcode::Div ? wrapped(-bits(dividend)) : 0;
  return opcode == Opcode::Div ? dividend / divisor : dividend % divisor;
}

// Runs the instructions that both kinds of engine have, hands the others to `engine`, and returns how many ran.
template <typename Engine>
int64_t interpret(std::span<const Instruction> program, std::span<const int64_t> parameters, Engine& engine,
                  LeewayFinder* finder = nullptr) {
  Registers r{};
  for (int64_t cycle = 1, next = 0;; ++cycle) {
    const int64_t at = next++;
    if (bits(at) >= program.size()) trap(at, "it lies outside the program");
    if (cycle > kMaxInstructions) trap(at, "the program has not halted after {} instructions", kMaxInstructions);
    const Instruction& word = program[at];
    const int64_t value = wrapped(bits(r[word.c]) + bits(word.immediate));
    int64_t& a = r[word.a];
    const int64_t b = r[word.b];
    if (finder != nullptr) finder->follow(word, value);
    // clang-format off
    switch (word.opcode) {
      case Opcode::Halt: return cycle;
      case Opcode::Parameter:
        if (bits(value) >= parameters.size()) trap(at, "parameter {} was not given", value);
        a = parameters[value];
        break;
      case Opcode::Add: a = wrapped(bits(b) + bits(value)); break;
      case Opcode::Sub: a = wrapped(bits(b) - bits(value)); break;
      case Opcode::Mul: a = wrapped(bits(b) * bits(value)); break;
      case Opcode::Div:
      case Opcode::Rem: a = divide(at, word.opcode, b, value); break;
      case Opcode::Min: a = std::min(b, value); break;
      case Opcode::Max: a = std::max(b, value); break;
      case Opcode::ShiftLeft: a = bits(value) < 64 ? wrapped(bits(b) << value) : 0; break;
      case Opcode::BranchEqual: if (a == b) next = word.immediate; break;
      case Opcode::BranchNotEqual: if (a != b) next = word.immediate; break;
      case Opcode::BranchLess: if (a < b) next = word.immediate; break;
      case Opcode::BranchGreaterEqual: if (a >= b) next = word.immediate; break;
      default: engine.execute(word, value, r, at, cycle);
    }
    // clang-format on
    r[0] = 0;
  }
}

class NeuralEngine {
 public:
  NeuralEngine(const Target& target, EngineListener& listener, LeewayFinder* finder)
      : target_(target), listener_(listener), finder_(finder) {
    reshape(0);
  }

  void run(std::span<const Instruction> program, std::span<const int64_t> parameters) {
    listener_.wait((1 << kUnitCount) - 1, interpret(program, parameters, *this, finder_));
  }

  [[gnu::always_inline]] void execute(const Instruction& word, int64_t value, const Registers& r, int64_t at,
                                      int64_t cycle) {
    at_ = at;
    switch (word.opcode) {
      case Opcode::Shape:
        return reshape(word.a);
      case Opcode::Extent:
        if (value < 1 || value > target_.engine.max_tile_extent) {
          trap(at, "extent {} is not from 1 to engine.max_tile_extent, {}", value, target_.engine.max_tile_extent);
        }
        op_.extents[axis(word.a, op_.rank)] = value;
        return;
      case Opcode::Window:
        window_begin_[axis(word.a, op_.rank)] = r[word.b];
        window_end_[word.a] = r[word.c];
        return;
      case Opcode::Tile:
      case Opcode::Splat:
        if (word.b >= kFormatCount) trap(at, "unknown format {}", word.b);
        tile(word.a) = {static_cast<Format>(word.b), word.opcode == Opcode::Splat, value};
        return;
      case Opcode::Address:
        tile(word.a).address = value;
        return;
      case Opcode::Stride:
        if (value < -kMaxStride || value > kMaxStride) trap(at, "stride {} is too large", value);
        tile(word.a).strides[axis(word.b, kMaxAxes)] = value;
        return;
      case Opcode::Wait:
        return listener_.wait(word.a, cycle);
      default:
        return issue(word, cycle);
    }
  }

 private:
  struct Memory {
    const char* name;
    int64_t bytes;
  };

  Memory scratchpad() const { return {"scratchpad", target_.scratchpad_bytes()}; }
  Memory shared() const { return {"shared memory", target_.shared_bytes()}; }

  void require(bool holds, const char* rule) const {
    if (!holds) trap(at_, "{}", rule);
  }

  int axis(int number, int rank) const {
    if (number >= rank) trap(at_, "there is no axis {} among {}", number, rank);
    return number;
  }

  TileOperand& tile(int number) {
    if (number >= kTileRegisters) trap(at_, "there is no tile register {}", number);
    return tiles_[number];
  }

  void reshape(int rank) {
    if (rank > kMaxAxes) trap(at_, "a tile has at most {} axes, not {}", kMaxAxes, rank);
    op_.rank = rank;
    op_.extents.fill(1);
    window_begin_.fill(0);
    window_end_.fill(INT64_MAX);
  }

  // Copies a tile register into the op, and checks that its indices from `begin` up to `end` lie in `memory`.
  [[gnu::always_inline]] void bind(TileOperand& operand, int number, Memory memory, const Axes& begin,
                                   const Axes& end) {
    const TileOperand& held = tile(number);
    operand.format = held.format;
    operand.immediate = held.immediate;
    operand.address = held.address;
    operand.strides = kOrigin;
    if (held.immediate) return;
    if (held.address < -kMaxAddress || held.address > kMaxAddress) trap(at_, "address {} is too large", held.address);
    int64_t low = held.address;
    int64_t high = held.address + size_bytes(held.format);
    bool empty = false;
    for (int axis = 0, rank = op_.rank; axis < rank; ++axis) {
      const int64_t stride = operand.strides[axis] = held.strides[axis];
      const int64_t first = stride * begin[axis];
      const int64_t last = stride * (end[axis] - 1);
      low += std::min(first, last);
      high += std::max(first, last);
      empty |= begin[axis] == end[axis];
    }
    if (!empty && (low < 0 || high > memory.bytes)) {
      trap(at_, "t{} reaches bytes [{}, {}), outside the {} of {} bytes", number, low, high, memory.name, memory.bytes);
    }
    if (finder_ == nullptr) return;
    if (!empty) finder_->limit_address(number, {-low, memory.bytes - high});
    finder_->limit_address(number, {-kMaxAddress - held.address, kMaxAddress - held.address});
  }

  void bind(TileOperand& operand, int number, Memory memory) { bind(operand, number, memory, kOrigin, op_.extents); }

  void bind_sources(const Instruction& word, int count) {
    const std::array numbers = {word.b, word.c, TileFlags::unpack(word.immediate).third};
    op_.source_count = count;
    for (int source = 0; source < count; ++source) bind(op_.sources[source], numbers[source], scratchpad());
  }

  void check_size(int64_t limit, const char* limit_name) const {
    double elements = 1;
    for (int axis = 0; axis < op_.rank; ++axis) elements *= static_cast<double>(op_.extents[axis]);
    if (elements > static_cast<double>(limit)) {
      trap(at_, "a tile of {} points exceeds {}, {}", elements, limit_name, limit);
    }
  }

  void check_copy() const {
    require(!op_.sources[0].immediate, "a load or store cannot copy from an immediate");
    require(op_.sources[0].format == op_.result.format, "a load or store cannot change the format");
  }

  void prepare_load(const Instruction& word) {
    bool fills = false;
    for (int axis = 0; axis < op_.rank; ++axis) {
      const int64_t extent = op_.extents[axis];
      const int64_t begin = op_.window_begin[axis] = std::clamp<int64_t>(window_begin_[axis], 0, extent);
      const int64_t end = op_.window_end[axis] = std::clamp(window_end_[axis], begin, extent);
      fills |= end - begin < extent;
      if (finder_ != nullptr) finder_->limit_window(axis, window_begin_[axis], window_end_[axis], extent);
    }
    op_.source_count = 2;
    bind(op_.sources[0], word.b, shared(), op_.window_begin, op_.window_end);
    check_copy();
    const TileOperand& fill = tile(word.c);
    if (finder_ != nullptr && fill.immediate) finder_->limit_address(word.c, {0, 0});
    const bool usable = fill.immediate && (fill.format == op_.result.format || fill.address == 0);
    require(usable || !fills, "a load fills with an immediate of its own format");
    op_.sources[1] = {op_.result.format, true, usable ? fill.address : 0};
  }

  void prepare_mac(const Instruction& word) {
    bind_sources(word, 2);
    const Format first = op_.sources[0].format;
    const Format second = op_.sources[1].format;
    if (op_.result.format == Format::I32) {
      require((first == Format::I8 || first == Format::U8) && second == Format::I8,
              "the sources of a mac into i32 are i8 or u8, and i8");
    } else {
      require(op_.result.format == Format::F32, "the result of a mac is f32 or i32");
      require(is_float(first) && (is_float(second) || second == Format::I8),
              "the sources of a mac into f32 are floats, or a float and i8");
    }
    require(format_rate(target_, first) > 0 && format_rate(target_, second) > 0,
            "the target's tensor unit lacks the format of a source");
    check_size(target_.engine.max_tile_macs, "engine.max_tile_macs");
  }

  void prepare_map(const Instruction& word) {
    const ArithmeticInfo& info = info_of(op_.arithmetic);
    bind_sources(word, info.sources);
    if (info.domain == ArithmeticInfo::Any) return;
    const bool floats = is_float(op_.sources[0].format) || is_float(op_.sources[info.sources - 1].format);
    if (floats != (info.domain == ArithmeticInfo::Floats)) {
      trap(at_, "{} cannot work on {}", info.name, floats ? "floats" : "integers");
    }
  }

  void prepare_reduce(const Instruction& word) {
    bind_sources(word, TileFlags::unpack(word.immediate).product ? 2 : 1);
    require(can_reduce(op_.arithmetic), "a reduce folds by add, mul, max or min");
    const Format format = op_.result.format;
    require(format == Format::F32 || format == Format::I32 || format == Format::I64 || format == Format::U64,
            "the result of a reduce is f32, i32, i64 or u64");
  }

  // Out of line, so that the scalar loop keeps its state in registers.
  [[gnu::noinline]] void issue(const Instruction& word, int64_t cycle) {
    require(word.opcode >= Opcode::Load && word.opcode <= Opcode::Reduce, "a Neural Engine has no such instruction");
    const TileFlags flags = TileFlags::unpack(word.immediate);
    require(flags.arithmetic < kArithmetic.size(), "unknown arithmetic");
    op_.kind = static_cast<TileKind>(static_cast<int>(word.opcode) - static_cast<int>(Opcode::Load));
    op_.arithmetic = static_cast<Arithmetic>(flags.arithmetic);
    op_.accumulate = flags.accumulate && (op_.kind == TileKind::Mac || op_.kind == TileKind::Reduce);
    op_.window_begin = kOrigin;
    op_.window_end = op_.extents;
    bind(op_.result, word.a, op_.kind == TileKind::Store ? shared() : scratchpad());
    require(!op_.result.immediate, "a result cannot be an immediate");
    if (op_.kind != TileKind::Mac) check_size(kMaxTileElements, "the instruction set's limit");
    // clang-format off
    switch (op_.kind) {
      case TileKind::Load: prepare_load(word); break;
      case TileKind::Store: bind_sources(word, 1); check_copy(); break;
      case TileKind::Mac: prepare_mac(word); break;
      case TileKind::Map: prepare_map(word); break;
      case TileKind::Reduce: prepare_reduce(word); break;
    }
    // clang-format on
    listener_.issue(op_, cycle);
  }

  static constexpr Axes kOrigin{};
  const Target& target_;
  EngineListener& listener_;
  LeewayFinder* finder_;
  int64_t at_ = 0;
  TileOp op_;  // its rank and extents are the index space
  Axes window_begin_{};
  Axes window_end_{};
  std::array<TileOperand, kTileRegisters> tiles_;
};

struct GeneralComputeEngine {
  ControlPort& port;
  int64_t reads = 0;
  int64_t launches = 0;

  static void check_address(int64_t at, int64_t address) {
    if (address < 0 || address > kMaxAddress) trap(at, "the bytes at address {} lie outside every memory", address);
  }

  int64_t read(int64_t at, const Instruction& word, int64_t address) {
    if (word.c >= kFormatCount || bits(word.immediate) > static_cast<uint64_t>(Space::Control)) {
      trap(at, "a read names an unknown format or space");
    }
    const auto space = static_cast<Space>(word.immediate);
    if (space == Space::Host || space == Space::Scratchpad) {
      trap(at, "the General Compute Engine cannot read {} memory", name_of(space));
    }
    check_address(at, address);
    ++reads;
    return port.read(space, address, static_cast<Format>(word.c));
  }

  void execute(const Instruction& word, int64_t value, Registers& r, int64_t at, int64_t /*cycle*/) {
    switch (word.opcode) {
      case Opcode::Read:
        r[word.a] = read(at, word, r[word.b]);
        return;
      case Opcode::Write:
        check_address(at, value);
        if (value % kControlWordBytes != 0) {
          trap(at, "control word {} is not on a multiple of {}", value, kControlWordBytes);
        }
        return port.write(value, r[word.a]);
      case Opcode::Check:
        if (r[word.a] < r[word.b] || r[word.a] >= r[word.c]) port.out_of_range(r[word.a], r[word.b], r[word.c]);
        return;
      case Opcode::Launch:
        launches += std::clamp<int64_t>(r[word.a], 0, kMaxInstructions);
        return;
      default:
        trap(at, "the General Compute Engine has no such instruction");
    }
  }
};

}  // namespace

void run_engine_program(const Target& target, std::span<const Instruction> program, std::span<const int64_t> parameters,
                        EngineListener& listener) {
  NeuralEngine(target, listener, nullptr).run(program, parameters);
}

void run_engine_program(const Target& target, std::span<const Instruction> program, std::span<const int64_t> parameters,
                        EngineListener& listener, std::vector<Leeway>& leeway) {
  LeewayFinder finder(parameters.size());
  NeuralEngine(target, listener, &finder).run(program, parameters);
  leeway.assign(finder.found().begin(), finder.found().end());
}

ControlWork run_control_program(std::span<const Instruction> program, std::span<const int64_t> parameters,
                                ControlPort& port) {
  GeneralComputeEngine engine{port};
  const int64_t instructions = interpret(program, parameters, engine);
  return {instructions, engine.reads, engine.launches};
}

}  // namespace tilecast
