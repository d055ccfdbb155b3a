#include "worker/trainer/data/job_reading.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "common/job/text_template.h"

namespace muster {
namespace {

constexpr int64_t kSurveyedRows = 1000;

// What a look at one source shows.
struct Survey {
  std::vector<std::string> directions;  // Of its translations, in the order met.
  bool is_table = false;
  Header header;
  bool has_answers = false;
  bool has_numbers = false;            // Some answers are stored as numbers.
  uint32_t answer_kinds = UINT32_MAX;  // A bit for each that fits every row.
  uint32_t unlike_text = 0;  // A bit for each that picks another choice than the text would.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Survey, directions, is_table, header, has_answers, has_numbers,
                                   answer_kinds, unlike_text)

uint32_t BitOf(AnswerKind kind) { return 1U << static_cast<uint32_t>(kind); }

void NoteAnswer(const AnswerPlaces& places, Survey& survey) {
  uint32_t fitting = 0;
  for (size_t kind = 0; kind < places.size(); ++kind) {
    if (places[kind]) fitting |= 1U << kind;
    if (places[kind] != places[static_cast<size_t>(AnswerKind::kText)])
      survey.unlike_text |= 1U << kind;
  }
  survey.has_answers = true;
  if (fitting != 0)
    survey.answer_kinds &= fitting;  // Otherwise it is a bad row, however it is read.
}

// A fault is left for the reading itself to report.
Survey TakeSurvey(const DataSource& source, ReadingSettings data, const RowUse& use) {
  struct Enough : std::exception {};
  data.skip_bad_rows = true;
  Survey survey;
  ReadReport report;
  int64_t first_line = -1;
  try {
    ReadDialogues(source, data, use, report, [&](const Dialogue& dialogue) {
      if (first_line < 0) first_line = dialogue.line;
      const std::string direction = dialogue.direction.Name();
      if (dialogue.is_translation && !direction.empty() && survey.directions.size() < 1000 &&
          std::ranges::count(survey.directions, direction) == 0)
        survey.directions.push_back(direction);
      // Any row may show that the answers aren't what the first seemed to be. And a file that has
      // a language in each row may be sorted by that.
      if (!dialogue.choices.empty()) {
        NoteAnswer(dialogue.answer_places, survey);
        survey.has_numbers |= dialogue.answer_is_number;
      } else if (dialogue.line - first_line >= kSurveyedRows &&
                 !(dialogue.is_translation && source.targets.empty())) {
        throw Enough();
      }
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalid) throw;
  } catch (const Enough&) {  // NOLINT(bugprone-empty-catch): that is how a survey ends.
  }
  survey.is_table = report.form.is_table;
  survey.header = report.form.header;
  return survey;
}

Survey SurveyOf(const PlacedSource& placed, const JobReading& so_far, const DataCache& cache) {
  RowUse use = placed.use;
  use.surveys = true;
  use.reading.source_language = so_far.source_language;
  use.reading.target_language = so_far.target_language;
  use.reading.expects_no_header = so_far.expects_no_header;
  return Json::parse(cache.Remember(KeyOfReading(placed.source, *placed.data, use, "survey"), [&] {
    return PrettyJson(TakeSurvey(placed.source, *placed.data, use));
  }));
}

// Gathers the directions that a model is taught.
class Directions {
 public:
  explicit Directions(JobReading& reading) : reading_(reading) {}

  // Those of one corpus, and whether it is used the other way round.
  void Add(std::span<const LanguagePair> pairs, const Corpus& corpus) {
    std::set<std::string> targets;
    for (const LanguagePair& pair : pairs) {
      Spelled(pair.from);
      if (!pair.to.empty()) targets.insert(Spelled(pair.to));
    }
    targets_.insert(targets.begin(), targets.end());
    reading_.asks_language |= targets_.size() > 1 || corpus.both_ways;
    if (pairs.empty() || corpus.reverse || std::exchange(decided_, true)) return;
    reading_.source_language = pairs[0].from;
    if (targets.size() == 1) reading_.target_language = pairs[0].to;
    // Rows of several languages into one go on so.
    if (targets.size() == 1 && pairs.size() > 1) reading_.source_language.clear();
  }

 private:
  std::string Spelled(const std::string& language) {
    std::vector<std::string>& known = reading_.languages;
    if (language.empty() || known.size() >= 1000 || std::ranges::count(known, language) > 0)
      return language;
    for (const std::string& each : known) {
      if (IsSameLanguage(each, language)) return each;
    }
    return known.emplace_back(language);
  }

  JobReading& reading_;
  std::set<std::string> targets_;
  bool decided_ = false;
};

// A job that only tests doesn't get its training files, but their names are still in the job's
// file.
std::vector<LanguagePair> DirectionsInNames(const Corpus& corpus) {
  const std::vector<std::string> sides = Split(corpus.path, kPairArrow);
  if (sides.size() != 2) return {};
  const std::string& target = sides[1];
  const size_t open = target.find('{');
  const size_t close = target.find('}');
  std::vector<std::string> names = {target};
  if (open < close && close != target.npos && sides[0].find('{') == std::string::npos) {
    names = Split(target.substr(open + 1, close - open - 1), ",");
    for (std::string& name : names)
      name = std::format("{}{}{}", target.substr(0, open), name, target.substr(close + 1));
  }
  std::vector<LanguagePair> pairs;
  for (const std::string& name : names) {
    LanguagePair pair{LanguageInName(sides[0], name), LanguageInName(name, sides[0])};
    if (corpus.reverse) std::swap(pair.from, pair.to);
    if (names.size() > 1 || corpus.both_ways || IsLanguage(pair.from) || IsLanguage(pair.to))
      pairs.push_back(pair);
  }
  return pairs;
}

// Whether one source file has a glob of targets.
bool FansOut(const Corpus& corpus) {
  const std::vector<std::string> sides = Split(corpus.path, kPairArrow);
  return sides.size() == 2 && sides[0].find_first_of("*?[") == std::string::npos &&
         sides[1].find_first_of("*?[") != std::string::npos;
}

void FollowModel(const DataSettings& data, const Json& trained_with, JobReading& reading) {
  const std::string prefix = trained_with.value("prefix", "");
  reading.asks_language |= prefix == kTranslationPrefix;
  if (data.trains) return;
  reading.source_language = trained_with.value("source_language", "");
  // A prefix of other columns can't be made for rows that may lack them.
  if (prefix != kTranslationPrefix &&
      std::ranges::all_of(TextTemplate(prefix).Columns(),
                          [](const std::string& name) { return name.ends_with("language"); }))
    reading.trained_prefix = prefix;
}

// A format that could have stored a number, and has text, likelier means text.
AnswerKind FirstOf(uint32_t kinds, bool stored_as_text) {
  using enum AnswerKind;
  for (const AnswerKind kind :
       {kLabel, stored_as_text ? kText : kFromZero, kFromZero, kText, kLetter, kFromOne}) {
    if ((kinds & BitOf(kind)) != 0) return kind;
  }
  return kAuto;
}

// Files that can't be read alike, such as two benchmarks, are each read in one way of their own.
std::vector<std::string> DecideAnswers(std::span<const Survey> surveys,
                                       std::span<PlacedSource> sources) {
  uint32_t shared = UINT32_MAX;
  for (const Survey& survey : surveys) shared &= survey.answer_kinds;
  const bool stored_as_text = std::ranges::none_of(surveys, [](const Survey& each) {
    return each.has_answers && (each.is_table || each.has_numbers);
  });
  const uint32_t rivals = BitOf(AnswerKind::kFromZero) | BitOf(AnswerKind::kText);
  std::vector<std::string> warnings;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Survey& survey = surveys[i];
    if (!survey.has_answers || sources[i].data->answers != AnswerKind::kAuto) continue;
    const uint32_t kinds = shared != 0 ? shared : survey.answer_kinds;
    const AnswerKind kind = sources[i].use.reading.answers = FirstOf(kinds, stored_as_text);
    const std::string& file = sources[i].source.file.name;
    if (kind == AnswerKind::kAuto) {
      warnings.push_back(
          std::format("the answers in {} aren't all of one kind, so each is read in the first way "
                      "that fits it; set data.answers",
                      file));
    } else if ((BitOf(kind) & rivals) != 0 && (kinds & rivals) == rivals &&
               (survey.unlike_text & BitOf(AnswerKind::kFromZero)) != 0) {
      warnings.push_back(
          std::format("the answers in {} could be numbers from 0 or the choices' text, and are "
                      "read as {}; set data.answers",
                      file, kind == AnswerKind::kText ? "text" : "numbers"));
    }
  }
  return warnings;
}

}  // namespace

std::vector<std::string> DecideReading(const DataSettings& data, const Json& trained_with,
                                       const DataCache& cache, std::span<PlacedSource> sources) {
  if (data.reading.FirstRules()) return {};
  JobReading reading;
  FollowModel(data, trained_with, reading);
  Directions directions(reading);
  bool taught = false;
  for (const Corpus& corpus : data.unread_training) {
    const std::vector<LanguagePair> pairs = DirectionsInNames(corpus);
    taught |= !pairs.empty() || corpus.both_ways;
    directions.Add(pairs, corpus);
    reading.asks_language |= FansOut(corpus);
  }
  std::vector<Survey> surveys;
  bool has_table = false;
  for (const PlacedSource& placed : sources) {
    const Survey& survey = surveys.emplace_back(SurveyOf(placed, reading, cache));
    if (!survey.header.empty()) reading.headers.insert(survey.header);
    if (survey.is_table && !std::exchange(has_table, true))
      reading.expects_no_header = survey.header.empty();
    if (data.trains ? placed.part != Part::kTrain : taught) continue;
    std::vector<LanguagePair> pairs;
    std::ranges::transform(survey.directions, std::back_inserter(pairs), LanguagePair::Named);
    directions.Add(pairs, *placed.corpus);
  }
  if (reading.asks_language && !reading.source_language.empty()) reading.target_language.clear();
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i].use.reading = reading;
    // A source keeps only what bears on it, so that a new test file leaves its cached files in use.
    JobReading& own = sources[i].use.reading;
    if (!surveys[i].is_table || !surveys[i].header.empty()) own.headers.clear();
    own.expects_no_header &= surveys[i].is_table;
  }
  return DecideAnswers(surveys, sources);
}

}  // namespace muster
