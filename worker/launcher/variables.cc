#include "worker/launcher/variables.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster {

RankPlace OwnPlace(const v1::TrainerSetup& setup) {
  const std::vector<std::string> cards = Split(GetEnv("CUDA_VISIBLE_DEVICES").value_or(""), ",");
  const int gpu = setup.gpu();
  // Containers share a machine's id, but not its disk.
  return {.store = {setup.host()},
          .machine = std::format("{} {} {}", MachineId(), HostName(), getuid()),
          .card = gpu < 0                   ? ""
                  : gpu < std::ssize(cards) ? cards[gpu]
                                            : std::to_string(gpu),
          .folder = setup.work_folder()};
}

LocalGroup GroupOf(int rank, const std::vector<RankPlace>& places, bool like_torchrun) {
  LocalGroup group{.count = 0};
  for (int first = 0, end = 1; first < std::ssize(places); first = end++, ++group.count) {
    while (like_torchrun && end < std::ssize(places) &&
           places[end].machine == places[first].machine)
      ++end;
    if (first <= rank && rank < end) group = {first, end - first, group.count, group.count};
  }
  return group;
}

Variables JobVariables(const v1::TrainerSetup& setup, const JobSettings& settings) {
  Variables variables = {{"OMP_NUM_THREADS", std::to_string(setup.threads())},
                         {"PYTHONUNBUFFERED", "1"},
                         {"CUDA_VISIBLE_DEVICES", OwnPlace(setup).card}};
  // Gloo would otherwise listen at the host's name, which may be loopback or face the Internet.
  if (const auto interface = GetEnv("MUSTER_INTERFACE"); interface && !GetEnv("GLOO_SOCKET_IFNAME"))
    variables["GLOO_SOCKET_IFNAME"] = *interface;
  for (const auto& [name, value] : settings.program.env) variables[name] = value;
  for (const std::string& name : settings.program.secrets) {
    if (!setup.launch().secrets().contains(name)) {
      FailInvalid(
          "the coordinator has no value for the secret {}, as no copy of its database holds one; "
          "run `jobctl resume {}` in a shell that has it",
          name, setup.job());
    }
    variables[name] = setup.launch().secrets().at(name);
  }
  return variables;
}

Variables RankVariables(const v1::TrainerSetup& setup, int rank,
                        const std::vector<RankPlace>& places, const LocalGroup& group) {
  std::vector<std::string> cards;
  for (const RankPlace& place : std::span(places).subspan(group.first, group.size)) {
    if (!place.card.empty()) cards.push_back(place.card);
  }
  return {{"RANK", std::to_string(rank)},
          {"ROLE_RANK", std::to_string(rank)},
          {"GROUP_RANK", std::to_string(group.index)},
          {"LOCAL_RANK", std::to_string(rank - group.first)},
          {"WORLD_SIZE", std::to_string(places.size())},
          {"ROLE_WORLD_SIZE", std::to_string(places.size())},
          {"GROUP_WORLD_SIZE", std::to_string(group.count)},
          {"LOCAL_WORLD_SIZE", std::to_string(group.size)},
          {"CUDA_VISIBLE_DEVICES", Join(cards, ",")},
          {"ROLE_NAME", "default"},
          {"MASTER_ADDR", places[0].store.host},
          {"MASTER_PORT", std::to_string(places[0].store.port)},
          {"TORCHELASTIC_USE_AGENT_STORE", "True"},
          {"TORCHELASTIC_RUN_ID", std::to_string(setup.job())},
          {"TORCHELASTIC_RESTART_COUNT", std::to_string(setup.launch().restarts())},
          {"TORCHELASTIC_MAX_RESTARTS",
           std::to_string(setup.launch().spec().recovery().max_restarts())}};
}

}  // namespace muster
