// What a command prints, on its way to the log and to a failure's reason.
#include <random>

#include "common/base/text.h"
#include "tests/unit/testing.h"
#include "worker/agent/last_words.h"
#include "worker/agent/output_lines.h"

namespace muster {
namespace {

using testing::ElementsAre;

// Keeps the lines as the database does.
class Log {
 public:
  explicit Log(const std::string& secret = "")
      : lines_(FilterOf(secret), [this](const v1::LogLine& line) {
          if (line.redraws()) kept.pop_back();
          kept.push_back(line.text());
          ever += line.text();
        }) {}

  void Add(std::string_view bytes) {
    lines_.Add(bytes);
    lines_.ShowBar(now_ += std::chrono::seconds(3));
  }
  void Flush() { lines_.Flush(); }

  std::vector<std::string> kept;
  std::string ever;

 private:
  static SecretFilter FilterOf(const std::string& secret) {
    v1::Launch launch;
    if (!secret.empty()) (*launch.mutable_secrets())["KEY"] = secret;
    return SecretFilter(launch);
  }

  OutputLines lines_;
  Clock::time_point now_;
};

TEST(OutputLines, ABarIsOneLineThatShowsHowFarItHasGot) {
  Log log;
  for (const char* bytes : {"start\r\n", "\r 10%", "\r 20%", ""}) log.Add(bytes);
  EXPECT_THAT(log.kept, ElementsAre("start", " 20%"));
  // As tqdm.write does, and then a nested bar.
  for (const char* bytes : {"\r    \r\x1b[1mloss\x1b[0m 2\n", "\r 30%", "\n\rinner 1\x1b[A",
                            "\n\rinner 2\x1b[A", "\r100%\r"})
    log.Add(bytes);
  log.Flush();
  EXPECT_THAT(log.kept, ElementsAre("start", "loss 2", " 30%", "100%"));
}

TEST(OutputLines, NoCutOfTheOutputLetsASecretThroughOrLosesAByte) {
  const std::string secret = "SECRET-" + std::string(100, 'Q') + "-END";
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::string printed;
    size_t letters = 0;
    for (int piece = 0; piece < 20; ++piece) {
      const size_t count = random() % 3 == 0 ? 4000 + random() % 200 : random() % 50;
      printed += std::string(count, 'x') + secret + (random() % 4 == 0 ? "\n" : "");
      letters += count;
    }
    Log log(secret);
    for (size_t at = 0, size = 0; at < printed.size(); at += size)
      log.Add(printed.substr(at, size = 1 + random() % 300));
    log.Flush();
    EXPECT_EQ(log.ever.find_first_of("SQ"), std::string::npos) << seed;
    EXPECT_EQ(std::ranges::count(log.ever, 'x'), letters) << seed;
  }
  Log log("-----BEGIN KEY-----\nabcdefgh\n-----END KEY-----");
  log.Add("key: -----BEGIN KEY-----\nabcdefgh\n");
  EXPECT_THAT(log.kept, ElementsAre("key: [hidden]", "[hidden]"));
}

v1::Failure Explained(const std::deque<std::string>& lines,
                      const std::string& how = "exited with code 1") {
  v1::Failure failure;
  failure.set_message(how);
  AddLastWords(lines, failure);
  return failure;
}

TEST(LastWords, ATracebacksErrorAndPlaceAreTheSameOnAnyRankAndNode) {
  const auto traceback = [](int rank, int line) {
    const std::string start = std::format("[rank{}]: ", rank);
    return Explained(
        {"step 7", start + "Traceback (most recent call last):",
         std::format(R"({}  File "/work/{}/train.py", line {}, in <module>)", start, rank, line),
         start + "    check(x)", std::format("{}ValueError: bad batch at 0x7f{}a", start, rank),
         "[W1231 ProcessGroupNCCL.cpp:1] destroy_process_group() was not called"});
  };
  EXPECT_EQ(traceback(0, 12).message(),
            "exited with code 1: ValueError: bad batch at 0x7f0a (at train.py:12)");
  EXPECT_EQ(traceback(0, 12).signature(), traceback(1, 12).signature());
  EXPECT_NE(traceback(0, 12).signature(), traceback(0, 13).signature());
  EXPECT_EQ(Explained({"a", "b", "c", "d"}).message(), "exited with code 1: b | c | d");
  EXPECT_EQ(Explained({"RuntimeError: Connection closed by peer"}).signature(), "");
  EXPECT_EQ(Explained({"step 7"}, "was killed by SIGKILL").message(), "was killed by SIGKILL");
}

}  // namespace
}  // namespace muster
