#include "tests/unit/caps.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>

#include "common/base/error.h"

namespace muster {
namespace {

void CapMemory() {
#ifndef __SANITIZE_ADDRESS__  // It reserves terabytes, and maps more as it goes.
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * getpagesize() + (rlim_t{1} << 30);
  const rlimit limit{bytes, bytes};
  Check(setrlimit(RLIMIT_AS, &limit) == 0);
#endif
}

}  // namespace

void RenewTimeCap() {
  const itimerval timer{.it_value = {.tv_sec = 10}};
  Check(setitimer(ITIMER_PROF, &timer, nullptr) == 0);
}

void ExpectWithinCaps(const std::function<void()>& action) {
  Check(std::fflush(nullptr) == 0);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    CapMemory();
    RenewTimeCap();
    EXPECT_NO_THROW(action());
    Check(std::fflush(nullptr) == 0);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_FALSE(WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF) << "it took too long";
  ASSERT_FALSE(WIFSIGNALED(status)) << "it died of signal " << WTERMSIG(status);
  EXPECT_EQ(WEXITSTATUS(status), 0) << "it failed, as shown above";
}

}  // namespace muster
