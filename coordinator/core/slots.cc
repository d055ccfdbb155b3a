#include "coordinator/core/slots.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::core {
namespace {

int64_t MinRanks(const JobEntry& job) { return job.settings.resources.min_ranks; }

const v1::Gpu& GpuOf(const NodeEntry& node, int slot) {
  const auto& gpus = node.record.health().gpus();
  return slot < gpus.size() ? gpus[slot] : v1::Gpu::default_instance();
}

const std::string& HardwareOf(const NodeEntry& node, int slot) {
  const std::string& name = GpuOf(node, slot).name();
  return name.empty() ? node.record.platform().hardware() : name;
}

bool HasLabels(const NodeEntry& node, const std::vector<std::string>& labels) {
  return std::ranges::all_of(labels, [&](const std::string& label) {
    return std::ranges::count(node.record.labels(), label) > 0;
  });
}

// The slowest card sets the pace, and a change of card changes the bits. So first comes the kind
// that the job has or last had, if that will do; then the kind with most slots.
void PreferOneKind(const State& state, const JobEntry& job, std::vector<Slot>& slots) {
  const v1::Job& record = job.record;
  std::map<std::string_view, int64_t> counts;
  for (const Slot& slot : slots) ++counts[HardwareOf(*slot.node, slot.index)];
  std::string_view own;
  if (!record.members().empty()) {
    own = HardwareOf(state.nodes.at(record.members(0).node()), record.members(0).slot());
  } else if (!record.platforms().empty()) {
    own = record.platforms().rbegin()->hardware();
  }
  const int64_t wanted = job.settings.resources.max_ranks;
  std::ranges::stable_sort(slots, std::greater(), [&](const Slot& slot) {
    const std::string_view kind = HardwareOf(*slot.node, slot.index);
    const int64_t count = counts.at(kind);
    return std::tuple(kind == own && (count >= wanted || !record.members().empty()), count, kind);
  });
}

}  // namespace

Pool PoolOf(const v1::Platform& platform) { return {platform.build(), platform.device_kind()}; }

int64_t MostSlots(const Turn& turn, const JobEntry& job,
                  const std::function<bool(const NodeEntry&)>& count) {
  const std::vector<std::string>& labels = job.settings.resources.labels;
  const uint64_t memory = job.settings.resources.gpu_memory;
  std::map<Pool, int64_t> slots;
  int64_t most = 0;
  for (const auto& [name, node] : turn.state.nodes) {
    const bool expected = node.record.state() == v1::LOST && !node.record.drained() &&
                          !node.leaving &&
                          turn.now.steady - node.last_heard < turn.state.settings.death_window;
    if ((node.record.state() != v1::READY && !expected) || !HasLabels(node, labels) || !count(node))
      continue;
    int64_t& in_pool = slots[PoolOf(node.record.platform())];
    for (int index = 0; index < node.record.slots(); ++index)
      in_pool += GpuOf(node, index).memory_bytes() >= memory ? 1 : 0;
    most = std::max(most, in_pool);
  }
  return most;
}

std::string SlotFinder::WishOf(const JobEntry& job) {
  const v1::JobSpec::Resources& resources = job.record.spec().resources();
  std::string wish = resources.gpu_memory() + "\n" + resources.labels();
  for (const auto& [node, refusal] : job.refusals) {
    if (refusal.active) wish += std::format("\n\n{} {}", job.id(), node);
  }
  return wish;
}

const SlotFinder::Survey& SlotFinder::SurveyFor(const JobEntry& job) {
  const auto [entry, is_new] = surveys_.try_emplace(WishOf(job));
  Survey& survey = entry->second;
  if (!is_new) return survey;
  const std::vector<std::string>& labels = job.settings.resources.labels;
  const uint64_t memory = job.settings.resources.gpu_memory;

  std::map<const NodeEntry*, std::map<int, JobEntry*>> owners;
  for (JobEntry* other : turn_.ActiveJobs()) {
    for (const v1::Member& member : other->record.members())
      owners[&turn_.Node(member.node())][member.slot()] = other;
  }
  // Sound nodes first, then roomy ones, so that a job spans as few network links as it can.
  std::multimap<std::pair<size_t, int64_t>, const NodeEntry*> nodes;
  for (const auto& [name, node] : turn_.state.nodes) {
    const v1::NodeState state = node.record.state();
    for (int index = 0; index < node.record.slots() && HasLabels(node, labels); ++index)
      survey.known[PoolOf(node.record.platform())] +=
          GpuOf(node, index).memory_bytes() >= memory ? 1 : 0;
    if (!HasLabels(node, labels)) {
      survey.without_labels += node.record.slots();
    } else if (const Refusal* refusal = job.Avoids(name)) {
      if (survey.absences.size() < 5)
        survey.absences.push_back(std::format("{} failed it ({})", name, refusal->why));
    } else if (node.TakesWork()) {
      nodes.insert({{node.deaths.size(), std::ssize(owners[&node]) - node.record.slots()}, &node});
    } else if (survey.absences.size() < 5) {
      survey.absences.push_back(
          std::format("{} is {}", name,
                      state == v1::READY ? "not connected" : Lower(v1::NodeState_Name(state))));
    }
  }
  for (const auto& [order, node] : nodes) {
    std::vector<Slot> own;
    for (int index = 0; index < node->record.slots(); ++index) {
      const v1::Gpu& gpu = GpuOf(*node, index);
      const Slot slot{node, index, owners[node][index], gpu.free_memory_bytes() >= memory};
      const auto idle = node->idle_memory.find(index);
      const uint64_t without_us =
          idle == node->idle_memory.end() ? gpu.memory_bytes() : idle->second;
      if (slot.roomy ||
          ((slot.owner != nullptr || turn_.MemoryIsStale(*node)) && without_us >= memory)) {
        own.push_back(slot);
      } else {
        ++survey.without_memory;
        survey.most_memory = std::max(survey.most_memory, gpu.free_memory_bytes());
      }
    }
    // In whole GiB, so that a few bytes don't reorder equal cards.
    std::ranges::stable_sort(own, std::greater(), [](const Slot& slot) {
      return GpuOf(*slot.node, slot.index).free_memory_bytes() >> 30;
    });
    if (!own.empty())
      std::ranges::copy(own, std::back_inserter(survey.slots[PoolOf(node->record.platform())]));
  }
  return survey;
}

std::vector<const std::vector<Slot>*> SlotFinder::Suitable(const JobEntry& job) {
  std::vector<const std::vector<Slot>*> pools;
  const auto& members = job.record.members();
  for (const auto& [pool, slots] : SurveyFor(job).slots) {
    if (std::ssize(slots) >= MinRanks(job) &&
        (members.empty() || pool == PoolOf(members[0].platform())))
      pools.push_back(&slots);
  }
  return pools;
}

std::vector<Slot> SlotFinder::FreeFor(const JobEntry& job,
                                      const std::set<const NodeEntry*>& barred) {
  const v1::Job& record = job.record;
  std::vector<Slot> best;
  std::tuple<bool, bool, bool, size_t> best_merit;
  for (const auto& [pool, slots] : SurveyFor(job).slots) {
    if (!record.members().empty() && pool != PoolOf(record.members(0).platform())) continue;
    std::vector<Slot> free;
    std::ranges::copy_if(slots, std::back_inserter(free), [&](const Slot& slot) {
      return slot.owner == nullptr && slot.roomy && !barred.contains(slot.node);
    });
    // Of the pools with room, the one that it ran on keeps its bits the same; then GPUs; then size.
    const bool familiar =
        !record.platforms().empty() && PoolOf(*record.platforms().rbegin()) == pool;
    const bool fits = std::ssize(free) >= MinRanks(job);
    const std::tuple merit(fits, fits && familiar, fits && pool.second != "cpu", free.size());
    if (merit > best_merit) std::tie(best, best_merit) = std::tie(free, merit);
  }
  PreferOneKind(turn_.state, job, best);
  // A card that made a mistake might make it again, and so agree with itself.
  std::ranges::stable_partition(best, [&](const Slot& slot) {
    return std::ranges::count(record.replay().nodes(), slot.node->record.name()) == 0;
  });
  // Other jobs hold nothing against a node on which a command died, but the command does.
  if (IsCommand(record.spec())) {
    std::ranges::stable_sort(best, {}, [&](const Slot& slot) {
      const auto deaths = job.deaths.find(slot.node->record.name());
      return deaths == job.deaths.end() ? 0 : deaths->second;
    });
  }
  return best;
}

std::string SlotFinder::ExplainMisfit(const JobEntry& job) {
  int64_t most = 0;
  for (const auto& [pool, count] : SurveyFor(job).known) most = std::max(most, count);
  if (most >= MinRanks(job) || turn_.state.nodes.empty()) return "";
  return std::format(
      "it can never fit this cluster, which has {} in all: add workers, or pause it and resume it "
      "with other resources",
      Count(most, "such slot"));
}

std::string SlotFinder::ExplainWait(const JobEntry& job) {
  const Survey& survey = SurveyFor(job);
  const v1::JobSpec::Resources& resources = job.record.spec().resources();
  const int64_t held = job.record.members_size();
  const auto free = std::ssize(FreeFor(job));
  int64_t busy = 0;
  for (const auto& [pool, slots] : survey.slots)
    busy += std::ranges::count_if(
        slots, [&](const Slot& slot) { return slot.owner != nullptr && slot.owner != &job; });

  std::string need = Count(MinRanks(job), "slot");
  if (resources.has_labels()) need += " labelled " + Join(job.settings.resources.labels, " and ");
  if (resources.has_gpu_memory())
    need += std::format(" with {} of GPU memory", resources.gpu_memory());
  std::vector<std::string> facts;
  if (held > 0) facts.push_back(std::format("it has {}", held));
  facts.push_back(std::format("{} {} free", free, free == 1 ? "is" : "are"));
  if (busy > 0) facts.push_back(std::format("other jobs have {}", busy));
  if (survey.without_labels > 0)
    facts.push_back(std::format("{} without the labels", survey.without_labels));
  // Rounded, or every reading would change the reason and cost a write.
  if (survey.without_memory > 0)
    facts.push_back(std::format("{} with too little memory (at most {} GB)", survey.without_memory,
                                (survey.most_memory + 999'999'999) / 1'000'000'000));
  if (survey.slots.size() > 1)
    facts.emplace_back("and it can't mix the cluster's different builds or kinds of device");
  if (turn_.state.nodes.empty()) facts.emplace_back("no worker has joined");
  facts.insert(facts.end(), survey.absences.begin(), survey.absences.end());
  return std::format("needs {}; {}", need, Join(facts));
}

}  // namespace muster::core
