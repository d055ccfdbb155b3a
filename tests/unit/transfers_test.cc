#include <thread>
#include <utility>

#include "common/rpc/transfer_window.h"
#include "tests/unit/served_blobs.h"

namespace muster {
namespace {

class Transfers : public ServedBlobs {
 protected:
  Transfers() : ServedBlobs((8 << 20) + 17) {}
};

TEST_F(Transfers, ADownloadLosesNothingWhenItWidensItsWindow) {
  store.Add(bytes);
  int chunks = 0;
  const auto linger = [&](uint64_t) {
    // By this chunk, the link has then been measured for long enough.
    if (++chunks == 3) std::this_thread::sleep_for(std::chrono::milliseconds(110));
  };
  Download({.progress = linger});
  EXPECT_TRUE(ReadFile(scratch / "copy") == bytes);
}

TEST_F(Transfers, AnUploadThatAwaitsReceiptsCanBeStopped) {
  std::stop_source source;
  const auto stop_midway = [&](uint64_t done) {
    if (done > 200'000) source.request_stop();
  };
  EXPECT_NE(ErrorOf([&] { Upload({source.get_token(), stop_midway}); }, ErrorKind::kUnreachable),
            "no error");
  EXPECT_FALSE(store.Has(blob));
}

TEST_F(Transfers, AnUploadEndsEarlyWhenAnotherHasDeliveredTheBlob) {
  uint64_t sent = 0;
  Upload({.progress = [&](uint64_t done) {
    if (std::exchange(sent, done) == 0) store.Add(bytes);
  }});
  EXPECT_LT(sent, bytes.size());
}

TEST(TransferWindow, HoldsASecondOfTheLinkAsItsSpeedChanges) {
  uint64_t arrived = 0;
  Clock::time_point now;
  TransferWindow window(arrived, now);
  const auto carry = [&](uint64_t bytes_a_second, int windows) {
    for (int i = 0; i < windows; ++i) {
      now += std::chrono::nanoseconds(window.bytes() * 1'000'000'000 / bytes_a_second);
      window.Observe(arrived += window.bytes(), now);
    }
    return window.bytes();
  };
  EXPECT_EQ(carry(1'000'000'000, 1), 4 * TransferWindow::kLeast);
  EXPECT_NEAR(carry(125'000, 1), 125'000, 1);
  EXPECT_EQ(carry(1'000'000'000, 5), TransferWindow::kMost);
  EXPECT_EQ(carry(1'000, 1), TransferWindow::kLeast);
}

}  // namespace
}  // namespace muster
