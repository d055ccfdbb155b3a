#include "common/records/job_json.h"

#include "common/job/sources.h"
#include "common/records/records.h"

namespace muster {

namespace {

template <typename Files>
Json FilesToJson(const Files& files) {
  Json list = Json::array();
  for (const v1::File& file : files)
    list.push_back(
        {{"name", file.name()}, {"sha256", file.blob().sha256()}, {"size", file.blob().size()}});
  return list;
}

Json ScoresToJson(const google::protobuf::RepeatedPtrField<v1::Score>& scores) {
  Json json;
  for (const v1::Score& score : scores) json[score.metric()] = score.value();
  return json;
}

Json TestToJson(const v1::TestResult& test) {
  Json json = {{"examples", test.examples()},
               {"sha256", test.sha256()},
               {"loss", test.has_loss() ? Json(test.loss()) : Json()},
               {"bits_per_byte", test.has_bits_per_byte() ? Json(test.bits_per_byte()) : Json()},
               {"tokens", test.tokens()},
               {"scores", Json::object()},
               {"intervals", Json::object()}};
  for (const v1::Score& score : test.scores()) {
    json["scores"][score.metric()] = score.value();
    json["intervals"][score.metric()] = {score.low(), score.high()};
  }
  return json;
}

Json SwapToJson(const v1::TokenizerSwap& swap) {
  return {{"vocab_size", swap.vocab_size()},
          {"shared_tokens", swap.shared_tokens()},
          {"tokens_per_word_before", swap.tokens_per_word_before()},
          {"tokens_per_word_after", swap.tokens_per_word_after()}};
}

}  // namespace

Json MetricsToJson(const v1::StepMetrics& row) {
  if (!row.reported().empty()) {
    Json json = {{"step", row.step()},
                 {"step_seconds", row.step_seconds()},
                 {"ranks", row.ranks()},
                 {"time", static_cast<double>(row.time()) / 1000}};
    for (const auto& [name, value] :
         std::map<std::string, double>(row.reported().begin(), row.reported().end()))
      json[name] = value;
    return json;
  }
  Json json = {
      {"step", row.step()},
      {"loss", row.loss()},
      {"learning_rate", row.learning_rate()},
      {"grad_norm", row.grad_norm()},
      {"tokens", row.tokens()},
      {"step_seconds", row.step_seconds()},
      {"tokens_per_second", static_cast<double>(row.tokens()) / std::max(row.step_seconds(), 1e-9)},
      {"peak_memory_bytes", row.peak_memory_bytes()},
      {"data_seconds", row.data_seconds()},
      {"compute_seconds", row.compute_seconds()},
      {"communication_seconds", row.communication_seconds()},
      {"save_seconds", row.save_seconds()},
      {"target_tokens", row.target_tokens()},
      {"examples", row.examples()},
      {"epoch", row.epoch()},
      {"ranks", row.ranks()},
      {"time", static_cast<double>(row.time()) / 1000}};
  if (row.has_validation_loss()) json["validation_loss"] = row.validation_loss();
  if (row.has_validation_score()) json["validation_score"] = row.validation_score();
  if (row.has_head_kept()) json["head_kept"] = row.head_kept();
  for (int rank = 0; rank < row.shares_size(); ++rank)
    json[std::format("share_of_rank_{}", rank)] = row.shares(rank);
  if (row.has_validation_bits_per_byte())
    json["validation_bits_per_byte"] = row.validation_bits_per_byte();
  for (const auto& [group, share] :
       std::map<std::string, double>(row.lost_updates().begin(), row.lost_updates().end()))
    json["lost_updates_" + group] = share;
  return json;
}

Json ResultToJson(const v1::Result& result) {
  return {
      {"weights_sha256", result.weights_sha256()},
      {"validation_loss", result.has_validation_loss() ? Json(result.validation_loss()) : Json()},
      {"validation_bits_per_byte",
       result.has_validation_bits_per_byte() ? Json(result.validation_bits_per_byte()) : Json()},
      {"validation_examples", result.validation_examples()},
      {"validation_scores", ScoresToJson(result.validation_scores())},
      {"step", result.step()},
      {"last_step", result.last_step()},
      {"best_step", result.best_step()},
      {"best_weights_sha256", ModelOf(result, "best").weights_sha256()},
      {"train_examples", result.train_examples()},
      {"skipped_rows", result.skipped_rows()},
      {"state_bytes", result.state_bytes()},
      {"tokenizer", result.has_tokenizer() ? SwapToJson(result.tokenizer()) : Json()},
      {"test", result.has_test() ? TestToJson(result.test()) : Json()}};
}

Json InputsToJson(const v1::JobInputs& inputs) {
  Json json = {
      {"model", FilesToJson(inputs.model())},
      {"model_commit", inputs.model_commit().empty() ? Json() : Json(inputs.model_commit())}};
  for (const Part part : kParts) json[NameOf(part)] = FilesToJson(FilesOf(inputs, part));
  if (inputs.has_score_tokenizer())
    json["score_tokenizer"] = FilesToJson(std::vector{inputs.score_tokenizer()});
  if (inputs.has_folder()) json["folder"] = FilesToJson(std::vector{inputs.folder()});
  json["ancestors"] = Json::array();
  for (const v1::Ancestor& each : inputs.ancestors()) {
    json["ancestors"].push_back({{"job", each.job()},
                                 {"name", each.name()},
                                 {"from", each.from()},
                                 {"weights_sha256", each.weights_sha256()}});
  }
  return json;
}

Json PlatformToJson(const v1::Platform& platform) {
  return {{"build", platform.build()},
          {"device", platform.device_kind()},
          {"hardware", platform.hardware()},
          {"threads", platform.threads()}};
}

}  // namespace muster
