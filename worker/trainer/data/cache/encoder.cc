#include "worker/trainer/data/cache/encoder.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/base/text.h"
#include "worker/trainer/kernels/hash.h"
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
uint64_t GroupOf(const Dialogue& dialogue) {
  const auto opening = std::ranges::find_if(dialogue.turns, [](const Utterance& turn) {
    return turn.role == Utterance::Role::kPlain || turn.role == Utterance::Role::kUser;
  });
  return HashOfText(!dialogue.group.empty() || opening == dialogue.turns.end() ? dialogue.group
                                                                               : opening->text);
}

}  // namespace

ExampleEncoder::ExampleEncoder(const ReadingSettings& data, const TokenizerOptions& options)
    : tokenizer_(options.tokenizer),
      max_source_(tokenizer_ == nullptr
                      ? SIZE_MAX
                      : data.max_source_tokens - (options.text.Prompts() ? 0 : 1)),
      max_target_(tokenizer_ == nullptr ? SIZE_MAX : data.max_target_tokens - 1),
      sign_(data.signs) {
  if (tokenizer_ != nullptr && options.text.Prompts())
    prompting_.emplace(*tokenizer_, data.chat_format);
}

ExampleEncoder::Input ExampleEncoder::Spell(const History& history,
                                            std::vector<size_t> kept) const {
  Input input{std::move(kept), history.prefix.text, history.prefix.tokens};
  std::vector<Utterance> turns;
  for (const size_t turn : input.turns) {
    const Passage& passage = history.turns[turn];
    if (!input.text.empty() && !absl::ascii_isspace(input.text.back())) input.text += '\n';
    input.text += passage.text;
    input.tokens.insert(input.tokens.end(), passage.tokens.begin(), passage.tokens.end());
    if (prompting_) turns.push_back(history.dialogue.turns[turn]);
  }
  // Only a unigram model's tokens never span white space, and so can be joined as they are.
  if (prompting_) {
    turns[0].text.insert(0, history.dialogue.prefix);
    input.tokens = prompting_->Prompt(turns, input.text, !history.dialogue.choices.empty());
  } else if (tokenizer_ != nullptr && tokenizer_->vocabulary().bpe) {
    input.tokens = tokenizer_->Encode(input.text);
  }
  return input;
}

ExampleEncoder::Input ExampleEncoder::FitInput(const History& history) const {
  Input input;
  for (size_t room = Less(max_source_, history.prefix.length);;) {
    std::vector<size_t> kept = TurnsThatFit(history.dialogue, history.turns, room);
    if (kept == input.turns) return input;
    input = Spell(history, std::move(kept));
    if (input.tokens.size() <= max_source_) return input;
    // What joins the turns took more room than they left.
    room = Less(LengthOf(history.turns, input.turns), input.tokens.size() - max_source_);
  }
}

Passage ExampleEncoder::MeasureReply(const Dialogue& dialogue, const Input& input,
                                     const std::string& text) const {
  if (!prompting_) return {text, tokenizer_};
  return {prompting_->Reply(input.text, text, !dialogue.choices.empty()), tokenizer_,
          /*continues=*/true};
}

uint16_t ExampleEncoder::Finish(std::vector<int32_t>& source, std::vector<int32_t>& target) const {
  const bool cuts_target = target.size() > max_target_;
  const uint16_t flags = (source.size() > max_source_ ? ExampleRecord::kSourceCut : 0) |
                         (cuts_target ? ExampleRecord::kTargetCut : 0);
  if (prompting_) {
    prompting_->Cut(source, max_source_);
    // An end token after a cut would teach the model to stop in mid-sentence.
    if (cuts_target) target.resize(max_target_ + 1);
    if (!cuts_target) target.push_back(prompting_->end_token());
    return flags;
  }
  source.resize(std::min(source.size(), max_source_));
  target.resize(std::min(target.size(), max_target_));
  source.push_back(tokenizer_->end_id());
  target.push_back(tokenizer_->end_id());
  return flags;
}

EncodedExample ExampleEncoder::EncodeReply(const History& history) const {
  const auto& [dialogue, prefix, turns] = history;
  const bool has_target = turns.size() < dialogue.turns.size();
  const std::string target_text = has_target ? dialogue.turns[turns.size()].text : "";
  Input input = FitInput(history);
  Passage target = MeasureReply(dialogue, input, target_text);

  uint16_t flags = prefix.flags | target.flags;
  for (const size_t turn : input.turns) flags |= turns[turn].flags;
  if (input.turns.size() < turns.size()) flags |= ExampleRecord::kLostTurns;
  if (Trim(dialogue.turns[turns.size() - 1].text).empty() ||
      (has_target && Trim(target_text).empty()))
    flags |= ExampleRecord::kEmptySide;

  uint64_t hash = HashWords({prefix.hash, target.hash});
  size_t source_length = prefix.length;
  for (const Passage& turn : turns) {
    hash = HashWords({hash, turn.hash});
    source_length += turn.length;
  }
  Question choices{.texts = dialogue.choices, .answer = dialogue.answer};
  for (const std::string& text : choices.texts) {
    std::vector<int32_t>& tokens =
        choices.tokens.emplace_back(MeasureReply(dialogue, input, text).tokens);
    if (tokens.size() > max_target_) flags |= ExampleRecord::kTargetCut;
    tokens.resize(std::min(tokens.size(), max_target_));
    if (tokens.empty() && tokenizer_ != nullptr) tokens.push_back(tokenizer_->end_id());
    hash = HashWords({hash, HashOfText(text)});
  }
  if (tokenizer_ != nullptr) {
    source_length += input.tokens.size() + (prompting_ ? 0 : 1);
    source_length -= prefix.length + LengthOf(turns, input.turns);
    ++target.length;
    if (Trim(target_text).find('\n') != target_text.npos && !tokenizer_->KeepsLineBreaks())
      flags |= ExampleRecord::kLostLineBreaks;
    flags |= Finish(input.tokens, target.tokens);
  }

  EncodedExample example =
      MakeExample({input.text, target_text, input.tokens, target.tokens,
                   choices.texts.empty() ? nullptr : &choices,
                   tokenizer_ == nullptr ? -1 : tokenizer_->unknown_id(), sign_});
  example.record.flags |= flags;
  example.record.hash = hash;
  example.record.source_length = source_length;
  example.record.target_length = target.length;
  return example;
}

std::vector<EncodedExample> ExampleEncoder::Encode(const Dialogue& dialogue) const {
  // A plain input and its prefix may share a word, so they are one passage.
  const bool plain = dialogue.turns[0].role == Utterance::Role::kPlain;
  const Passage prefix(plain ? "" : dialogue.prefix, tokenizer_);
  std::vector<Passage> turns;
  turns.reserve(dialogue.replies.back());
  for (size_t i = 0; i < dialogue.replies.back(); ++i)
    turns.emplace_back((plain ? dialogue.prefix : "") + dialogue.turns[i].Labelled(), tokenizer_);
  const uint64_t group = GroupOf(dialogue);
  std::vector<EncodedExample> examples;
  for (const size_t reply : dialogue.replies) {
    examples.push_back(EncodeReply({dialogue, prefix, std::span(turns).first(reply)}));
    examples.back().record.group = group;
  }
  return examples;
}

}  // namespace muster
