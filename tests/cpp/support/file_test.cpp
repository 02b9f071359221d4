#include "support/file.h"

#include <unistd.h>

#include "error_text.h"

namespace tilecast {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

struct Files : testing::Test {
  Files() { fs::create_directory(folder); }
  ~Files() override { fs::remove_all(folder); }

  const fs::path folder = testing::TempDir() + "tilecast-files-" + std::to_string(getpid());
  const fs::path path = folder / "file";
};

std::string text_of(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data.data()), bytes.data.size()};
}

TEST_F(Files, ReplacingOneLeavesItsMappingAndNoTemporary) {
  write_file(path, "old");
  const Bytes mapped = read_file(path);
  write_file(path, "newer");
  EXPECT_EQ(text_of(mapped), "old");
  EXPECT_EQ(text_of(read_file(path)), "newer");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Files, ReplacingOneKeepsItsPermissionsAndLinks) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  write_file(path, "old");
  fs::permissions(path, kPrivate);
  fs::create_symlink(path, folder / "link");
  write_file(folder / "link", "new");
  EXPECT_EQ(text_of(read_file(path)), "new");
  EXPECT_EQ(fs::status(path).permissions(), kPrivate);
}

TEST_F(Files, ErrorsGiveTheCause) {
  EXPECT_THAT(error_text(ErrorKind::File, [&] { read_file(path); }), HasSubstr("cannot read '" + path.string()));
  EXPECT_THAT(error_text(ErrorKind::File, [&] { read_file(folder); }), HasSubstr("it is a folder"));
  EXPECT_THAT(error_text(ErrorKind::File, [&] { write_file(folder, "text"); }), HasSubstr("it is a folder"));
  EXPECT_THAT(error_text(ErrorKind::File, [&] { write_file(path / "a", "text"); }), HasSubstr("folder does not exist"));
}

}  // namespace
}  // namespace tilecast
