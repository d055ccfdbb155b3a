#include "worker/trainer/parallel/group.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/model/box.h"
#include "worker/trainer/parallel/backend.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr auto kInterruptionPeriod = 5ms;

template <typename T>
T Await(std::future<T> future, const GroupOptions& options) {
  while (future.wait_for(kInterruptionPeriod) != std::future_status::ready) {
    if (options.interrupted()) throw Interrupted();
  }
  return future.get();
}

void Await(const c10::intrusive_ptr<c10d::Work>& work, const GroupOptions& options) {
  if (options.device.is_cuda()) {
    // NCCL's future is ready as soon as the kernel is queued, so it says nothing of the peers.
    while (!work->isCompleted()) {
      if (options.interrupted()) throw Interrupted();
      std::this_thread::sleep_for(50us);
    }
  } else {
    const auto done = std::make_shared<std::promise<void>>();
    work->getFuture()->addCallback([done](c10::ivalue::Future&) { done->set_value(); });
    Await(done->get_future(), options);
  }
  work->wait();
}

std::vector<int64_t> WithRows(const at::Tensor& tensor, int64_t rows) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape[0] = rows;
  return shape;
}

}  // namespace

struct Group::Backend {
  c10::intrusive_ptr<c10d::Backend> c10d;
};

struct Group::Work {
  c10::intrusive_ptr<c10d::Work> c10d;
};

Group::Group(GroupOptions options) : options_(std::move(options)) {
  if (size() == 1) return;
  Wait([&] {
    // Connecting can't be interrupted, so it gets a thread that can be left behind.
    std::packaged_task connect([options = options_] { return ConnectBackend(options); });
    auto connected = connect.get_future();
    std::thread(std::move(connect)).detach();
    backend_ = std::make_shared<Backend>(Await(std::move(connected), options_));
  });
}

Group::~Group() {
  if (!backend_) return;
  // Gloo's destructor waits for collectives in flight, which a frozen peer never lets finish.
  std::thread([backend = std::move(backend_)] { backend->c10d->abort(); }).detach();
}

void Group::Abandon() {
  if (backend_ && options_.device.is_cuda()) std::exchange(backend_, nullptr)->c10d->abort();
}

Group::Transfer Group::StartSum(const at::Tensor& tensor) {
  return Start(tensor, [&] {
    std::vector<at::Tensor> one = {tensor};
    return Work{backend_->c10d->allreduce(one)};
  });
}

Group::Transfer Group::StartBroadcast(const at::Tensor& tensor, int root) {
  return Start(tensor, [&] {
    std::vector<at::Tensor> one = {tensor};
    return Work{backend_->c10d->broadcast(one, {.rootRank = root})};
  });
}

Group::Transfer Group::StartJoin(const at::Tensor& own, const Counts& rows) {
  const auto [least, most] = std::ranges::minmax(rows);
  if (size() == 1 || most == 0) return Start(own, nullptr);
  at::Tensor padded = own.contiguous();
  if (own.size(0) < most) padded = at::cat({own, own.new_zeros(WithRows(own, most - own.size(0)))});
  at::Tensor joined = own.new_empty(WithRows(own, most * size()));
  Transfer transfer =
      Start(joined, [&] { return Work{backend_->c10d->_allgather_base(joined, padded)}; });
  if (least < most) transfer.unpadded_ = rows;
  return transfer;
}

Group::Transfer Group::StartExchange(const at::Tensor& outgoing, Counts sent, Counts received) {
  if (size() == 1) return Start(outgoing, nullptr);
  at::Tensor input = outgoing.contiguous();
  at::Tensor output = outgoing.new_empty(
      WithRows(outgoing, std::accumulate(received.begin(), received.end(), int64_t{0})));
  return Start(output,
               [&] { return Work{backend_->c10d->alltoall_base(output, input, received, sent)}; });
}

// Gloo's own reduce-scatter is an all-reduce, which sends twice as much.
Group::Transfer Group::StartScatter(const at::Tensor& outgoing, const Counts& rows) {
  Transfer transfer = StartExchange(outgoing, rows, Counts(size(), rows[rank()]));
  transfer.result_ = transfer.result_.unflatten(0, {size(), rows[rank()]});
  return transfer;
}

at::Tensor Group::Finish(const Transfer& transfer) {
  if (transfer.work_) Wait([&] { Await(transfer.work_->c10d, options_); });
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
  if (size() == 1) return {values};
  const at::Tensor all =
      Join(at::tensor(values).to(device()), Counts(size(), std::ssize(values))).cpu();
  std::vector<std::vector<double>> gathered;
  for (const auto* next = all.const_data_ptr<double>(); std::ssize(gathered) < size();
       next += values.size())
    gathered.emplace_back(next, next + values.size());
  return gathered;
}

std::vector<std::string> Group::AllGatherBytes(const std::string& bytes) {
  if (size() == 1) return {bytes};
  const Counts sizes = AllCounts(std::ssize(bytes));
  const at::Tensor all =
      Join(at::tensor(std::vector<uint8_t>(bytes.begin(), bytes.end())).to(device()), sizes).cpu();
  std::string_view left(static_cast<const char*>(all.const_data_ptr()), all.nbytes());
  std::vector<std::string> gathered;
  for (const int64_t length : sizes) {
    gathered.emplace_back(left.substr(0, length));
    left.remove_prefix(length);
  }
  return gathered;
}

Group::Transfer Group::Start(const at::Tensor& result, const std::function<Work()>& start) {
  Transfer transfer;
  transfer.result_ = result;
  if (size() > 1 && start) Guard([&] { transfer.work_ = std::make_shared<Work>(start()); });
  return transfer;
}

void Group::Wait(const std::function<void()>& body) {
  const TraceSpan span("peers");
  const auto start = std::chrono::steady_clock::now();
  options_.waiting(true);
  const auto done = c10::make_scope_exit([&] { options_.waiting(false); });
  Guard(body);
  seconds_waited_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Group::Guard(const std::function<void()>& body) {
  try {
    if (!failure_) body();
  } catch (const std::exception& error) {
    const std::string cause = error.what();
    failure_ = options_.interrupted()
                   ? std::make_exception_ptr(Interrupted())
                   : std::make_exception_ptr(GroupBroken(cause.substr(0, cause.find('\n'))));
  }
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace muster
