// What becomes of the settings that people bring from Transformers' Trainer, PEFT and torchrun.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// Such as "use `train.epochs`"; empty if the name is none of theirs.
std::string AdviceOnTrainerArgument(std::string_view name);

// All of that advice, as a table in Markdown.
std::string TrainerArgumentsReference();

}  // namespace muster
