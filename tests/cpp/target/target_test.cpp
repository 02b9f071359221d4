#include "target/target.h"

#include <fstream>

#include "error_text.h"
#include "target/calibration.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

TEST(Target, RoundTripsThroughToml) {
  for (const std::string& name : builtin_targets()) {
    const std::string text = to_toml(load_target(name, {{"dram.size_gib", 0.1}, {"name", "a\"b\\"}}));
    EXPECT_EQ(to_toml(parse_target(text, "text")), text);
  }
}

// If a new key fails this, give it a fallback.
TEST(Target, AFileOfTheFirstReleaseLoadsWithEveryValue) {
  const std::string path = TILECAST_FIXTURES "/target-format-1.toml";
  const std::string text = to_toml(load_target(path));
  std::ifstream file(path);
  size_t at = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#') || line.starts_with("format")) continue;
    at = text.find("\n" + line + "\n", at);
    ASSERT_NE(at, std::string::npos) << line;
  }
  EXPECT_GT(at, 0);
}

TEST(Target, RefusesTextThatItCouldNotReadBack) {
  const std::string longest(1998, 'x');
  const Target target =
      parse_target(fmt::format("base = 'atom'\nname = {{ value = '{0}', assumed = '{0}' }}", longest), "a");
  EXPECT_EQ(parse_target(to_toml(target), "b").name, longest);
  const std::string lines =
      fmt::format("base = 'atom'\nclusters = {{ value = 2, assumed = '''{0}\n{0}\n{0}''' }}", longest);
  EXPECT_THAT(error_text(ErrorKind::Target, [&] { parse_target(lines, "a"); }),
              HasSubstr("source of clusters is too long"));
  EXPECT_THAT(error_text(ErrorKind::Target,
                         [&] {
                           load_target("atom", {{"name", longest + "x"}});
                         }),
              HasSubstr("too long"));
}

TEST(Target, LosesItsCalibrationWhenANumberChanges) {
  EXPECT_TRUE(load_target("atom", {{"name", "mine"}, {"clusters", int64_t{2}}}).calibrated);
  EXPECT_FALSE(load_target("atom", {{"clusters", int64_t{4}}}).calibrated);
  EXPECT_FALSE(parse_target("base = 'atom'\nclusters = 4", "file").calibrated);
  EXPECT_TRUE(parse_target("base = 'atom'\nclusters = 4\ncalibrated = true", "file").calibrated);
}

TEST(Target, ACompleteFileLosesItsCalibrationWhenEdited) {
  const std::string file = to_toml(load_target("atom"));
  const auto edited = [](std::string text, const std::string& from, const std::string& to) {
    return text.replace(text.find(from), from.size(), to);
  };
  const auto is_calibrated = [](const std::string& text) { return parse_target(text, "file").calibrated; };
  EXPECT_TRUE(is_calibrated(file));
  EXPECT_TRUE(is_calibrated(edited(file, "name = \"atom\"", "name = \"mine\"")));
  EXPECT_TRUE(is_calibrated(edited(file, "price_per_hour = { value = 0", "price_per_hour = { value = 2")));
  EXPECT_FALSE(is_calibrated(edited(file, "task_channels = 2", "task_channels = 3")));
  const std::string unsigned_file = edited(file, "checksum", "#");
  EXPECT_TRUE(is_calibrated(unsigned_file));
  EXPECT_FALSE(is_calibrated(edited(unsigned_file, "clusters = { value = 2", "clusters = { value = 4")));
}

// Users copy these files too.
TEST(Target, ACalibratedBuiltInFileHoldsItsChecksum) {
  for (const std::string& name : builtin_targets()) {
    const Target target = load_target(name);
    if (!target.calibrated) continue;
    std::ifstream file(TILECAST_FIXTURES "/../../targets/" + name + ".toml");
    std::string line;
    while (std::getline(file, line) && !line.starts_with("checksum")) line.clear();
    EXPECT_EQ(line, fmt::format("checksum = \"{}\"", checksum_of(target))) << name;
  }
}

TEST(Target, ReadsCardsBasesAndLooseNumbers) {
  EXPECT_EQ(load_target("rbln-ca25").host_link.devices, 4);
  EXPECT_EQ(load_target("atom", {{"clusters", "4"}}).engines(), 16);
  EXPECT_EQ(parse_target("\xef\xbb\xbf"
                         "base = 'rebel100'\r\nclusters = 1.0\r\n",
                         "mine.toml")
                .engines(),
            8);
}

TEST(Target, ExplainsMistakes) {
  const auto error = [](const char* text) {
    return error_text(ErrorKind::Target, [&] { parse_target(text, "file"); });
  };
  EXPECT_THAT(error("dram.gb_per_sec = 1"), HasSubstr("Did you mean 'dram.gb_per_s'"));
  EXPECT_THAT(error("clusters = 1.5"), HasSubstr("whole number"));
  EXPECT_THAT(error("dram.gb_per_s = nan"), HasSubstr("must be a number"));
  EXPECT_THAT(error("base = 'atmo'"), HasSubstr("Did you mean 'atom'"));
  EXPECT_THAT(error("format = 2"), HasSubstr("Upgrade"));
  EXPECT_THAT(error("format = 'one'"), HasSubstr("format must be a whole number"));
  EXPECT_THAT(error(""), HasSubstr("is missing"));
}

}  // namespace
}  // namespace tilecast
