#include "common/os/archive.h"

#include <random>

#include "tests/unit/testing.h"

namespace muster {
namespace {

TEST(Archive, ANameThatLeavesTheFolderIsRefusedBeforeAnythingIsWritten) {
  const TemporaryFolder scratch;
  const fs::path root = scratch.path() / "in";
  MakeFolder(root);
  WriteFileAtomically(root / "fine", "a");
  WriteFileAtomically(scratch.path() / "outer", "b");
  for (const std::string& name : {std::string("../outer"), (scratch.path() / "outer").string()}) {
    PackFolder({root, {"fine", name}}, scratch.path() / "zip");
    EXPECT_THROW(UnpackArchive(scratch.path() / "zip", scratch.path() / "deep/out"), Error);
    EXPECT_FALSE(fs::exists(scratch.path() / "deep"));
  }
}

TEST(Archive, DamageIsRefusedOrLeavesTheContentsRight) {
  const TemporaryFolder scratch;
  const fs::path root = scratch.path() / "in";
  const fs::path out = scratch.path() / "out";
  MakeFolder(root / "empty");
  WriteFileAtomically(root / "file", "contents");
  PackFolder(ListFolder(root), scratch.path() / "zip");
  UnpackArchive(scratch.path() / "zip", out);
  EXPECT_EQ(ListFolder(out).names, ListFolder(root).names);
  const std::string sound = ReadFile(scratch.path() / "zip");
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 200; ++round) {
    std::string bytes = sound;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    WriteFileAtomically(scratch.path() / "zip", bytes);
    try {
      UnpackArchive(scratch.path() / "zip", out);
    } catch (const Error&) {
      ++refused;
    }
    ASSERT_EQ(ReadFile(out / "file"), "contents");
  }
  EXPECT_GT(refused, 20);
}

TEST(FolderListing, ALinkToItsOwnFolderIsRefused) {
  const TemporaryFolder scratch;
  fs::create_directory_symlink(".", scratch.path() / "loop");
  EXPECT_THROW(ListWorkingFolder(scratch.path()), Error);
}

}  // namespace
}  // namespace muster
