#include <unicode/unistr.h>

#include "tests/unit/data_fixture.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

std::string Encode(const std::string& utf8, const char* encoding) {
  const auto text = icu::UnicodeString::fromUTF8(utf8);
  std::string bytes(4 * utf8.size(), '\0');
  bytes.resize(text.extract(0, text.length(), bytes.data(), bytes.size(), encoding));
  return bytes;
}

TEST_F(Data, HoweverTheFileWasSaved) {
  // Long enough that characters and line ends straddle the reader's chunks.
  const Pairs expected(3000, {"字😀\u2028", "é"});
  for (const std::string end : {"\n", "\r\n", "\r", " \n\n"}) {
    std::string text;
    for (const auto& [source, target] : expected)
      text += std::format(R"({}{{"Prompt": "{}", "Response": "{}"}})", text.empty() ? "" : end,
                          source, target);
    EXPECT_TRUE(Read("d.jsonl", text) == expected);
    for (const char* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE"})
      EXPECT_TRUE(Read("d.jsonl", Encode("\uFEFF" + text, encoding)) == expected) << encoding;
  }
}

TEST_F(Data, ATableReadsAlikeWhateverSurroundsIt) {
  const Pairs expected = {{"a, b", "c"}, {"say \"hi\"", "two\nlines"}};
  const std::vector<std::string> tables = {
      "source,target\n\"a, b\",c\n\"say \"\"hi\"\"\",\"two\nlines\"\n",
      "Source;TARGET\r\na, b;c\r\n\r\n;\r\n\"say \"\"hi\"\"\";\"two\r\nlines\"",
      "My data, 2026\n\nid,target,source\n1,c,\"a, b\"\n2,\"two\nlines\",\"say \"\"hi\"\"\"\n",
      "sep=;\nsource;target\na, b;c\n\"say \"\"hi\"\"\";\"two\nlines\"\n",
      "\"a, b\",c\n\"say \"\"hi\"\"\",\"two\nlines\"\n"};
  for (const std::string& table : tables) EXPECT_EQ(Read("d.csv", table), expected) << table;
}

TEST_F(Data, AnyTableSurvivesBeingWrittenAndRead) {
  const std::vector<std::string> pieces = {"a", "字", ",", ";", "\t", "\"", "\n", " ", "'"};
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const char separator = ",;\t"[seed % 3];
    std::string table = std::format("source{}target\n", separator);
    const auto cell = [&](char end) {
      std::string text = "x";
      for (auto left = random() % 6; left > 0; --left) text += pieces[random() % pieces.size()];
      // Space round a bare cell is dropped. With no quote, a TSV cell of whole rows reads as rows.
      text += separator == '\t' && text.find('\t') != text.npos ? "\"" : "x";
      std::string quoted;
      for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
      table +=
          (text.find_first_of({separator, '"', '\n'}) == text.npos ? text : '"' + quoted + '"') +
          end;
      return text;
    };
    Pairs written(1 + random() % 5);
    for (auto& pair : written) pair = {cell(separator), cell('\n')};
    EXPECT_EQ(Read(separator == '\t' ? "d.tsv" : "d.csv", table), written) << table;
  }
}

TEST_F(Data, ATsvFileMayHaveBareQuotes) {
  EXPECT_EQ(Read("d.tsv", "\"Go\", he said\t\"Geh\"!\n5\" disk\tPlatte\n"),
            (Pairs{{"\"Go\", he said", "\"Geh\"!"}, {"5\" disk", "Platte"}}));
}

TEST_F(Data, AnOldEncodingIsNamedByTheJob) {
  const std::string table = "source,target\ncaf\xe9,b\n";
  EXPECT_THAT(ErrorOf([&] { Read("d.csv", table); }),
              testing::AllOf(HasSubstr("d.csv:2"), HasSubstr("data.encoding")));
  EXPECT_EQ(Read("d.csv", table, {"data.encoding=windows-1252"}), (Pairs{{"café", "b"}}));
}

TEST_F(Data, ABadRowGetsItsLineAndCauseOrIsSkippedAndCounted) {
  const std::string good = "{\"source\": \"a\", \"target\": \"b\"}\r\n\r\n";
  const Pairs cases = {{R"({"source": "a"})", R"(no column "target")"},
                       {R"({"source": "a", "target": null})", "is null"},
                       {R"({"source": ["a"], "target": "b"})", "array"},
                       {R"({"source": "a", "target": "b)", "not valid JSON"},
                       {"{\"source\": \"caf\xe9\", \"target\": \"b\"}", "not UTF-8"}};
  for (const auto& [row, message] : cases) {
    const std::string text = std::format("{0}{1}\n{0}", good, row);
    EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", text); }),
                testing::AllOf(HasSubstr("d.jsonl:3: "), HasSubstr(message)));
    const Dataset dataset = Load("d.jsonl", text, {"data.bad_rows=skip"});
    EXPECT_EQ(dataset.parts.train.size(), 2) << row;
    EXPECT_EQ(dataset.report.skipped_rows, 1) << row;
  }
  EXPECT_THAT(ErrorOf([&] { Read("d.csv", "source,target\n\"a\nb\",c\nd,e,f\n"); }),
              HasSubstr("d.csv:4: "));
  EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", "\n"); }), HasSubstr("has no rows"));
}

TEST_F(Data, RowsPastALimitAreRefused) {
  const std::string huge(kMaxRowBytes + 1, 'x');
  EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", "{\"source\": " + std::string(1'000'000, '[')); }),
              HasSubstr("more than 64"));
  EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", "{\"source\": \"" + huge); }), HasSubstr("16 MiB"));
  EXPECT_THAT(ErrorOf([&] { Read("d.json", "[{\"source\": \"" + huge); }), HasSubstr("16 MiB"));
  EXPECT_THAT(ErrorOf([&] { Read("d.csv", "source,target\na,\"" + huge); }), HasSubstr("16 MiB"));
}

TEST_F(Data, EveryTextFormatSurvivesCorruption) {
  const Pairs files = {
      {"d.jsonl",
       "{\"source\": \"\\u00e9字\", \"target\": 1.5, \"x\": [{}]}\n{\"source\": \"\", \"target\": "
       "\"b\"}"},
      {"d.json", R"([{"messages": [{"role": "user", "content": "a"},
                                   {"role": "assistant", "content": [{"type": "text", "text": "b"}]}]}])"},
      {"d.json", R"([{"instruction": "a", "output": "b", "history": [["c", "d"]]}])"},
      {"d.jsonl", R"({"translation": {"en": "a", "de": "b"}})"},
      {"d.jsonl",
       R"({"question": "a", "choices": {"text": ["b", 1], "label": ["A", "B"]}, "answerKey": "B"})"},
      {"d.csv", "title\nsource,target\n\"a,\"\"\",b\r\n字,\"c\nd\"\n"}};
  for (const auto& [name, text] : files) {
    ExpectSurvivesCorruption(text, 400, [&](const std::string& bytes) {
      ReadReport report;
      ReadDialogues({{name, scratch.Write(name, bytes)}},
                    ParseJob("{model: {from: m}, data: {train: t}}", "job").settings.data.reading,
                    {}, report, [](const Dialogue&) {});
    });
  }
}

}  // namespace
}  // namespace muster
