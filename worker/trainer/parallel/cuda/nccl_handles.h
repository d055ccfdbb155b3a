#pragma once

#include <c10/core/Device.h>
#include <nccl.h>

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace muster {

// Throws what the result stands for, unless it is a success or still in progress.
void CheckNccl(ncclResult_t result);

// One rank's NCCL communicators, and the thread that aborts them.
//
// The training thread can't be the one to abort: a cudaFree, or the first launch of a kernel, waits
// for a collective that waits for a dead peer. So a second thread watches for NCCL's errors and for
// `interrupted`. NCCL allows that only while no other call is under way, which is why communicators
// are non-blocking, and every call is made under one lock.
//
// After the first failure, the first three methods throw it.
class NcclHandles {
 public:
  NcclHandles(at::Device device, std::function<bool()> interrupted);
  NcclHandles(const NcclHandles&) = delete;
  NcclHandles& operator=(const NcclHandles&) = delete;
  ~NcclHandles() { Abort(); }

  // Begins to connect.
  ncclComm_t Add(const ncclUniqueId& id, int rank, int size);
  // The only way to use what Add has given.
  void Call(const std::function<ncclResult_t()>& call);
  // False while NCCL still works on the last Add or Call. A failure is noted before any abort
  // begins, so a kernel that had ended before this returned was not cut short.
  bool AreReady();

  // Returns once every kernel of theirs has left the device.
  void Abort();
  // Unless they have failed, lets their last messages leave, which an abort would drop.
  void Close();

 private:
  void Watch();
  void Try(const std::function<void()>& body);
  void Poll();

  at::Device device_;
  std::function<bool()> interrupted_;
  std::mutex mutex_;  // Guards the next three.
  std::vector<ncclComm_t> handles_;
  ncclComm_t busy_ = nullptr;  // The one that NCCL was last seen to work on.
  std::exception_ptr failure_;
  std::condition_variable failed_;
  std::thread watcher_;
};

}  // namespace muster
