#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/os/files.h"

namespace muster {

using testing::HasSubstr;

// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() { MakeFolder(path_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path operator/(const fs::path& name) const { return path_ / name; }
  fs::path Write(const fs::path& name, std::string_view bytes) const {
    MakeFolder((path_ / name).parent_path());
    WriteFileAtomically(path_ / name, bytes);
    return path_ / name;
  }

 private:
  fs::path path_ = fs::temp_directory_path() / ("muster-test-" + RandomHex(8));
};

// The message of the Error that `action` throws, which must be of this kind.
template <typename Action>
std::string ErrorOf(const Action& action, ErrorKind kind = ErrorKind::kInvalid) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return "no error";
}

// Gives `parse` seeded corruptions of a valid input. It must accept each or refuse it with
// kInvalid, and must do both at least once.
template <typename Parse>
void ExpectSurvivesCorruption(const std::string& valid, int rounds, const Parse& parse) {
  int refused = 0;
  for (int seed = 0; seed < rounds; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::string bytes = valid;
    for (int edits = seed % 4; edits > 0 && !bytes.empty(); --edits) {
      const size_t at = random() % bytes.size();
      const size_t length = 1 + random() % 8;
      const auto kind = random() % 4;
      if (kind == 0) bytes[at] = static_cast<char>(random());
      if (kind == 1) bytes[at] = valid[random() % valid.size()];
      if (kind == 2) bytes.erase(at, length);
      if (kind == 3) bytes.insert(at, valid.substr(random() % valid.size(), length));
    }
    refused += ErrorOf([&] { parse(bytes); }) == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

}  // namespace muster
