#include "worker/trainer/data/cache/encoder.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {
namespace {

// The turns that fit in `room`, or else the last alone. The oldest go first.
std::vector<size_t> TurnsThatFit(const Dialogue& dialogue, std::span<const Passage> turns,
                                 size_t room) {
  size_t first = turns.size() - 1;
  size_t length = turns[first].length;
  const bool has_system = first > 0 && dialogue.turns[0].role == Utterance::Role::kSystem;
  const bool keeps_system = has_system && length + turns[0].length <= room;
  if (keeps_system) length += turns[0].length;
  const size_t oldest = has_system ? 1 : 0;
  while (first > oldest && length + turns[first - 1].length <= room)
    length += turns[--first].length;
  // A reply whose question is gone would only mislead.
  while (first > oldest && first + 1 < turns.size() &&
         dialogue.turns[first].role == Utterance::Role::kAssistant)
    ++first;

  std::vector<size_t> kept;
  if (keeps_system) kept.push_back(0);
  for (; first < turns.size(); ++first) kept.push_back(first);
  return kept;
}

size_t LengthOf(std::span<const Passage> turns, const std::vector<size_t>& kept) {
  size_t length = 0;
  for (const size_t turn : kept) length += turns[turn].length;
  return length;
}

size_t Less(size_t amount, size_t taken) { return amount - std::min(amount, taken); }

// Unless the job says otherwise, rows that open alike belong together.
void NoteOrigin(const Dialogue& dialogue, ExampleRecord& record) {
  const std::vector<Utterance>& turns = dialogue.turns;
  const auto opening = std::ranges::find_if(turns, [](const Utterance& turn) {
    return turn.role == Utterance::Role::kPlain || turn.role == Utterance::Role::kUser;
  });
  record.line = dialogue.line;
  record.group = HashOfText(!dialogue.group.empty() || opening == turns.end() ? dialogue.group
                                                                              : opening->text);
  if (!dialogue.group.empty()) record.flags |= ExampleRecord::kGrouped;
  if (opening == turns.end()) return;
  record.source_hash = HashOfSentence(opening->text);
  if (turns.end() - opening == 2 && dialogue.choices.empty())
    record.target_hash = HashOfSentence(turns.back().text);
  if (turns[0].role != Utterance::Role::kPlain) return;
  record.prefix_bytes = dialogue.prefix.size();
  if (Trim(turns[0].text).empty()) record.flags |= ExampleRecord::kBlank;
}

Json NotesOn(const Dialogue& dialogue) {
  Json notes;
  if (!dialogue.id.is_null()) notes["id"] = dialogue.id;
  if (!dialogue.other_references.empty()) notes["references"] = dialogue.other_references;
  return notes;
}

}  // namespace

ExampleEncoder::ExampleEncoder(const ReadingSettings& data, const TokenizerOptions& options)
    : tokenizer_(options.tokenizer),
      max_source_(tokenizer_ == nullptr ? SIZE_MAX : data.max_source_tokens),
      max_target_(tokenizer_ == nullptr ? SIZE_MAX : data.max_target_tokens),
      keeps_line_breaks_(tokenizer_ == nullptr || tokenizer_->KeepsLineBreaks()),
      sign_(data.signs),
      first_rules_(data.FirstRules()) {
  if (tokenizer_ == nullptr) return;
  framing_.emplace(tokenizer_->vocabulary(), data);
  if (options.text.Prompts()) prompting_.emplace(*tokenizer_, data);
}

ExampleEncoder::Input ExampleEncoder::Spell(const History& history,
                                            std::vector<size_t> kept) const {
  const Dialogue& dialogue = history.dialogue;
  Input input{std::move(kept), history.prefix.text, history.prefix.tokens};
  for (const size_t turn : input.turns) {
    const Passage& passage = history.turns[turn];
    if (!input.text.empty() && !absl::ascii_isspace(input.text.back())) input.text += '\n';
    input.text += passage.text;
    input.tokens.insert(input.tokens.end(), passage.tokens.begin(), passage.tokens.end());
  }
  // A prompt that is already in the model's chat format isn't put into it again.
  input.verbatim = !first_rules_ && prompting_ && prompting_->chat_template() != nullptr &&
                   dialogue.turns[0].role == Utterance::Role::kPlain && !input.tokens.empty() &&
                   tokenizer_->IsFraming(input.tokens[0]);
  if (input.verbatim) return input;
  if (prompting_) {
    input.conversation = {dialogue.prefix,          {},
                          dialogue.tools,           dialogue.template_variables,
                          dialogue.source_language, dialogue.target_language};
    for (const size_t turn : input.turns) input.conversation.turns.push_back(dialogue.turns[turn]);
    input.tokens = prompting_->Prompt(input.conversation, input.text, !dialogue.choices.empty());
  } else if (tokenizer_ != nullptr && !tokenizer_->SplitsAtSpaces() &&
             input.text != history.turns.back().text) {
    input.tokens = tokenizer_->Encode(input.text);
  }
  return input;
}

ExampleEncoder::Input ExampleEncoder::FitInput(const History& history) const {
  const size_t most =
      framing_ && !prompting_
          ? Less(max_source_, framing_->FrameOf(history.dialogue.source_language).size())
          : max_source_;
  Input input;
  for (size_t room = Less(most, history.prefix.length);;) {
    std::vector<size_t> kept = TurnsThatFit(history.dialogue, history.turns, room);
    if (kept == input.turns) return input;
    input = Spell(history, std::move(kept));
    if (input.tokens.size() <= most) return input;
    // What joins the turns took more room than they left.
    room = Less(LengthOf(history.turns, input.turns), input.tokens.size() - most);
  }
}

Passage ExampleEncoder::MeasureReply(const Dialogue& dialogue, const Input& input,
                                     const std::string& text) const {
  if (!prompting_) return {text, tokenizer_, TextRole::kOutput};
  return {prompting_->Reply(input.text, text, !dialogue.choices.empty()), tokenizer_,
          TextRole::kContinuation};
}

Question ExampleEncoder::QuestionOf(const Dialogue& dialogue, const Input& input,
                                    uint32_t& flags) const {
  Question question{.texts = dialogue.choices, .answer = dialogue.answer};
  Frame frame;
  if (framing_ && !prompting_) frame.before = framing_->FrameOf(dialogue.target_language).before;
  for (const std::string& text : question.texts) {
    std::vector<int32_t>& tokens =
        question.tokens.emplace_back(MeasureReply(dialogue, input, text).tokens);
    if (frame.Wrap(tokens, max_target_ - 1)) flags |= ExampleRecord::kTargetCut;
    if (tokens.empty() && tokenizer_ != nullptr) tokens.push_back(tokenizer_->end_id());
  }
  return question;
}

ExampleEncoder::Sides ExampleEncoder::SidesOf(const History& history, const Input& input,
                                              const Passage& target) const {
  Sides sides{.source = input.tokens, .target = target.tokens};
  if (!prompting_) return sides;
  sides.end_of_reply = prompting_->end_token();
  const Dialogue& dialogue = history.dialogue;
  const ChatTemplate* chat = prompting_->chat_template();
  if (chat == nullptr || input.verbatim || history.turns.size() == dialogue.turns.size() ||
      !dialogue.choices.empty())
    return sides;
  const auto [shared, tokens, end] =
      chat->ReplyTo(input.conversation, input.tokens, dialogue.turns[history.turns.size()]);
  const auto border = input.tokens.begin() + static_cast<int64_t>(shared);
  return {{input.tokens.begin(), border}, {border, input.tokens.end()}, tokens, end};
}

// A text that brings its own first and last tokens doesn't get them twice.
void ExampleEncoder::DropOwnFrame(Sides& sides) const {
  const std::optional<int32_t> begin = tokenizer_->vocabulary().begin_id;
  const auto drop_end = [&](std::vector<int32_t>& tokens) {
    if (!tokens.empty() && (tokens.back() == tokenizer_->end_id() ||
                            (prompting_ && tokens.back() == sides.end_of_reply)))
      tokens.pop_back();
  };
  drop_end(sides.target);
  if (prompting_) {
    if (sides.source.size() > 1 && sides.source[0] == begin && sides.source[1] == begin)
      sides.source.erase(sides.source.begin());
    return;
  }
  drop_end(sides.source);
  for (std::vector<int32_t>* tokens : {&sides.source, &sides.target}) {
    if (!tokens->empty() && tokens->front() == begin) tokens->erase(tokens->begin());
  }
}

bool ExampleEncoder::TemplateReads(const std::string& field) const {
  return prompting_ && prompting_->chat_template() != nullptr &&
         tokenizer_->vocabulary().chat_template.find(field) != std::string::npos;
}

uint32_t ExampleEncoder::Finish(const Dialogue& dialogue, Sides& sides) const {
  bool cuts_source = sides.source.size() > max_source_;
  bool cuts_target = sides.target.size() >= max_target_;
  if (prompting_) {
    prompting_->Cut(sides.source, max_source_);
    // An end token after a cut would teach the model to stop in mid-sentence.
    cuts_target ? sides.target.resize(max_target_) : sides.target.push_back(sides.end_of_reply);
  } else if (framing_) {
    cuts_source = framing_->FrameOf(dialogue.source_language).Wrap(sides.source, max_source_);
    cuts_target = framing_->FrameOf(dialogue.target_language).Wrap(sides.target, max_target_);
  }
  return (cuts_source ? uint32_t{ExampleRecord::kSourceCut} : 0) |
         (cuts_target ? uint32_t{ExampleRecord::kTargetCut} : 0);
}

uint32_t ExampleEncoder::FlagsOf(const History& history, const Input& input,
                                 const std::string& target) const {
  const auto& [dialogue, prefix, turns] = history;
  uint32_t flags = prefix.flags;
  for (const size_t turn : input.turns) flags |= turns[turn].flags;
  if (input.turns.size() < turns.size()) flags |= ExampleRecord::kLostTurns;
  if (Trim(dialogue.turns[turns.size() - 1].text).empty() ||
      (turns.size() < dialogue.turns.size() && Trim(target).empty()))
    flags |= ExampleRecord::kEmptySide;
  if (!keeps_line_breaks_ && Trim(target).find('\n') != target.npos)
    flags |= ExampleRecord::kLostLineBreaks;
  if (dialogue.turns[0].role != Utterance::Role::kPlain) flags |= ExampleRecord::kConversation;
  const ChatTemplate* chat = prompting_ ? prompting_->chat_template() : nullptr;
  if (tokenizer_ != nullptr && !dialogue.tools.is_null() &&
      (chat == nullptr || !chat->TakesTools()))
    flags |= ExampleRecord::kLostTools;
  return flags;
}

EncodedExample ExampleEncoder::EncodeReply(const History& history) const {
  const auto& [dialogue, prefix, turns] = history;
  const std::string target_text =
      turns.size() < dialogue.turns.size() ? dialogue.turns[turns.size()].text : "";
  const Input input = FitInput(history);
  const Passage target = MeasureReply(dialogue, input, target_text);
  uint32_t flags = FlagsOf(history, input, target_text) | target.flags;
  const Question question = QuestionOf(dialogue, input, flags);

  uint64_t hash = HashWords({prefix.hash, target.hash});
  size_t source_length = prefix.length;
  for (const Passage& turn : turns) {
    hash = HashWords({hash, turn.hash});
    source_length += turn.length;
  }
  for (const std::string& text : question.texts) hash = HashWords({hash, HashOfText(text)});
  Sides sides = SidesOf(history, input, target);
  if (tokenizer_ != nullptr && !first_rules_) DropOwnFrame(sides);
  // A length counts the end token, and no other part of a frame, so that 1 is an empty text.
  const size_t target_length = tokenizer_ == nullptr ? target.length : sides.target.size() + 1;
  if (tokenizer_ != nullptr) {
    source_length += input.tokens.size() + (prompting_ ? 0 : 1);
    source_length -= prefix.length + LengthOf(turns, input.turns);
  }
  flags |= Finish(dialogue, sides);

  EncodedExample example = MakeExample({input.text, target_text, sides.source, sides.target,
                                        question.texts.empty() ? nullptr : &question,
                                        tokenizer_ == nullptr ? -1 : tokenizer_->unknown_id(),
                                        sign_, sides.rest_of_prompt, NotesOn(dialogue)});
  if (!dialogue.other_references.empty()) flags |= ExampleRecord::kOtherReferences;
  example.record.flags |= flags;
  example.record.hash = hash;
  example.record.source_length = source_length;
  example.record.target_length = target_length;
  return example;
}

std::vector<EncodedExample> ExampleEncoder::Encode(Dialogue& dialogue) const {
  if (framing_) framing_->NameLanguages(dialogue);
  // A plain input and its prefix may share a word, so they are one passage.
  const bool plain = dialogue.turns[0].role == Utterance::Role::kPlain;
  const Passage prefix(plain ? "" : dialogue.prefix, tokenizer_);
  std::vector<Passage> turns;
  turns.reserve(dialogue.replies.back());
  for (size_t i = 0; i < dialogue.replies.back(); ++i)
    turns.emplace_back((plain ? dialogue.prefix : "") + dialogue.turns[i].Labelled(), tokenizer_);
  std::vector<EncodedExample> examples;
  for (const size_t reply : dialogue.replies) {
    examples.push_back(EncodeReply({dialogue, prefix, std::span(turns).first(reply)}));
    NoteOrigin(dialogue, examples.back().record);
  }
  return examples;
}

}  // namespace muster
