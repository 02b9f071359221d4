#include <unistd.h>

#include <random>

#include "../../fuzz/entries.h"
#include "error_text.h"
#include "every_field.h"
#include "support/file.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

TEST(ExecutableFile, RoundTripsAndRefusesDamage) {
  const std::string path = testing::TempDir() + std::to_string(getpid()) + ".tcast";
  save_executable(round_trip_executable(), path);
  const Executable loaded = load_executable(path);
  EXPECT_EQ(encode_description(loaded), encode_description(round_trip_executable()));
  EXPECT_EQ(loaded.chiplets[0].weights.data[63], std::byte{7});
  const Bytes file = read_file(path);
  const std::string good(reinterpret_cast<const char*>(file.data.data()), file.data.size());
  const auto error = [&](const std::string& contents) {
    write_file(path, contents);
    return error_text(ErrorKind::File, [&] { load_executable(path); });
  };
  for (size_t at = 0; at < good.size(); at += at < 64 ? 1 : 61) {
    std::string bad = good;
    bad[at] ^= 1;
    EXPECT_NE(error(bad), "") << at;
  }
  EXPECT_THAT(error(""), HasSubstr("is empty"));
  EXPECT_THAT(error("text"), HasSubstr("not a Tilecast executable"));
  EXPECT_THAT(error(good.substr(0, 100)), HasSubstr("cut short"));
  EXPECT_THAT(error(std::string(good).replace(8, 1, "\3")), HasSubstr("newer"));
  std::filesystem::remove(path);
}

TEST(ExecutableFile, RefusesADescriptionPastTheLimit) {
  constexpr size_t kLimit = 1 << 16;
  Executable with_text = round_trip_executable();
  EXPECT_LT(encode_description(with_text, kLimit).size(), kLimit);
  with_text.metadata.resize(kLimit);
  Executable with_commands = round_trip_executable();
  std::vector<Command>& commands = with_commands.entries[0].blocks[0].commands;
  commands.resize(kLimit / 8, Command(commands[0]));
  for (const Executable& large : {with_text, with_commands}) {
    EXPECT_THAT(error_text(ErrorKind::Capacity, [&] { encode_description(large, kLimit); }), HasSubstr("2 GB"));
  }
}

void replay_mutations(void (*entry)(const std::vector<std::byte>&), const std::vector<std::byte>& seed) {
  entry(seed);
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::vector<std::byte> bytes = seed;
    bytes[random() % bytes.size()] ^= static_cast<std::byte>(1 << random() % 8);
    try {
      entry(bytes);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(Mutations, NeverCrashADecoder) {
  const Executable seed = round_trip_executable();
  replay_mutations(fuzz::executable, encode_description(seed));
  replay_mutations(fuzz::command, encode_command(seed.entries[0].blocks[0].commands[3]));
  const Executable varied = every_field_executable();
  replay_mutations(fuzz::executable, encode_description(varied));
  replay_mutations(fuzz::program, encode(seed.programs[0]));
}

}  // namespace
}  // namespace tilecast
