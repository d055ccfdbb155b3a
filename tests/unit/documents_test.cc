// Documents, questions and prompts.

#include <gmock/gmock.h>

#include <random>

#include "common/base/text.h"
#include "tests/unit/data_fixture.h"
#include "worker/trainer/data/step_plan.h"
#include "worker/trainer/text/spans.h"

namespace muster {
namespace {

using testing::ElementsAre;

class Documents : public Data {
 protected:
  Documents() { text_spec = {TextSpec::Framing::kPrompt, TextSpec::Documents::kNextToken}; }

  static std::vector<std::string> RandomTexts(int count) {
    std::mt19937 random(1);
    std::vector<std::string> texts(count, "a");
    for (std::string& text : texts) {
      for (size_t i = random() % 200; i > 0; --i)
        text += std::array{"b", " c", "d", "é"}[random() % 4];
    }
    return texts;
  }

  Dataset LoadTexts(const Overrides& overrides) {
    return Load("d.txt", Join(RandomTexts(60), "\n"), overrides);
  }

  // "question|choice|choice|answer".
  std::string ReadQuestion(const std::string& name, std::string_view bytes,
                           const Overrides& overrides = {}) {
    const Dataset dataset = Load(name, bytes, overrides);
    const Question question = dataset.examples.QuestionOf(0);
    return std::format("{}|{}|{}", dataset.examples.SourceText(0), Join(question.texts, "|"),
                       question.answer);
  }
};

TEST_F(Documents, PiecesHaveEveryTokenAndByteOnceAndEachStartsFromTheTokenBefore) {
  for (const int size : {2, 7, 64}) {
    const Dataset dataset = LoadTexts({std::format("data.max_target_tokens={}", size)});
    const ExampleStore& pieces = dataset.examples;
    ExampleId id = 0;
    for (const std::string& text : RandomTexts(60)) {
      std::string joined;
      std::vector<int32_t> tokens = {tokenizer.end_id()};
      for (const ExampleId first = id;
           id == first || (id < pieces.size() && pieces.Record(id).Is(ExampleRecord::kContinued));
           ++id) {
        EXPECT_THAT(pieces.Source(id), ElementsAre(tokens.back()));
        EXPECT_LE(pieces.Target(id).size(), size);
        EXPECT_TRUE(IsUtf8(pieces.TargetText(id)));
        tokens.insert(tokens.end(), pieces.Target(id).begin(), pieces.Target(id).end());
        joined += pieces.TargetText(id);
      }
      EXPECT_EQ(joined, text);
      EXPECT_EQ(std::vector(tokens.begin() + 1, tokens.end() - 1), tokenizer.Encode(text));
    }
  }
}

TEST_F(Documents, HowTheyAreCutDoesNotChangeWhichAreHeldOut) {
  const auto held_out = [&](const std::string& size) {
    const Dataset dataset = LoadTexts({"data.validation=0.2", "data.max_target_tokens=" + size});
    std::string text;
    for (const ExampleId id : dataset.parts.validation) text += dataset.examples.TargetText(id);
    return text;
  };
  EXPECT_EQ(std::ranges::count(held_out("5"), 'a'), 12);
  EXPECT_EQ(held_out("5"), held_out("1000"));
}

TEST_F(Documents, AStepHasAboutItsTokensAndAnEpochHasEachExampleOnce) {
  for (const int tokens : {1, 500, 1000000}) {
    const Dataset dataset = LoadTexts({"data.max_target_tokens=20", "train.epochs=1",
                                       std::format("train.batch_tokens={}", tokens)});
    StepPlan plan(dataset, settings.data, settings.train);
    std::vector<ExampleId> seen;
    for (int64_t step = 1; step <= plan.total_steps(); ++step) {
      int64_t sum = 0;
      for (const ExampleId id : plan.ExamplesOf(step))
        sum += dataset.examples.Tokens(seen.emplace_back(id));
      EXPECT_GT(sum, 0);
      EXPECT_TRUE(tokens != 500 || std::abs(sum - tokens) < 45) << sum;
    }
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(dataset.parts.train));
  }
}

TEST_F(Documents, ComeFromATextColumnOrATemplate) {
  EXPECT_EQ(Read("d.csv", "text\nab\n\ncd\n"), (Pairs{{"", "ab"}, {"", "cd"}}));
  EXPECT_EQ(Read("d.csv", "id,Text\n1,ab\n2, \n"), (Pairs{{"", "ab"}}));
  EXPECT_EQ(Read("d.tsv", "title\tbody\na\tb\n", {"data.text={title}: {body}"}),
            (Pairs{{"", "a: b"}}));
  const std::string both = R"({"input": "a", "output": "b", "text": "c"})";
  EXPECT_EQ(Read("d.jsonl", both), (Pairs{{"a", "b"}}));
  EXPECT_EQ(Read("d.jsonl", both, {"train.objective=text"}), (Pairs{{"", "c"}}));
  EXPECT_THAT(ErrorOf([&] { Read("d.jsonl", R"({"body": "a"})", {"data.text={bdy}"}); }),
              HasSubstr("no column \"bdy\"; it has body"));
}

TEST_F(Documents, AreNeverTakenForPairsInSilence) {
  for (const std::string key : {"data.text", "data.choices"}) {
    EXPECT_THAT(ErrorOf([&] { Read("d.csv", "question,answer\na,b\n", {key + "={typo}"}); }),
                HasSubstr(key + " names columns that no file has"));
  }
  text_spec = {};
  EXPECT_THAT(ErrorOf([&] { Read("d.csv", "id,text\n1,ab\n"); }), HasSubstr("train.objective"));
}

TEST_F(Documents, QuestionsInTheUsualSchemas) {
  for (
      const char* row :
      {R"({"question": "q", "choices": ["1", "0"], "answer": 1})",
       R"({"question": "q", "choices": ["1", "0"], "answer": "0"})",
       R"({"question": "q", "options": ["1", "0"], "answer": "b"})",
       R"({"question": "q", "options": {"x": "1", "y": "0"}, "gold": "y"})",
       R"({"question": "q", "choices": {"text": ["1", "0"], "label": ["1", "2"]}, "answerKey": "2"})"})
    EXPECT_EQ(ReadQuestion("d.jsonl", row), "q|1|0|1") << row;
  EXPECT_EQ(ReadQuestion("d.jsonl", R"({"ctx": "q", "endings": ["a", "b"], "label": "0"})"),
            "q|a|b|0");
  EXPECT_EQ(ReadQuestion("d.csv",
                         "flores_passage,question,mc_answer1,mc_answer2,mc_answer3,mc_answer4,"
                         "correct_answer_num\np,q,a,b,c,d,4\n"),
            "p\nq|a|b|c|d|3");
  EXPECT_EQ(ReadQuestion("d.csv", "premise,one,two,label\nq,a,b,1\n",
                         {"data.source={premise}", R"(data.choices=["{one}", "{two}"])"}),
            "q|a|b|1");
  EXPECT_THAT(ErrorOf([&] {
                Read("d.jsonl", R"({"question": "q", "choices": ["a", "b"], "answer": 2}
{"question": "r", "choices": ["a", "b"], "answer": 0})");
              }),
              HasSubstr("none of the 2 choices"));
  EXPECT_THAT(
      ErrorOf([&] { Read("d.jsonl", R"({"question": "q", "choices": ["a", " "], "answer": 0})"); }),
      HasSubstr("a choice is empty"));
}

TEST_F(Documents, APromptThatIsTooLongKeepsItsEndAndACutReplyGetsNoEndToken) {
  const Dataset dataset =
      Load("d.tsv", "abcdef\tghijk\n",
           {"data.chat_format=none", "data.max_source_tokens=3", "data.max_target_tokens=4"});
  EXPECT_EQ(tokenizer.Bytes(dataset.examples.Source(0)), "def");
  EXPECT_EQ(tokenizer.Bytes(dataset.examples.Target(0)), " ghi");
}

TEST(Spans, RestoreUndoesCorruptAndTheKeyChangesNoLength) {
  PieceVocabulary vocabulary{.pieces = {{"<unk>"}, {"</s>"}}, .unknown_id = 0, .end_id = 1};
  for (int i = 0; i < 5; ++i) vocabulary.added_tokens[std::format("<extra_id_{}>", i)] = {9 - i};
  const SpanCorruption corruption{Tokenizer(vocabulary)};
  std::vector<int32_t> tokens;
  for (int32_t size = 1; size < 300; ++size) {
    tokens.push_back(10 + size);
    const CorruptedText text = corruption.Corrupt(tokens, size);
    EXPECT_EQ(corruption.Restore(text.source, text.target), tokens);
    EXPECT_EQ(corruption.Corrupt(tokens, 0).source.size(), text.source.size());
    EXPECT_EQ(corruption.Corrupt(tokens, 0).target.size(), text.target.size());
  }
}

}  // namespace
}  // namespace muster
