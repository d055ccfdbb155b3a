// The launcher's rules, with no program.
#include <fcntl.h>

#include <random>

#include "tests/unit/testing.h"
#include "worker/launcher/event_files.h"
#include "worker/launcher/save_rule.h"
#include "worker/launcher/variables.h"

namespace muster {
namespace {

bool IsWhole(const std::vector<FolderState>& ranks) { return IsWholeSave(ranks); }

TEST(SaveRule, ARankThatUsuallyWritesIsWaitedForUntilTheProgramHasPlainlyMovedOn) {
  const FolderState usual{.written = 1, .expected = 1};
  EXPECT_TRUE(IsWhole({usual, usual}));
  EXPECT_FALSE(IsWhole({usual, {.steady = false, .written = 1, .expected = 1}}));
  EXPECT_FALSE(IsWhole(
      {{.written = 1, .bursts = 5, .repeats = 1, .pending_seconds = 100}, {.expected = 1}}));
  EXPECT_TRUE(IsWhole({{.written = 1, .repeats = 2}, {.expected = 1}}));
  EXPECT_TRUE(IsWhole({{.written = 1, .pending_seconds = 120}, {.expected = 1}}));
}

TEST(SaveRule, ARankOfWhichNothingIsKnownIsWaitedForBriefly) {
  EXPECT_FALSE(IsWhole({{.written = 1, .bursts = 1, .pending_seconds = 9}, {}}));
  EXPECT_TRUE(IsWhole({{.written = 1, .bursts = 1, .pending_seconds = 10}, {}}));
  EXPECT_TRUE(IsWhole({{.written = 1, .bursts = 2}, {}}));
  EXPECT_TRUE(IsWhole({{.written = 1}, {.may_write = false}}));
}

TEST(SaveRule, ASaveWithFewerFilesThanTheLastMayOnlyHavePaused) {
  EXPECT_FALSE(IsWhole({{.written = 1, .expected = 3, .quiet_seconds = 9}}));
  EXPECT_TRUE(IsWhole({{.written = 1, .expected = 3, .quiet_seconds = 10}}));
}

TEST(SaveRule, InASharedFolderASaveEndsAtTheLongestPauseUntilItsSizeIsKnown) {
  FolderState folder{
      .written = 2, .bursts = 1, .quiet_seconds = 5, .sharers = 3, .first_save = true};
  EXPECT_FALSE(IsWhole({folder}));
  folder.repeats = 1;
  folder.longest_pause = 8;
  EXPECT_FALSE(IsWhole({folder}));
  folder.quiet_seconds = 7;
  EXPECT_TRUE(IsWhole({folder}));
  EXPECT_TRUE(IsWhole({{.written = 1, .bursts = 4, .sharers = 3, .first_save = true}}));
  EXPECT_TRUE(IsWhole({{.written = 2, .quiet_seconds = 10, .sharers = 3, .first_save = true}}));
  EXPECT_TRUE(IsWhole({{.written = 3, .expected = 3, .sharers = 3}}));
}

TEST(SaveRule, AKnownLibrarysSaveIsNeverWholeWithoutItsLastFile) {
  for (const auto& [first, last] :
       {std::pair("step-5/__1_0.distcp", "step-5/.metadata"),
        std::pair("checkpoint-5/training_args.bin", "checkpoint-5/trainer_state.json")}) {
    std::vector<FolderState> ranks(2, {.written = 1, .quiet_seconds = 1e3, .pending_seconds = 1e3});
    NoteWritten(first, ranks[1]);
    EXPECT_FALSE(IsWhole(ranks));
    NoteWritten(last, ranks[0]);
    EXPECT_TRUE(IsWhole(ranks));
  }
}

TEST(Variables, RanksOfOneMachineGetWhatTorchrunWouldGiveThem) {
  const std::vector<RankPlace> places = {
      {{"a", 1}, "a", "0"}, {{}, "b", "2"}, {{}, "b", "GPU-5"}, {{}, "c", "0"}};
  const auto seen = [&](int rank, bool like_torchrun) {
    Variables all = RankVariables({}, rank, places, GroupOf(rank, places, like_torchrun));
    return std::format("{}/{} of node {}/{} on {}", all["LOCAL_RANK"], all["LOCAL_WORLD_SIZE"],
                       all["GROUP_RANK"], all["GROUP_WORLD_SIZE"], all["CUDA_VISIBLE_DEVICES"]);
  };
  EXPECT_EQ(seen(0, true), "0/1 of node 0/3 on 0");
  EXPECT_EQ(seen(2, true), "1/2 of node 1/3 on 2,GPU-5");
  EXPECT_EQ(seen(3, true), "0/1 of node 2/3 on 0");
  EXPECT_EQ(seen(2, false), "0/1 of node 2/4 on GPU-5");
}

TEST(EventFiles, AFileThatGrowsByAnyPiecesGivesEachValueOnceAndDamageGivesNoWrongOne) {
  std::string whole = TensorBoardHeader();
  for (int step = 1; step <= 30; ++step)
    whole += TensorBoardRecord({{"step", step}, {"train/loss", step}});
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::string bytes = whole;
    const bool damaged = seed % 2 == 1;
    if (damaged) bytes[random() % bytes.size()] ^= 4;
    const Scratch scratch;
    const File file(scratch / "events.out.tfevents.1", O_WRONLY | O_CREAT);
    EventFiles events;
    events.Follow(scratch / "events.out.tfevents.1");
    int rows = 0;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      file.Write(bytes.substr(at, size = 1 + random() % 100));
      for (const v1::StepMetrics& row : events.Read(SIZE_MAX)) {
        EXPECT_EQ(row.loss(), row.step());
        ++rows;
      }
    }
    EXPECT_TRUE(damaged || rows == 30) << seed;
  }
}

}  // namespace
}  // namespace muster
