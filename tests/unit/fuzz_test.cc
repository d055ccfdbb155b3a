// Each parser gets spoiled copies of valid input, and must accept or refuse each within the caps.
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>

#include <algorithm>
#include <iostream>

#include "common/job/file_search.h"
#include "common/job/job_file.h"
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

using namespace std::string_literals;

class Fuzz : public testing::Test {
 protected:
  // `round` may throw an Error of one of these kinds, and nothing else.
  static void Rounds(const std::function<void(Mutator&)>& round,
                     const std::vector<ErrorKind>& refusals = {ErrorKind::kInvalid}) {
    const int64_t first = std::stoll(GetEnv("MUSTER_FUZZ_FIRST").value_or("0"));
    const int64_t count = std::stoll(GetEnv("MUSTER_FUZZ_ROUNDS").value_or("1000"));
    // The seed is in shared memory, so that it is known after a crash.
    void* shared =
        mmap(nullptr, sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(shared, MAP_FAILED);
    int64_t& seed = *static_cast<int64_t*>(shared);
    ExpectWithinCaps([&] {
      spdlog::set_level(spdlog::level::off);
      int64_t accepted = 0;
      for (seed = first; seed < first + count; ++seed) {
        RenewTimeCap();
        try {
          Mutator mutator(seed);
          round(mutator);
          ++accepted;
        } catch (const Error& error) {
          ASSERT_THAT(refusals, testing::Contains(error.kind())) << error.what();
        }
      }
      std::cout << std::format("accepted {} of {}\n", accepted, count);
      // Otherwise the rounds only ever reach the parser's first check, or never spoil anything.
      EXPECT_TRUE(count < 1000 || (accepted > 0 && accepted < count));
    });
    EXPECT_FALSE(HasFailure()) << "replay with MUSTER_FUZZ_ROUNDS=1 MUSTER_FUZZ_FIRST=" << seed;
    munmap(shared, sizeof(int64_t));
  }

  // Scratch::Write syncs, which would take most of a round's time.
  fs::path Put(const std::string& name, std::string_view bytes) const {
    fs::remove(scratch / name);
    File(scratch / name, O_WRONLY | O_CREAT).Write(bytes);
    return scratch / name;
  }

  Scratch scratch;
};

// Reads every element, so that a view out of bounds would be touched.
void TouchAll(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.numel() < 10'000) tensor.clone();
  }
}

void UseTokenizer(const FileContents& files) {
  const Tokenizer tokenizer(LoadVocabulary(files));
  std::vector<int32_t> ids = tokenizer.Encode("Ab ab  aaaa</s> é字😀 12\n<s>b\0"s);
  ids.push_back(tokenizer.end_id());
  ids.push_back(tokenizer.vocabulary().begin_id.value_or(0));
  for (const int32_t id : ids) {
    if (id < 0 || id >= tokenizer.size()) throw std::out_of_range("an id is of no token");
  }
  tokenizer.Decode(ids);
  tokenizer.Sentinels();
}

TEST_F(Fuzz, JobFiles) {
  const std::vector<std::string> jobs = {
      "name: a\nmodel:\n  from: m\n  lora: {rank: 8}\ndata:\n  train:\n    - a.jsonl\n"
      "    - {source: a.en, target: a.de}\n  source: \"{a}: {b}\"\n  validation: 0.1\n"
      "train:\n  seed: &s 7\n  steps: *s\ncheckpoint:\n  every: 5m\n",
      R"({"model": {"from": "m"}, "data": {"train": ["t"]}, "resources": {"ranks": 4},
          "parallel": {"tensor": 2, "pipeline": 2}, "validation": {"every": "10 steps"}})",
      "model: {from: m}\ndata:\n  train:\n    - a.en <-> a.de\n"
      "    - {path: 'job:4', reverse: true, weight: 0.5, prefix: '[bt] ', ignore: [a, b]}\n",
      "%YAML 1.2\n---\nkind: command\ncommand: [sh, -c, 'x']\nname: >-\n  two\n  words\n"
      "resources: {ranks: {min: 1, max: 2}, labels: [a, b], gpu_memory: 8GB}\n...\n"};
  const std::vector<std::string> overrides = {"train={seed: 1, epochs: 2}", "parallel=auto",
                                              "resources.labels=[a, b]", "resources.ranks=4"};
  const std::vector<std::string> words = {
      ",",    "[",       "]",       "{",   "}",  ": ",  "? ",     "- ",           "\n",
      "\n  ", "\n---\n", "\n...\n", "&s ", "*s", "!t ", "!!str ", "\n%TAG ! a\n", "<<: ",
      "|\n",  "\"",      "'",       "\\",  "#",  "\t",  "\0"s,    "\xff\xfe"};
  Rounds([&](Mutator& mutator) {
    std::string text = mutator.OneOf(jobs);
    std::vector<std::string> given;
    if (mutator.Below(4) == 0) {
      given.push_back(mutator.Bytes(mutator.OneOf(overrides), words));
    } else {
      text = mutator.Bytes(text, words);
    }
    SpecToJson(ParseJob(text, "job.yaml", given).spec);
  });
}

TEST_F(Fuzz, Globs) {
  for (const char* name : {"a/train", "a/b/news-en", "a/b/news-de", "b/a"}) scratch.Write(name, "");
  const std::vector<std::string> patterns = {"{a,b}/*{n,{a,}}", "*/?/news-[de]?"};
  Rounds([&](Mutator& mutator) {
    std::string pattern = mutator.Bytes(mutator.OneOf(patterns),
                                        {"{a,b}", "{,}", "{", "}", ",", "*", "*/", "[", "\\"});
    std::erase(pattern, '.');  // With no "..", the search stays in the scratch folder.
    FileSearch().Glob((scratch / "").string() + pattern);
  });
}

TEST_F(Fuzz, DataFiles) {
  const std::vector<std::string> rows = {
      R"({"source": "a", "target": 1.5, "language": "de", "x": [{}]})",
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "weight": 1,
          "content": [{"type": "text", "text": "b"}], "tool_calls": [{"function": {}}]}]})",
      R"({"conversations": {"from": ["human", "gpt"], "value": ["a", "b"]}, "system": "c"})",
      R"({"instruction": "a", "output": "b", "history": [["c", "d"]]})",
      R"({"translation": {"en": "a", "de": "b", "fr": "c"}})",
      R"({"question": "a", "choices": {"text": ["b", 1], "label": ["A", "B"]}, "answer": 1})"};
  const JobSettings settings = ParseJob("{model: {from: m}, data: {train: t}}", "job").settings;
  Rounds([&](Mutator& mutator) {
    const bool table = mutator.Below(4) == 0;
    const std::string name = table ? "d.csv" : "d.json";
    const std::string& row = mutator.OneOf(rows);
    const std::string text =
        table ? mutator.Bytes("title\nsource,target\n\"a,\"\"\",b\r\n字,\"c\nd\"\n",
                              {",", "\"", "\n", "\t", ";"})
              : row + "\n" + mutator.JsonText(row);
    const size_t skipped = !table && mutator.Below(2) == 0 ? row.size() : 0;
    ReadReport report;
    ReadDialogues({{name, Put(name, text.substr(skipped))}}, settings.data.reading, {}, report,
                  [](const Dialogue&) {});
  });
}

TEST_F(Fuzz, MarkupAndPythonLiterals) {
  const std::string memory =
      R"(<?xml version="1.0"?><tmx><header srclang="en"/><body><tu tuid="1"><tuv xml:lang="en">)"
      R"(<seg>a<ph>&lt;br></ph>b</seg></tuv><tuv xml:lang="de"><seg>c</seg></tuv></tu></body></tmx>)";
  const std::string sheet =
      R"(<worksheet><sheetData><row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1"><v>1.5</v></c></row>)"
      R"(<row><c t="inlineStr"><is><t>a</t></is></c><c t="b"><v>1</v></c></row></sheetData></worksheet>)";
  const FileContents parts = {
      {"xl/workbook.xml",
       R"(<workbook xmlns:r="r"><sheets><sheet name="s" r:id="i"/></sheets></workbook>)"},
      {"xl/_rels/workbook.xml.rels",
       R"(<Relationships><Relationship Id="i" Type="/worksheet" Target="worksheets/s.xml"/>)"
       R"(<Relationship Type="/sharedStrings" Target="sharedStrings.xml"/></Relationships>)"},
      {"xl/sharedStrings.xml", "<sst><si><t>x</t></si></sst>"},
      {"xl/worksheets/s.xml", sheet}};
  const std::string table =
      "messages\n\"[{'role': 'user', 'content': 'a\\n\\u5b57'} {'role': 'assistant', 'content': "
      "'b', "
      "'tool_calls': None}]\"\n";
  const std::vector<std::string> words = {"<",  ">", "</", "/>",        "&",
                                          "\"", "'", "\\", "999999999", "-"};
  const JobSettings settings = ParseJob("{model: {from: m}, data: {train: t}}", "job").settings;
  const auto count = [&](const std::string& name, const std::string& bytes) {
    int rows = 0;
    ReadReport report;
    ReadDialogues({{name, Put(name, bytes)}}, settings.data.reading, {}, report,
                  [&](const Dialogue&) { ++rows; });
    return rows;
  };
  ASSERT_EQ(count("d.tmx", memory) + count("d.xlsx", ZipOf(parts)) + count("d.csv", table), 4);
  Rounds([&](Mutator& mutator) {
    FileContents changed = parts;
    std::string& part = std::next(changed.begin(), static_cast<int>(mutator.Below(4)))->second;
    part = mutator.Bytes(part, words);
    const size_t kind = mutator.Below(3);
    kind == 0   ? count("d.tmx", mutator.Bytes(memory, words))
    : kind == 1 ? count("d.csv", mutator.Bytes(table, words))
                : count("d.xlsx", ZipOf(changed));
  });
}

TEST_F(Fuzz, PytorchFiles) {
  const std::string pickle = StateDictPickle({"v", "w"});
  const std::string storage = BytesOf<float>({1, 2, 3, 4});
  const std::string none = "\x80\x02N.";
  const std::string start = none + none + none;
  const std::string end = "\x80\x02]U\x01ka." + BytesOf<uint64_t>({4}) + storage;
  const FileContents files = {
      {"m/byteorder", "little"}, {"m/data.pkl", pickle}, {"m/data/k", storage}};
  const std::vector<std::string> zips = {ZipOf(files), ZipOf(files, ZIP_CM_DEFLATE)};
  const std::vector<std::string> opcodes = {
      "(", "t",    "R",    "Q",    "a",    "e",    "s",    "u",     "b",       "}",
      "N", "\x85", "\x86", "\x93", "\x94", "h\0"s, "q\0"s, "K\x01", "\x8a\x08"};
  Rounds([&](Mutator& mutator) {
    const size_t kind = mutator.Below(3);
    const std::string bytes = kind == 0   ? start + mutator.Bytes(pickle, opcodes) + end
                              : kind == 1 ? mutator.Bytes(start + pickle + end)
                                          : mutator.Bytes(mutator.OneOf(zips));
    TouchAll(ReadPytorchFile(Put("w.bin", bytes)));
  });
}

TEST_F(Fuzz, Safetensors) {
  const std::string valid = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
      "b": {"dtype": "BF16", "shape": [1, 4], "data_offsets": [24, 32]}})";
  Rounds([&](Mutator& mutator) {
    const bool framed = mutator.Below(4) > 0;
    const std::string header = framed ? mutator.JsonText(valid) : valid;
    const std::string bytes = BytesOf<uint64_t>({header.size()}) + header + std::string(32, '\0');
    TouchAll(ReadSafetensors(Put("w", framed ? bytes : mutator.Bytes(bytes))));
  });
}

TEST_F(Fuzz, TokenizerJson) {
  const std::string added = R"("added_tokens": [{"id": 1, "content": "</s>", "lstrip": true}])";
  const std::vector<FileContents> tokenizers = {
      {{"tokenizer.json", "{" + added + R"(, "model": {"type": "Unigram", "unk_id": 0,
          "vocab": [["<unk>", 0], ["</s>", 0], ["▁", -1], ["a", -2], ["▁ab", -3]]},
          "normalizer": {"normalizers": [{"type": "Precompiled", "precompiled_charsmap": ""}]}})"},
       {"added_tokens.json", R"({"<s>": 5})"}},
      {{"tokenizer.json", "{" + added + R"(, "model": {"type": "BPE", "unk_token": "?",
          "vocab": {"?": 0, "a": 2, "b": 3, "ab": 4, "aa": 5}, "merges": ["a b", ["a", "a"]]},
          "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
          "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": " ?\\p{L}+|\\d{1,3}"}},
            {"type": "ByteLevel", "add_prefix_space": false}]},
          "post_processor": {"single": [{"SpecialToken": {"id": "s"}}],
                             "special_tokens": {"s": {"ids": [1]}}}})"},
       {"tokenizer_config.json", R"({"eos_token": {"content": "</s>"}, "tokenizer_class": "X",
          "added_tokens_decoder": {"6": {"content": "<s>", "rstrip": true}},
          "chat_template": [{"name": "default", "template": "t"}]})"}}};
  Rounds([&](Mutator& mutator) {
    FileContents files = tokenizers[mutator.Below(tokenizers.size())];
    std::string& text = mutator.Below(4) > 0                  ? files["tokenizer.json"]
                        : files.contains("added_tokens.json") ? files["added_tokens.json"]
                                                              : files["tokenizer_config.json"];
    text = mutator.JsonText(text);
    UseTokenizer(files);
  });
}

TEST_F(Fuzz, SentencePiece) {
  Rounds([&](Mutator& mutator) {
    sentencepiece::ModelProto model = SentencePieceModel();
    const size_t kind = mutator.Below(3);
    if (kind == 0)
      model.mutable_normalizer_spec()->set_precompiled_charsmap(mutator.Bytes(CharacterMap("a")));
    if (kind == 1) {
      model.mutable_trainer_spec()->set_model_type(sentencepiece::TrainerSpec::BPE);
      model.mutable_trainer_spec()->set_byte_fallback(true);
      model.mutable_trainer_spec()->set_bos_id(1);
    }
    const std::string bytes = model.SerializeAsString();
    UseTokenizer({{"spiece.model", kind == 0 ? bytes : mutator.Bytes(bytes)}});
  });
}

TEST_F(Fuzz, Archives) {
  const std::string valid = ZipOf({{"a/b", "contents"}, {"c", "contents"}});
  Rounds(
      [&](Mutator& mutator) {
        fs::remove_all(scratch / "out");
        UnpackArchive(Put("zip", mutator.Bytes(valid)), scratch / "out/in");
        if (std::distance(fs::directory_iterator(scratch / "out"), {}) != 1)
          throw std::logic_error("a file landed outside the folder");
      },
      {ErrorKind::kInvalid, ErrorKind::kDamaged});
}

}  // namespace
}  // namespace muster
