// Small inputs that ask for much time or memory. Each must be read or refused within the caps.
#include <glob.h>
#include <sys/resource.h>

#include <set>

#include "common/job/file_search.h"
#include "common/job/job_file.h"
#include "common/job/local_inputs.h"
#include "common/os/archive.h"
#include "tests/unit/caps.h"
#include "tests/unit/mutation.h"
#include "tests/unit/sample_files.h"
#include "worker/trainer/data/schemas/dialogue.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/pytorch_file.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {
namespace {

const std::string kSmallJob = "model: {from: m}\ndata: {train: t}\n";

std::string Times(int count, const std::string& text) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

// "k0": VALUE, "k1": VALUE and so on.
std::string ManyKeys(int count, const std::string& value) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += (i == 0 ? "\"k" : ",\"k") + std::to_string(i) + "\":" + value;
  return text;
}

void ExpectRefused(const std::function<void()>& action, const std::string& words,
                   ErrorKind kind = ErrorKind::kInvalid) {
  ExpectWithinCaps([&] { EXPECT_THAT(ErrorOf(action, kind), HasSubstr(words)); });
}

class Limits : public testing::Test {
 protected:
  int64_t CountDialogues(const std::string& row) const {
    int64_t count = 0;
    ReadReport report;
    ReadDialogues({{"d.jsonl", scratch.Write("d.jsonl", row)}},
                  ParseJob(kSmallJob, "job").settings.data.reading, {}, report,
                  [&](const Dialogue&) { ++count; });
    return count;
  }

  size_t CountFiles(const std::string& paths) const {
    const std::vector<std::string> overrides = {"data.train=" + paths};
    return FindLocalData(ParseJob(kSmallJob, scratch / "job.yaml", overrides), Part::kTrain).size();
  }

  Scratch scratch;
};

TEST_F(Limits, AStrayCommaInAJobFile) {
  for (const char* text : {R"({"name": "x"},)", ",", "[a],\n", "a: b\n---\n,"})
    ExpectRefused([&] { ParseJob(text, "job.yaml"); }, "not valid YAML: a stray comma");
}

TEST_F(Limits, YamlThatRepeatsItself) {
  const std::string tags =
      "%TAG !a! " + Times(400'000, "x") + "\n---\n[" + Times(50'000, "!a!b c,") + "]";
  ExpectRefused([&] { ParseJob(tags, "job.yaml"); }, "limit of 16 MiB");
  const std::vector<std::string> aliases = {"resources={ranks: &r {" + Times(5000, "min: 1,") +
                                            "}," + Times(5000, "ranks: *r,") + "}"};
  ExpectRefused([&] { ParseJob(kSmallJob, "job.yaml", aliases); }, "give each once");
}

TEST_F(Limits, ARowWithVeryManyKeysIsRead) {
  ExpectWithinCaps([&] {
    EXPECT_EQ(CountDialogues(R"({"source": "a", "target": "b", )" + ManyKeys(400'000, "1") + "}"),
              1);
    EXPECT_EQ(CountDialogues(R"({"translation": {)" + ManyKeys(100'000, R"("a")") + "}}"), 99'999);
    EXPECT_EQ(CountDialogues(R"({"messages": {"role": ["user", "bot"], "text": ["a", "b"], )" +
                             ManyKeys(100'000, "[1,2]") + "}}"),
              1);
  });
}

TEST_F(Limits, ALongTextInVeryManyLanguages) {
  const std::string row = R"({"translation": {"en": ")" + Times(1'000'000, "a") + "\", " +
                          ManyKeys(10'000, R"("b")") + "}}";
  ExpectRefused([&] { CountDialogues(row); }, "limit of 64 MiB; split the row");
}

TEST_F(Limits, ANegativeAnswerIsNoneOfTheChoices) {
  ExpectRefused([&] { CountDialogues(R"({"question": "a", "choices": ["b", "c"], "label": -1})"); },
                "is none of the 2 choices");
}

TEST_F(Limits, JsonIsReadAsTheLibraryReadsIt) {
  for (const char* text : {R"({"b": 1, "a": {"c": [], "": {}}, "b": [2, {"d": null}], "e": -1.5})",
                           R"([[], [true, "\u00e9"], {}, 18446744073709551615])", "7"})
    EXPECT_EQ(ParseJson(text, "").dump(), Json::parse(text).dump());
}

TEST_F(Limits, ASafetensorsHeaderWithVeryManyKeysIsRead) {
  const std::string header = R"({"__metadata__": {)" + ManyKeys(400'000, R"("")") + "}}";
  const fs::path path = scratch.Write("w", BytesOf<uint64_t>({header.size()}) + header);
  ExpectWithinCaps([&] { EXPECT_TRUE(ReadSafetensors(path).empty()); });
}

TEST_F(Limits, GlobsThatStandForTooMuch) {
  for (const char* name : {"a/x", "b/x", "c/x"}) scratch.Write(name, "");
  for (int i = 0; i < 100; ++i)
    fs::create_directories(scratch / "many" / (Times(200, "a") + std::to_string(i)));
  ExpectRefused([&] { CountFiles("many/" + Times(40, "*/../") + "x"); }, "256 MiB of paths");
  ExpectRefused([&] { CountFiles(Times(40, "{a,b}")); }, "limit of 100000 paths");
  ExpectRefused([&] { CountFiles(Times(100'000, "{a}")); }, "limit of 100000 paths");
  ExpectRefused([&] { CountFiles(Times(50, "a/x" + Times(12, "{,}") + "\n")); },
                "limit of 100000 paths");
  ExpectRefused([&] { CountFiles(Times(40, "*/../") + "x"); }, "limit of 200000 folders");
  ExpectRefused([&] { CountFiles(Times(100'000, "*/")); }, "shorten it");
  EXPECT_EQ(CountFiles("{a,c,d}/x"), 2);
}

TEST_F(Limits, BracesMeanWhatTheyDoToGlob) {
  for (const char* name : {"a", "b", "ab", "a,b", "{a", "{a}", "a}", "{}", ","})
    scratch.Write(name, "");
  const std::vector<std::string> pieces = {"a", "b", "{", "{", "}", "}", ",", "\\", "*"};
  Mutator random(0);
  for (int round = 0; round < 3000; ++round) {
    std::string pattern = (scratch / "").string();
    for (size_t left = 1 + random.Below(8); left > 0; --left) pattern += random.OneOf(pieces);
    glob_t matches{};
    glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches);
    const std::multiset<fs::path> expected(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    globfree(&matches);
    const std::vector<fs::path> found = FileSearch().Glob(pattern);
    ASSERT_EQ(std::multiset<fs::path>(found.begin(), found.end()), expected) << pattern;
  }
}

TEST_F(Limits, ViewsOfACompressedStorageShareIt) {
  std::vector<std::string> names(2000);
  for (size_t i = 0; i < names.size(); ++i) names[i] = std::to_string(i);
  Mutator random(0);
  std::vector<float> storage(250'000);
  for (float& number : storage) number = static_cast<float>(random.Below(1000));
  const fs::path path = scratch.Write(
      "w", ZipOf({{"m/data.pkl", StateDictPickle(names)}, {"m/data/k", BytesOf(storage)}},
                 ZIP_CM_DEFLATE));
  ExpectWithinCaps(
      [&] { EXPECT_EQ(ReadPytorchFile(path).at("7")[1][0].item<float>(), storage[1]); });
}

TEST_F(Limits, WeightsThatUnpackToFarMoreThanTheirSize) {
  const fs::path path = scratch.Write(
      "w", ZipOf({{"m/data.pkl", StateDictPickle({"w"})}, {"m/data/k", std::string(1 << 20, '\0')}},
                 ZIP_CM_DEFLATE));
  ExpectRefused([&] { ReadPytorchFile(path); }, "limit of 16 times its size");
}

TEST_F(Limits, ArchivesThatWouldFillADisk) {
  const auto unpack = [&](const std::string& bytes) {
    UnpackArchive(scratch.Write("zip", bytes), scratch / "out");
  };
  ExpectRefused([&] { unpack(ZipOf({{Times(1000, "a/") + "b", ""}})); }, "64 folders deep");
  // The directory's entry for "b" is made to describe the bytes of "a".
  std::string zip = ZipOf({{"a", Times(1000, "x")}, {"b", ""}});
  zip.replace(zip.rfind("PK\1\2"), 46, zip.substr(zip.find("PK\1\2"), 46));
  ExpectRefused([&] { unpack(zip); }, "larger than it is", ErrorKind::kDamaged);
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

TEST_F(Limits, APassingErrorIsNotDamageToAnArchive) {
  const std::string zip = ZipOf({{"a", "contents"}});
  const fs::path path = scratch.Write("zip", zip);
  const auto with_no_files_left = [](const std::function<void()>& action) {
    return [action] {
      const rlimit none{};
      Check(setrlimit(RLIMIT_NOFILE, &none) == 0);
      action();
    };
  };
  const auto unpack = [&] { UnpackArchive(path, scratch / "out"); };
  ExpectRefused(with_no_files_left(unpack), "Too many open files", ErrorKind::kSystem);
  ExpectRefused([&] { UnpackArchive(scratch / "absent", scratch / "out"); }, "No such file",
                ErrorKind::kSystem);
  scratch.Write("zip", zip.substr(0, zip.size() - 30));
  ExpectRefused(unpack, "damaged or cut short", ErrorKind::kDamaged);
  scratch.Write("zip", std::string(zip).replace(zip.find("contents"), 1, "C"));
  ExpectRefused(unpack, "damaged in its archive", ErrorKind::kDamaged);
  scratch.Write("zip", ZipOf({{"b", ""}, {"b/c", ""}}));
  ExpectRefused(unpack, R"(no file can have the name "b")", ErrorKind::kDamaged);
}

TEST_F(Limits, TokenizersThatAskForTooMuch) {
  const auto expect_refused = [](const std::string& json, const std::string& words) {
    const std::string file = R"({"added_tokens": [{"id": 0, "content": "</s>"}], )" + json + "}";
    ExpectRefused([&] { Tokenizer(LoadVocabulary({{"tokenizer.json", file}})).Encode("a"); },
                  words);
  };
  expect_refused(R"("model": {"unk_id": 0, "vocab": [[")" + Times(1'000'000, "a") + R"(", 0]]})",
                 "limit of 8192 bytes");
  expect_refused(R"("model": {"unk_id": 9, "vocab": [["a", 0]]})", "has no such token");
  expect_refused(R"("model": {"merges": [], "vocab": {"a": 16000000}})", "far outside");
  expect_refused(
      R"("model": {"merges": [], "vocab": {}}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" +
          Times(100, R"({"type": "Digits"},)") + R"({"type": "Digits"}]})",
      "limit of 100 patterns");
}

TEST_F(Limits, NormalisationRulesThatPointOutsideThemselves) {
  const auto normalize = [](const std::string& map) {
    sentencepiece::ModelProto model = SentencePieceModel();
    model.mutable_normalizer_spec()->set_precompiled_charsmap(map);
    return Tokenizer(LoadVocabulary({{"spiece.model", model.SerializeAsString()}})).Normalize("Ab");
  };
  EXPECT_EQ(normalize(CharacterMap("a")), "ab");
  ExpectRefused([&] { normalize(CharacterMap("a", /*root=*/1 << 20)); }, "rules are damaged");
  ExpectRefused([&] { normalize(CharacterMap(Times(2000, "a"))); }, "rules are damaged");
}

}  // namespace
}  // namespace muster
