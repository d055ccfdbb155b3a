#include "tests/unit/data_fixture.h"

namespace muster {
namespace {

constexpr const char* kChat = R"({"messages": [{"role": "system", "content": "be kind"},
  {"role": "user", "content": "one"}, {"role": "assistant", "content": "two"},
  {"role": "user", "content": "three"}, {"role": "tool", "content": "four"}, {"role": "assistant", "content": "five"}]})";

TEST_F(Data, WellKnownPairsNeedNoSettings) {
  for (const auto& [source, target] : Pairs{{"source", "target"},
                                            {"input", "output"},
                                            {"prompt", "response"},
                                            {"prompt", "completion"},
                                            {"question", "answer"},
                                            {"inputs", "targets"}}) {
    EXPECT_EQ(Read("d.jsonl", Json{{"id", 1}, {target, "b"}, {source, "a"}}.dump()),
              (Pairs{{"a", "b"}}))
        << source;
  }
  EXPECT_EQ(Read("d.jsonl", R"({"translation": {"en": "a", "de": "b"}})"), (Pairs{{"a", "b"}}));
  EXPECT_EQ(Read("d.tsv", "a\tb\nc\td\n"), (Pairs{{"a", "b"}, {"c", "d"}}));
}

TEST_F(Data, AlpacaKeepsItsInputAndHistory) {
  const Pairs plain = Read("d.json", R"([{"instruction": "add", "input": "1 1", "output": 2}])");
  EXPECT_THAT(plain, testing::ElementsAre(testing::Pair(testing::MatchesRegex("add\\s+1 1"), "2")));
  EXPECT_EQ(Read("d.json",
                 R"([{"instruction": "c", "input": "", "output": "d", "history": [["a", "b"]]}])"),
            (Pairs{{"User: a\nAssistant: b\nUser: c", "d"}}));
}

TEST_F(Data, AConversationTrainsOnItsLastReplyOrOnEvery) {
  const std::pair<std::string, std::string> last = {
      "System: be kind\nUser: one\nAssistant: two\nUser: three\nTool: four", "five"};
  EXPECT_EQ(Read("d.json", kChat), Pairs{last});
  EXPECT_EQ(Read("d.json", kChat, {"data.replies=every"}),
            (Pairs{{"System: be kind\nUser: one", "two"}, last}));
  EXPECT_EQ(
      Read(
          "d.jsonl",
          R"({"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]})"),
      (Pairs{{"System: s\nUser: a", "b"}}));
}

TEST_F(Data, ALongConversationLosesItsOldestTurnsFirst) {
  EXPECT_EQ(Read("d.json", kChat, {"data.max_source_tokens=45"})[0].first,
            "System: be kind\nUser: three\nTool: four");
}

TEST_F(Data, AnUnknownSchemaListsItsColumnsAndTakesTemplates) {
  const std::string row = R"({"id": 7, "frage": "wie spät", "antwort": "zehn uhr"})";
  EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", row); }),
              testing::AllOf(HasSubstr("id, frage, antwort"),
                             HasSubstr(R"(source: "{frage}", target: "{antwort}")"),
                             HasSubstr("wie spät")));
  EXPECT_EQ(Read("d.jsonl", row, {"data.source={id}: {frage}", "data.target={antwort}"}),
            (Pairs{{"7: wie spät", "zehn uhr"}}));
}

}  // namespace
}  // namespace muster
