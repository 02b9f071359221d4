// What a saved executable means must be the same in every later release.
#include <gmock/gmock.h>

#include "every_field.h"
#include "executable/encoding.h"
#include "isa/tile_op.h"

namespace tilecast {
namespace {

// Each value's number is its place in the list.
template <typename Enum>
void expect_numbered(std::initializer_list<Enum> values, size_t count) {
  EXPECT_EQ(values.size(), count) << "add the new value at the end of this list";
  int number = 0;
  for (const Enum value : values) EXPECT_EQ(static_cast<int>(value), number++);
}

TEST(StoredNumbers, OfFormats) {
  using enum Format;
  expect_numbered(
      {F32, F16, Bf16, Dlf16, F64, I8, U8, I16, U16, I32, U32, I64, U64, Bool, F8, I4Low, I4High, F4Low, F4High, E8M0},
      kFormatCount);
}

TEST(StoredNumbers, OfArithmetic) {
  using enum Arithmetic;
  expect_numbered(
      {Convert,    Add,    Sub, Mul,   Div,   Rem,  Pow, Max, Min,  Equal, Less,    LessEqual, And, Or,  Xor, ShiftLeft,
       ShiftRight, Select, Abs, Floor, Round, Sqrt, Exp, Log, Tanh, Erf,   Sigmoid, Gelu,      Sin, Cos, Atan},
      kArithmetic.size());
}

TEST(StoredNumbers, OfOpcodes) {
  using enum Opcode;
  expect_numbered({Halt,        Parameter,
                   Add,         Sub,
                   Mul,         Div,
                   Rem,         Min,
                   Max,         ShiftLeft,
                   BranchEqual, BranchNotEqual,
                   BranchLess,  BranchGreaterEqual,
                   Shape,       Extent,
                   Window,      Tile,
                   Splat,       Address,
                   Stride,      Load,
                   Store,       Mac,
                   Map,         Reduce,
                   Wait,        Read,
                   Write,       Check,
                   Launch},
                  kOpcodeCount);
}

TEST(StoredNumbers, OfCommandKinds) {
  using enum CommandKind;
  expect_numbered({Host, Engines, NeuralDma, TaskDma, ExternalHdma, DeviceHdma, DeviceSync, GeneralCompute},
                  kCommandKindCount);
}

TEST(StoredNumbers, OfSpaces) {
  using enum Space;
  expect_numbered({Host, Slot, Dram, Shared, Scratchpad, Control}, 6);
}

TEST(StoredNumbers, OfUnitsAndFlags) {
  expect_numbered({Unit::LoadStore, Unit::Tensor, Unit::Vector}, kUnitCount);
  EXPECT_EQ((TileFlags{.arithmetic = 0x11, .third = 0x22, .accumulate = true}.pack()), 0x1'22'11);
  EXPECT_EQ(TileFlags{.product = true}.pack(), 0x2'00'00);
}

TEST(StoredFile, OfTheFirstReleaseLoadsWithEveryField) {
  const Executable loaded = load_executable(TILECAST_FIXTURES "/every-field-format-1.tcast");
  Executable expected = every_field_executable();
  // Format 1 left these waits for the host's conversions unwritten.
  for (const int at : {2, 4, 5, 7}) expected.entries[0].blocks[0].commands[at].waits = {{0, 1}};
  EXPECT_EQ(describe(loaded, true), describe(expected, true));
  EXPECT_TRUE(encode_description(loaded) == encode_description(expected));
  EXPECT_TRUE(std::ranges::equal(loaded.chiplets[0].weights.data, expected.chiplets[0].weights.data));
}

}  // namespace
}  // namespace tilecast
