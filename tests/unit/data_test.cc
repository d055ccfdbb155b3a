#include <set>

#include "common/os/contents.h"
#include "tests/unit/data_fixture.h"
#include "worker/trainer/data/step_plan.h"
#include "worker/trainer/data/summary.h"

namespace muster {
namespace {

// All differ. Row i's source has i % 40 letters, and its language is "big" nine times in ten.
std::string Rows(int count) {
  std::string text = "source\ttarget\tlanguage\ttopic\n";
  for (int i = 0; i < count; ++i)
    text += std::format("{}{}\ta\t{}\t{}\n", std::string(i % 40, 'a'), i,
                        i % 10 == 0 ? "small" : "big", i / 5);
  return text;
}

TEST_F(Data, TheSplitIsRoundedUpButLeavesSomethingToTrainOn) {
  const auto held_out = [&](int rows, const Overrides& overrides) {
    return Load("d.tsv", Rows(rows), overrides).parts.validation;
  };
  EXPECT_EQ(held_out(100, {"data.validation=0.07"}).size(), 7);
  EXPECT_EQ(held_out(3, {"data.validation=0.1"}).size(), 1);
  EXPECT_EQ(held_out(1, {"data.validation=0.1"}).size(), 0);
  const auto usual = held_out(100, {"data.validation=0.1"});
  EXPECT_EQ(usual, held_out(100, {"data.validation=0.1", "data.max_length_ratio=3",
                                  "data.deduplicate=near"}));
  EXPECT_NE(usual, held_out(100, {"data.validation=0.1", "train.seed=1"}));
  EXPECT_EQ(usual, held_out(100, {"data.validation=0.1", "train.seed=1", "data.split_seed=42"}));
}

TEST_F(Data, AGroupStaysOnOneSideOfTheSplit) {
  const Dataset dataset =
      Load("d.tsv", Rows(200), {"data.validation=0.2", "data.test=0.1", "data.group={topic}"});
  std::map<int, std::set<Part>> sides;
  for (const Part part : kParts) {
    for (const ExampleId id : dataset.parts[part]) sides[id / 5].insert(part);
  }
  EXPECT_THAT(sides, testing::Each(testing::Pair(testing::_, testing::SizeIs(1))));
  EXPECT_EQ(dataset.parts.validation.size(), 40);
  EXPECT_EQ(dataset.parts.test.size(), 20);
}

TEST_F(Data, NoHeldOutExampleIsAlsoTrainedOn) {
  // Each row comes again under another topic, which would part the two.
  std::string text = "source,target,topic\n";
  for (int i = 0; i < 200; ++i) text += std::format("q{},a,{}\n", i % 100, i);
  for (const char* group : {"data.group={topic}", "data.deduplicate=none"}) {
    const Dataset dataset = Load("d.csv", text, {"data.validation=0.3", group});
    std::set<ExampleId> trained;
    for (const ExampleId id : dataset.parts.train) trained.insert(id % 100);
    ASSERT_EQ(dataset.parts.validation.size(), 60);
    for (const ExampleId id : dataset.parts.validation) EXPECT_FALSE(trained.contains(id % 100));
  }
}

TEST_F(Data, DuplicatesAndNearDuplicatesGo) {
  const std::string first =
      "the committee will meet again on monday to discuss the budget of the new library";
  const std::string text = std::format(
      "{0}\tyes\n{0}\tyes\n{0} now!\tyes\n{0}\tnot at all\nsomething else\tyes\n", first);
  EXPECT_THAT(Load("d.tsv", text).parts.train, testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(Load("d.tsv", text, {"data.deduplicate=exact"}).parts.train,
              testing::ElementsAre(0, 2, 3, 4));
  EXPECT_THAT(Load("d.tsv", text, {"data.deduplicate=near"}).parts.train,
              testing::ElementsAre(0, 3, 4));
}

TEST_F(Data, FiltersByLanguageAndLength) {
  const auto kept = [&](const Overrides& overrides) {
    return Load("d.tsv", Rows(40), overrides).parts.train;
  };
  EXPECT_THAT(kept({"data.languages=[Small]"}), testing::ElementsAre(0, 10, 20, 30));
  EXPECT_THAT(kept({"data.max_source_tokens=5", "data.too_long=drop"}),
              testing::ElementsAre(0, 1, 2));
  EXPECT_THAT(kept({"data.min_source_tokens=41"}), testing::ElementsAre(38, 39));
  EXPECT_THAT(kept({"data.max_length_ratio=2"}), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(ErrorOf([&] { kept({"data.languages=smal"}); }),
              HasSubstr(R"(did you mean "small")"));
}

TEST_F(Data, ALanguageIsOneWhateverItsCaseAndForm) {
  const Dataset dataset =
      Load("d.csv", "source,target,lang\na,b,Fran\u00e7ais\nc,d,FRANC\u0327AIS\n",
           {"data.languages=FRAN\u00c7AIS"});
  EXPECT_THAT(Summarize(settings.data, dataset).languages,
              testing::ElementsAre(testing::Key("Fran\u00e7ais")));
  EXPECT_EQ(dataset.parts.train.size(), 2);
}

TEST_F(Data, ATemperatureEvensOutTheLanguages) {
  // 10 and 90 examples, whose square roots are as 1 to 3.
  const Dataset dataset = Load("d.tsv", Rows(100), {"data.temperature=2", "train.batch_size=100"});
  StepPlan plan(dataset, settings.data, settings.train);
  std::map<ExampleId, int> seen;
  for (const int step : {1, 2}) {
    for (const ExampleId id : plan.ExamplesOf(step)) ++seen[id];
  }
  ASSERT_EQ(seen.size(), 100);
  for (ExampleId id = 0; id < 100; id += 10) EXPECT_EQ(seen[id], 5);
}

TEST_F(Data, ACutExampleKeepsItsEndTokenAndItsWholeText) {
  const Dataset dataset =
      Load("d.tsv", "aaaa\tbbbb\n", {"data.max_source_tokens=4", "data.max_target_tokens=3"});
  EXPECT_THAT(dataset.examples.Source(0), testing::ElementsAre(2, 3, 3, 1));
  EXPECT_THAT(dataset.examples.Target(0), testing::ElementsAre(2, 4, 1));
  EXPECT_EQ(dataset.examples.TargetText(0), "bbbb");
}

TEST_F(Data, WhatWouldSpoilARunIsWarnedOf) {
  const auto warnings = [&](const std::string& rows, const Overrides& overrides = {}) {
    const Dataset dataset = Load("d.csv", "source,target,lang\n" + rows, overrides);
    return Summarize(settings.data, dataset).warnings;
  };
  using testing::Contains;
  EXPECT_THAT(warnings("a,b,en\n"), testing::IsEmpty());
  EXPECT_THAT(warnings("a,b,en\naaaa,b,en\n", {"data.max_source_tokens=4"}),
              Contains(HasSubstr("50% of the examples have their input truncated")));
  EXPECT_THAT(warnings("a,b,en\n字,字,zh\n"), Contains(HasSubstr("33% in zh;")));
  EXPECT_THAT(warnings("a,\"b\nc\",en\n"), Contains(HasSubstr("line breaks")));
  EXPECT_THAT(warnings("a,\u00e9,fr\nb,e\u0301,fr\n"), Contains(HasSubstr("mixes Unicode forms")));
}

TEST_F(Data, CachedFilesAreMadeOnceWhateverTheThreadsAndRemadeIfDamaged) {
  const std::string text = Rows(8000);
  const auto files = [&] {
    std::map<fs::path, fs::file_time_type> times;
    for (const auto& entry : fs::directory_iterator(scratch / "shard-keys"))
      times[entry.path()] = entry.last_write_time();
    return times;
  };
  const Pairs expected = Read("d.tsv", text);
  const auto before = files();
  Load("d.tsv", text, {"data.validation=0.5"});
  EXPECT_EQ(files(), before);

  const auto blobs = cache.store().List();
  const std::string cached = std::ranges::max(blobs, {}, &BlobStore::Entry::size).sha256;
  std::string bytes = ReadFile(cache.store().PathOf(cached));
  bytes[100] ^= 1;
  WriteFileAtomically(cache.store().PathOf(cached), bytes);
  Load("d.tsv", text, {}, /*threads=*/4);
  EXPECT_EQ(Sha256OfFile(cache.store().PathOf(cached)), cached);
  EXPECT_TRUE(Read("d.tsv", text) == expected);
}

TEST_F(Data, EachEpochHasEveryTrainingExampleOnceForAnyNumberOfRanks) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return 1 + static_cast<int>(random() % limit); };
    const Dataset dataset = Load(
        "d.tsv", Rows(below(120)),
        {"data.validation=0.1", std::format("train.batch_size={}", below(20)), "train.epochs=2"});
    const int ranks = below(6);
    const int limit = below(100);
    StepPlan plan(dataset, settings.data, settings.train);
    for (const int epoch : {1, 0}) {
      std::multiset<ExampleId> seen;
      for (int64_t step = 1; step <= plan.total_steps() / 2; ++step) {
        std::vector<int64_t> loads(ranks);
        for (int rank = 0; rank < ranks; ++rank) {
          for (const MicroBatch& batch :
               ShareOf(dataset.examples, plan.ExamplesOf(step + epoch * plan.total_steps() / 2),
                       {{}, rank, ranks}, limit)) {
            int64_t tokens = 0;
            for (const ExampleId id : batch) tokens += dataset.examples.Tokens(id);
            EXPECT_TRUE(tokens <= limit || batch.size() == 1);
            loads[rank] += tokens;
            seen.insert(batch.begin(), batch.end());
          }
        }
        EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), 47);  // The longest example.
      }
      EXPECT_EQ(std::vector(seen.begin(), seen.end()), dataset.parts.train);
    }
  }
}

}  // namespace
}  // namespace muster
