#include "common/job/trainer_arguments.h"

#include <algorithm>
#include <array>
#include <format>

#include "common/base/text.h"

namespace muster {
namespace {

struct TrainerAdvice {
  std::string_view names;  // With spaces between. A star stands for any ending.
  std::string_view advice;
};

// The first row that has the name counts.
constexpr auto kTrainerAdvice = std::to_array<TrainerAdvice>({
    {"model_name_or_path model_name", "use `model.from`"},
    {"train_file dataset_name", "use `data.train`"},
    {"validation_file", "use `data.validation`"},
    {"test_file", "use `data.test`"},
    {"source_prefix", "use `data.prefix`"},
    {"source_lang target_lang", "name the files, as in `data.train: news.en -> news.de`"},
    {"max_source_length", "use `data.max_source_tokens`"},
    {"max_target_length", "use `data.max_target_tokens`"},
    {"max_length max_seq_length",
     "use `data.max_source_tokens` and `data.max_target_tokens`, or `generation.max_tokens`"},
    {"max_train_samples", "use `data.max_examples`"},
    {"run_name", "use `name`"},
    {"num_train_epochs", "use `train.epochs`"},
    {"max_steps", "use `train.steps`"},
    {"per_device_train_batch_size",
     "use `train.batch_size`, which is the whole step's: multiply by the devices and the "
     "accumulation steps"},
    {"gradient_accumulation_steps auto_find_batch_size",
     "set `train.batch_size` to the whole step's, and `train.micro_batch_tokens` to what fits; "
     "gradients accumulate as needed"},
    {"lr", "use `train.learning_rate`"},
    {"lr_scheduler_type", "use `train.schedule`; every schedule warms up, `constant` too"},
    {"lr_scheduler_kwargs", "only the last rate can be set, by `train.final_learning_rate`"},
    {"optim", "use `train.optimizer`"},
    {"adam_beta1", "use `train.beta1`"},
    {"adam_beta2", "use `train.beta2`"},
    {"adam_epsilon", "use `train.epsilon`"},
    {"max_grad_norm", "use `train.clip_norm`"},
    {"fp16", "use `train.precision: fp16-mixed`"},
    {"tf32", "use `train.precision: tf32`"},
    {"bf16", "use `train.precision: bf16-mixed`"},
    {"gradient_checkpointing*", "use `train.activation_checkpointing`"},
    {"data_seed", "use `data.split_seed` for the split; `train.seed` orders the examples"},
    {"eval_strategy evaluation_strategy eval_steps",
     "use `validation.every`, as in `500 steps` or `1 epoch`"},
    {"load_best_model_at_end", "use `validation.keep: best`"},
    {"metric_for_best_model greater_is_better",
     "use `validation.metric`, as in `chrf++` or `bleu`"},
    {"label_smoothing_factor", "use `train.label_smoothing`"},
    {"early_stopping_patience", "use `validation.patience`"},
    {"save_strategy save_steps", "use `checkpoint.every`, as in `500 steps` or `5m`"},
    {"save_total_limit", "use `checkpoint.keep`"},
    {"resume_from_checkpoint ignore_data_skip enable_jit_checkpoint",
     "leave it out; a job resumes by itself, or by `jobctl resume`"},
    {"do_train do_eval do_predict predict_with_generate",
     "use `kind`, and set `data.test` to get predictions and scores"},
    {"per_device_eval_batch_size", "use `generation.batch_size`"},
    {"num_beams generation_num_beams", "use `generation.beams`"},
    {"max_new_tokens generation_max_length", "use `generation.max_tokens`"},
    {"min_length min_new_tokens", "use `generation.min_tokens`"},
    {"src_lang source_lang", "use `data.source_language`"},
    {"tgt_lang target_lang forced_bos_token forced_bos_token_id", "use `data.target_language`"},
    {"chat_template_kwargs", "use `data.template_variables`"},
    {"do_sample generation_config",
     "use the keys under `generation`; `generation.temperature` above 0 turns on sampling"},
    {"r lora_r", "use `model.lora.rank`"},
    {"lora_alpha", "use `model.lora.alpha`"},
    {"lora_dropout", "use `model.lora.dropout`"},
    {"target_modules", "use `model.lora.modules`"},
    {"nnodes nproc_per_node",
     "use `resources.ranks`, which is their product; `{min: 2, max: 4}` makes the job elastic"},
    {"rdzv_* master_addr master_port node_rank local_rank standalone ddp_*",
     "leave it out; the coordinator connects the ranks"},
    {"fsdp fsdp_config deepspeed parallelism_config",
     "use the keys under `parallel`; `parallel.shard: all` is like FSDP and ZeRO-3"},
    {"use_cpu",
     "leave it out; a job runs on what its workers offer, and `resources.labels` chooses among "
     "them"},
    {"output_dir push_to_hub hub_*",
     "leave it out; `jobctl export` writes a folder, which you can upload"},
    {"logging_* log_* report_to disable_tqdm include_num_input_tokens_seen skip_memory_metrics",
     "leave it out; every step is recorded, for `jobctl metrics` and TensorBoard"},
    {"dataloader_* group_by_length train_sampling_strategy sortish_sampler length_column_name "
     "remove_unused_columns",
     "leave it out; examples are tokenised once, and packed with no padding"},
    {"full_determinism average_tokens_across_devices",
     "leave it out; Muster always works that way"},
    {"neftune_noise_alpha optim_* torch_* "
     "use_liger_kernel liger_kernel_config use_cache bf16_full_eval fp16_full_eval eval_* "
     "batch_eval_metrics include_for_metrics prediction_loss_only label_names save_only_model "
     "save_on_each_node restore_callback_states_from_checkpoint accelerator_config project "
     "trackio_* debug",
     "it is not supported"},
});

}  // namespace

std::string AdviceOnTrainerArgument(std::string_view name) {
  std::string wanted = Lower(name);
  std::ranges::replace(wanted, '-', '_');
  const auto matches = [&](const std::string& known) {
    return known.ends_with('*') ? wanted.starts_with(known.substr(0, known.size() - 1))
                                : wanted == known;
  };
  for (const auto& [names, advice] : kTrainerAdvice) {
    if (std::ranges::any_of(Split(names, " "), matches)) return std::string(advice);
  }
  return "";
}

std::string TrainerArgumentsReference() {
  std::string table = "| argument | in a job file |\n|---|---|\n";
  for (const auto& [names, advice] : kTrainerAdvice)
    table += std::format("| `{}` | {} |\n", Join(Split(names, " "), "`, `"), advice);
  return table;
}

}  // namespace muster
