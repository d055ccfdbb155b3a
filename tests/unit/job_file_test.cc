#include "common/job/job_file.h"

#include "common/base/units.h"
#include "common/job/job_key.h"
#include "common/job/local_inputs.h"
#include "common/job/text_template.h"
#include "tests/unit/testing.h"

namespace muster {
namespace {

const std::string kMinimal = "model: {from: google/mt5-small}\ndata: {train: a.jsonl}\n";

v1::JobSpec Parse(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return ParseJob(text, "job.yaml", overrides).spec;
}

TEST(JobFile, FillsInEveryDefault) {
  EXPECT_EQ(SpecToJson(Parse(kMinimal)), Json::parse(R"({
    "name": "job", "kind": "train",
    "model": {"from": "google/mt5-small", "revision": "main", "init": "pretrained",
              "trim_vocabulary": false},
    "data": {"train": "a.jsonl", "validation": 0.1, "test": 0, "chat_format": "auto",
             "rules": 2, "replies": "last", "header": "auto",
             "bad_rows": "fail", "max_source_tokens": 512, "max_target_tokens": 256,
             "too_long": "cut", "min_source_tokens": 1, "min_target_tokens": 1,
             "deduplicate": "none", "similarity": 0.8, "temperature": 1},
    "train": {"objective": "auto", "epochs": 3, "batch_size": 32, "micro_batch_tokens": 4096,
              "optimizer": "adamw", "learning_rate": 3e-4, "final_learning_rate": 0,
              "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8,
              "schedule": "linear", "warmup_steps": 100, "weight_decay": 0, "clip_norm": 1,
              "precision": "fp32", "rounding": "compensated", "embeddings_only_steps": 0,
              "send_gradients": "fp32", "activation_checkpointing": false, "seed": 42},
    "validation": {"examples": 512, "keep": "last"},
    "generation": {"beams": 1, "length_penalty": 1,
                   "from_model": ["beams", "length_penalty", "max_tokens"],
                   "temperature": 0, "top_k": 0, "top_p": 1,
                   "batch_size": 16},
    "scores": {"normalize": "none"},
    "resources": {"ranks": 1, "priority": 0},
    "parallel": {"shard": "none", "tensor": 1, "pipeline": 1, "host_optimizer": false},
    "checkpoint": {"every": "5m", "keep": 2, "replicas": 2},
    "recovery": {"mode": "live", "max_restarts": 10}})"));
}

TEST(JobFile, ALayoutAndAutoReplaceEachOther) {
  const v1::JobSpec named =
      Parse(kMinimal + "parallel: auto", {"parallel.tensor=2", "parallel.pipeline=3"});
  EXPECT_FALSE(named.parallel().auto_());
  EXPECT_EQ(named.resources().ranks().min(), 6);
  const Json automatic = SpecToJson(Parse(kMinimal + "parallel: {tensor: 2}", {"parallel=auto"}));
  EXPECT_EQ(automatic["parallel"], "auto");
  EXPECT_EQ(SpecToJson(Parse(automatic.dump())), automatic);
  EXPECT_EQ(
      Parse(kMinimal + "parallel: {tensor: 2}", {"parallel={shard: all}"}).parallel().tensor(), 1);
}

TEST(JobFile, ASpecThatWasStoredWithNoLayoutStillReads) {
  v1::JobSpec stored = Parse(kMinimal);
  stored.clear_parallel();
  EXPECT_EQ(SpecToJson(Parse(SpecToJson(stored).dump())), SpecToJson(Parse(kMinimal)));
}

TEST(Units, ALinkIsInBitsUnlessItSaysBytes) {
  for (const char* text :
       {"10Gbit", "10 Gbit/s", "10gbps", "10GbE", "10Gb", "10G", "1.25GB/s", "10000Mbit"})
    EXPECT_EQ(ParseLinkRate(text), 1.25e9) << text;
  for (const char* text : {"10", "Gbit", "fast", "10 bit bit"})
    EXPECT_FALSE(ParseLinkRate(text)) << text;
}

TEST(JobFile, AMistakeGetsItsLineAndTheWayOut) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"train:\n  lerning_rate: 1",
       R"(job.yaml:4: unknown key "lerning_rate"; did you mean "learning_rate"?)"},
      {"batch_size: 8",
       R"(job.yaml:3: unknown key "batch_size"; did you mean "train.batch_size"?)"},
      {"train: {warmup_steps: 5, warmup_ratio: 0.1}", "both say how long to warm up; keep one"},
      {"train: {activation_checkpointing: 2}", "must be true or false"},
      {"profile: {steps: 12-10}", "job.yaml:3: profile.steps must be a step or a range"},
      {"profile: {steps: 1-21}", "a range of at most 20"},
      {"train: {lr: 1e-4}", R"(unknown key "lr"; use `train.learning_rate`)"},
      {"train: {neftune_noise_alpha: 5}", R"("neftune_noise_alpha"; it is not supported)"},
      {"train: {gradient_accumulation_steps: 4}", "gradients accumulate as needed"},
      {"train: {colour: blue}", R"(unknown key "colour"; `jobctl keys` lists them all)"},
      {"train:\n  lr: 1\n  fp16: true\n  seed: x",
       "`train.learning_rate`\njob.yaml:5: unknown key \"fp16\"; use `train.precision: "
       "fp16-mixed`\njob.yaml:6: train.seed must be"},
      {"train: {precision: fp16}", "did you mean fp16-mixed?"},
      {"train: {precision: bf16_mixed}", "did you mean bf16-mixed?"},
      {"train: {optimizer: adamw_torch}", "did you mean adamw?"},
      {"train: {schedule: constant_with_warmup}", "did you mean constant?"},
      {"validation: {every: 500}", R"(or "10M tokens"; got "500")"},
      {"validation: {every: 5m}", "and not a time"},
      {"warmup_step: 5", R"(did you mean "train.warmup_steps"?)"},
      {"train: {seed: -1}", "train.seed must be a whole number from 0 up; got"},
      {"train: {batch_size: 2e6}", "; the most is 1000000"},
      {"parallel: {shard: optimiser}", "did you mean optimizer?"},
      {"parallel: {tensor: 64, pipeline: 32}", "need more than 1024 ranks"},
      {"resource: {ranks: 2}", R"(did you mean "resources"?)"},
      {"train: {batch_size: 0}", "job.yaml:3: train.batch_size must be a whole number from 1"},
      {"train: {batch_size: 1.5}", "must be a whole number"},
      {"train: {learning_rate: .nan}", "must be a number"},
      {"train: {learning_rate: '0,001'}", "must be a number"},
      {"train: {schedule: cosign}", "did you mean cosine?"},
      {"train:\n  epochs: 1\n  steps: 2", "job.yaml:5: train.epochs and train.steps both"},
      {"train:\n  seed: 1\n  seed: 2", "job.yaml:5: train.seed was already given at job.yaml:4"},
      {"train:\n  seed:", "job.yaml:4: train.seed has no value"},
      {"train: 5", "train is a section"},
      {"name: {prompt}", "quote text that starts with {"},
      {"checkpoint: {every: 200}", "an amount with its unit"},
      {"resources: {ranks: {min: 3, max: 2}}", "min is 3, above max"},
      {"resources: {ranks: many}", "resources.ranks must be a whole number"},
      {"train:\n\tseed: 1", "job.yaml:4: not valid YAML"},
      {"---\nname: second", "a second YAML document"},
      {"train: &loop {seed: *loop}", "not a mapping"},
      {"name: " + std::string(100'000, '['), "nested too deeply"},
      {"#" + std::string(kMaxJobFileBytes, ' '), "at most 1 MiB"},
  };
  for (const auto& [addition, message] : cases) {
    EXPECT_THAT(ErrorOf([&] { Parse(kMinimal + addition + "\n"); }), HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf([] { Parse(""); }), HasSubstr("job.yaml: model.from is required"));
  EXPECT_THAT(ErrorOf([] { Parse("model: {from: m}\ndata:\n"); }),
              HasSubstr("job.yaml:2: data.train is required"));
}

TEST(JobFile, HoweverItWasSaved) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : kMinimal) utf16 += {letter, '\0'};
  for (const std::string& text :
       {"\xef\xbb\xbf" + kMinimal, utf16, "---\n" + kMinimal + "train:\n...\n",
        std::string("model:\r\n  from: google/mt5-small\r\ndata:\r\n  train: a.jsonl"),
        std::string("model:\r  from: google/mt5-small\rdata:\r  train: a.jsonl\r"),
        std::string("model.from: google/mt5-small\ndata.train: 'a.jsonl'  # a comment")}) {
    EXPECT_EQ(SpecToJson(Parse(text)), SpecToJson(Parse(kMinimal)));
  }
}

TEST(JobFile, Overrides) {
  const auto spec = Parse(kMinimal + "train: {epochs: 2}\nresources: {ranks: 4}",
                          {"train.steps=1k", "data.source={a}: {b}=", "resources.ranks.min=2"});
  EXPECT_FALSE(spec.train().has_epochs());
  EXPECT_EQ(spec.train().steps(), 1000);
  EXPECT_EQ(spec.data().source(), "{a}: {b}=");
  EXPECT_EQ(SpecToJson(spec)["resources"]["ranks"], Json({{"min", 2}, {"max", 4}}));
  EXPECT_THAT(
      ErrorOf([] { Parse(kMinimal, {"train.sed=1"}); }),
      HasSubstr(R"(--set train.sed=1: unknown key "train.sed"; did you mean "train.seed"?)"));
  EXPECT_THAT(ErrorOf([] { Parse(kMinimal, {"train.seed"}); }), HasSubstr("KEY=VALUE"));
}

TEST(JobFile, TheStoredFormReadsBackTheSame) {
  const std::vector<std::string> pieces = {"\"",     "\\",  "\n",   "\t", " ",  "#",
                                           ": ",     "'",   "é",    "字", "😀", "\u2028",
                                           "\uFEFF", "{a}", "null", "~"};
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    std::string source = "data.source=";
    for (int i = 0; i <= seed % 6; ++i) source += pieces[random() % pieces.size()];
    const auto spec =
        Parse(kMinimal, {source, std::format("train.seed={}", random() >> 1),
                         std::format("train.learning_rate={}", 1 / static_cast<double>(random()))});
    EXPECT_EQ(Parse(SpecToJson(spec).dump()).SerializeAsString(), spec.SerializeAsString()) << seed;
    EXPECT_EQ(ReviseJob(spec, {}).spec.SerializeAsString(), spec.SerializeAsString()) << seed;
  }
}

TEST(JobFile, AStoredJobIsCheckedAgainWhenItIsRevised) {
  const std::vector<std::string> more = {"resources.ranks.max=3"};
  v1::JobSpec command = Parse("{kind: command, command: [a, 'b c']}");
  const JobSettings revised = ReviseJob(command, more).settings;
  EXPECT_EQ(revised.command, (std::vector<std::string>{"a", "b c"}));
  EXPECT_EQ(revised.resources.max_ranks, 3);
  command.set_command("[1]");
  EXPECT_THAT(ErrorOf([&] { ReviseJob(command, more); }), HasSubstr("command has an item"));
  v1::JobSpec spec = Parse(kMinimal);
  spec.mutable_train()->set_optimizer("sgd");
  EXPECT_THAT(ErrorOf([&] { ReviseJob(spec, more); }), HasSubstr("train.optimizer must be one of"));
}

// The job with another value for one key.
v1::JobSpec WithOther(const JobKey& key, v1::JobSpec spec) {
  std::vector<std::string> values = {"7",      "700",        "0.75",   "true",    "{a}",
                                     "latin1", "/a",         "7GB",    "7 steps", "1",
                                     "none",   "2025-01-07", "ab: cd", "7h"};
  values.insert(values.begin(), key.choices.begin(), key.choices.end());
  std::erase(values, "auto");  // It means what an unset key does.
  const Json before = key.Get(spec);
  for (const std::string& value : values) {
    try {
      key.Set(spec, key.words ? Json::array({value}).dump() : value);
    } catch (const Error&) {
      continue;
    }
    if (key.Get(spec) != before) return spec;
  }
  ADD_FAILURE() << "none of the values suits it";
  return spec;
}

TEST(JobKeys, EachHasTheEffectThatItDeclares) {
  using enum JobKey::Effect;
  const v1::JobSpec spec = Parse(kMinimal);
  const ReadingSettings before = SettingsOf(spec).data.reading;
  for (const JobKey& key : JobKeys()) {
    if (!key.AppliesTo(spec) || key.key == "kind") continue;
    SCOPED_TRACE(key.key);
    const v1::JobSpec other = WithOther(key, spec);
    ReadingSettings after = SettingsOf(other).data.reading;
    EXPECT_EQ(std::exchange(after.identity, before.identity) != before.identity,
              key.effect == kExamples);
    EXPECT_EQ(after != before, key.effect == kExamples);
    EXPECT_EQ(DecisiveKeysToJson(other) != DecisiveKeysToJson(spec),
              key.effect == kResult || key.effect == kExamples);
    EXPECT_EQ(IsRevisable(key.key + "=1"), key.effect == kPlacement);
  }
}

TEST(JobFile, SurvivesCorruption) {
  ExpectSurvivesCorruption(
      kMinimal + "train:\n  seed: &s 7\n  steps: *s\ncheckpoint:\n  every: 5m\n", 2000,
      [](const std::string& text) { Parse(text); });
}

TEST(LocalInputs, FilesFoldersAndGlobsAreRelativeToTheJobFile) {
  const Scratch scratch;
  for (const char* name : {"b.jsonl", "a.jsonl", ".hidden.jsonl", "README.md"})
    scratch.Write(fs::path("run [1]/data") / name, "");
  const fs::path job = scratch.Write("run [1]/job.yaml", kMinimal);
  const auto find = [&](const std::string& override) {
    std::vector<std::string> names;
    const std::vector<std::string> overrides = {"data.train=data/a.jsonl", override};
    for (const NamedPath& file : FindLocalInputs(LoadJobFile(job, overrides)).data.train)
      names.push_back(file.name);
    return names;
  };
  EXPECT_THAT(find("data.train=data"), testing::ElementsAre("data/a.jsonl", "data/b.jsonl"));
  EXPECT_THAT(find("data.train=d*/*.jsonl"), testing::ElementsAre("data/a.jsonl", "data/b.jsonl"));
  EXPECT_THAT(ErrorOf([&] { find("model.from=./absent"); }), HasSubstr("is not a folder"));
  EXPECT_THAT(ErrorOf([&] { find("model.from=data"); }), HasSubstr("has no config.json"));
  EXPECT_THAT(ErrorOf([&] { FindLocalInputs(LoadJobFile(job)); }),
              HasSubstr(R"(job.yaml:2: data.train: no file matches "a.jsonl")"));
}

TEST(TextTemplate, InsertsValuesAsTheyAre) {
  EXPECT_EQ(TextTemplate("{{{ a }}} {b}").Render([](const std::string& name) {
    return "{" + name + "}";
  }),
            "{{a}} {b}");
  for (const char* bad : {"{a", "a}", "{}", "{a{b}"}) {
    EXPECT_THAT(ErrorOf([&] { static_cast<void>(TextTemplate(bad)); }), HasSubstr("has an "));
  }
}

TEST(Units, ParseWhatPeopleWriteAndNothingElse) {
  EXPECT_EQ(ParseCount("10_000"), 10'000);
  EXPECT_EQ(ParseCount("1.1M"), 1'100'000);
  EXPECT_EQ(ParseCount("9223372036854775807"), INT64_MAX);
  EXPECT_EQ(ParseDuration("1h 30 minutes"), Seconds(5400));
  EXPECT_EQ(ParseBytes("2GiB"), uint64_t{2} << 30);
  EXPECT_EQ(ParseInterval("10M tokens").value().amount, 1e7);
  EXPECT_EQ(ParseInterval("1 step").value().unit, Interval::Unit::kSteps);
  for (const char* bad :
       {"", " ", "m", "5 parsecs", "1e999", "nan", "inf", "1,000", "0x10", "--1"}) {
    EXPECT_FALSE(ParseNumber(bad) || ParseCount(bad) || ParseDuration(bad) || ParseInterval(bad) ||
                 ParseBytes(bad))
        << bad;
  }
  EXPECT_FALSE(ParseInterval("0s") || ParseInterval("0 steps") || ParseInterval("-5m") ||
               ParseInterval("1.5 steps"));
}

}  // namespace
}  // namespace muster
