#include "worker/trainer/parallel/group.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/layers/box.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

constexpr std::chrono::milliseconds kInterruptionPeriod{5};

std::vector<int64_t> WithRows(const at::Tensor& tensor, int64_t rows) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape[0] = rows;
  return shape;
}

}  // namespace

Group::Group(GroupOptions options) : options_(std::move(options)) {
  if (size() == 1) return;
  if (!options_.backend) options_.backend = MakeBackend(options_);
  communicator_ = options_.backend->Connect(options_);
  Wait([&](auto limit) { return communicator_->AwaitReady(limit); });
}

Group::Transfer Group::StartSum(const at::Tensor& tensor) {
  return Start(tensor, [&] { return communicator_->Sum(tensor); });
}

Group::Transfer Group::StartBroadcast(const at::Tensor& tensor, int root) {
  return Start(tensor, [&] { return communicator_->Broadcast(tensor, root); });
}

Group::Transfer Group::StartJoin(const at::Tensor& own, const Counts& rows) {
  const auto [least, most] = std::ranges::minmax(rows);
  if (size() == 1 || most == 0) return Start(own, nullptr);
  at::Tensor padded = own.contiguous();
  if (own.size(0) < most) padded = at::cat({own, own.new_zeros(WithRows(own, most - own.size(0)))});
  const at::Tensor joined = own.new_empty(WithRows(own, most * size()));
  Transfer transfer = Start(joined, [&] { return communicator_->Gather(padded, joined); });
  if (least < most) transfer.unpadded_ = rows;
  return transfer;
}

Group::Transfer Group::StartExchange(const at::Tensor& outgoing, Counts sent, Counts received) {
  if (size() == 1) return Start(outgoing, nullptr);
  const at::Tensor output = outgoing.new_empty(
      WithRows(outgoing, std::accumulate(received.begin(), received.end(), int64_t{0})));
  return StartExchangeInto(output, outgoing.contiguous(), std::move(sent), std::move(received));
}

Group::Transfer Group::StartExchangeInto(const at::Tensor& incoming, const at::Tensor& outgoing,
                                         Counts sent, Counts received) {
  return Start(incoming,
               [&] { return communicator_->Exchange(outgoing, sent, incoming, received); });
}

// Gloo's own reduce-scatter is an all-reduce, which sends twice as much.
Group::Transfer Group::StartScatter(const at::Tensor& outgoing, const Counts& rows) {
  Transfer transfer = StartExchange(outgoing, rows, Counts(size(), rows[rank()]));
  transfer.result_ = transfer.result_.unflatten(0, {size(), rows[rank()]});
  return transfer;
}

at::Tensor Group::Finish(const Transfer& transfer) {
  if (transfer.work_) Wait([&](auto limit) { return transfer.work_->Await(limit); });
  if (transfer.unpadded_.empty()) return transfer.result_;
  std::vector<at::Tensor> parts = transfer.result_.chunk(size());
  for (int i = 0; i < size(); ++i) parts[i] = parts[i].narrow(0, 0, transfer.unpadded_[i]);
  return at::cat(parts);
}

Group::Counts Group::EvenCounts(int64_t total) const {
  Counts counts(size());
  for (int i = 0; i < size(); ++i) counts[i] = Extent{0, total}.Part(i, size()).size();
  return counts;
}

Group::Counts Group::AllCounts(int64_t own) {
  Counts counts;
  for (const auto& row : AllGather({static_cast<double>(own)}))
    counts.push_back(static_cast<int64_t>(row[0]));
  return counts;
}

std::vector<std::vector<double>> Group::AllGather(const std::vector<double>& values) {
  const std::string_view own(reinterpret_cast<const char*>(values.data()),
                             values.size() * sizeof(double));
  std::vector<std::vector<double>> gathered;
  for (const std::string& row : AllGatherBytes(own, Counts(size(), std::ssize(own))))
    std::memcpy(gathered.emplace_back(values.size()).data(), row.data(), row.size());
  return gathered;
}

std::vector<std::string> Group::AllGatherBytes(const std::string& bytes) {
  return AllGatherBytes(bytes, AllCounts(std::ssize(bytes)));
}

std::vector<std::string> Group::AllGatherBytes(std::string_view bytes, const Counts& sizes) {
  if (size() == 1) return {std::string(bytes)};
  ++sealed_gathers_;
  // A rank's row is a word of seal, and then its bytes.
  const int64_t words = 1 + (std::ranges::max(sizes) + 7) / 8;
  const at::Tensor own = at::zeros({words}, at::kLong);
  auto* row = static_cast<uint64_t*>(own.data_ptr());
  row[0] = Seal(bytes, rank());
  std::ranges::copy(bytes, reinterpret_cast<char*>(row + 1));
  const at::Tensor all = Join(Upload(own, device()), Counts(size(), words)).cpu();
  row = static_cast<uint64_t*>(all.data_ptr());
  std::vector<std::string> gathered;
  Guard([&] {
    for (int from = 0; from < size(); ++from, row += words) {
      gathered.emplace_back(reinterpret_cast<const char*>(row + 1), sizes[from]);
      if (row[0] != Seal(gathered.back(), from))
        throw GroupBroken("a peer gave up in the middle of a collective");
    }
  });
  return gathered;
}

// No earlier row, of any group or generation, has the same.
uint64_t Group::Seal(std::string_view bytes, int rank) const {
  const std::hash<std::string_view> hash;
  return HashWords({static_cast<uint64_t>(options_.generation), hash(options_.name),
                    sealed_gathers_, static_cast<uint64_t>(rank), hash(bytes)});
}

Group::Transfer Group::Start(const at::Tensor& result,
                             const std::function<std::shared_ptr<Collective>()>& start) {
  Transfer transfer;
  transfer.result_ = result;
  if (size() == 1 || !start) return transfer;
  bool launched = false;
  Guard([&] {
    transfer.work_ = start();
    launched = communicator_->AwaitReady(kInterruptionPeriod);
  });
  // NCCL connects two ranks when they first have something to say.
  if (!launched) Wait([&](auto limit) { return communicator_->AwaitReady(limit); });
  return transfer;
}

void Group::Wait(const std::function<bool(std::chrono::milliseconds)>& done) {
  const TraceSpan span("peers");
  const auto waited = [start = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
  };
  options_.waiting(true);
  const auto end = c10::make_scope_exit([&] { options_.waiting(false); });
  Guard([&] {
    while (!done(kInterruptionPeriod)) {
      if (options_.interrupted()) throw Interrupted();
      if (waited() > kPeerTimeout)
        throw GroupBroken(c10::str("no answer for ", kPeerTimeout.count(), " minutes"));
    }
  });
  seconds_waited_ += waited().count();
}

void Group::Guard(const std::function<void()>& body) {
  try {
    if (!failure_) body();
  } catch (const GroupBroken&) {
    // Peers that hear of a new generation first leave this one, and that is no fault.
    failure_ =
        options_.interrupted() ? std::make_exception_ptr(Interrupted()) : std::current_exception();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace muster
