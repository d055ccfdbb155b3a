#include <fcntl.h>

#include <future>
#include <thread>

#include "common/os/contents.h"
#include "common/os/file_stamp.h"
#include "common/rpc/wire.h"
#include "tests/unit/served_blobs.h"

namespace muster {
namespace {

class Blobs : public ServedBlobs {
 protected:
  Blobs() : ServedBlobs(3 * kBlobChunkBytes + 17) {}
};

TEST_F(Blobs, AreNamedByTheStandardHash) {
  EXPECT_EQ(store.Add("abc").sha256(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_F(Blobs, AWriteThatIsNotCommittedLeavesNothing) {
  BlobWriter(store).Write("half");
  EXPECT_TRUE(fs::is_empty(store.folder()));
}

TEST_F(Blobs, ALargeFileIsHashedAgainOnlyAfterAWrite) {
  ASSERT_EQ(setenv("XDG_CACHE_HOME", (scratch / "cache").c_str(), 1), 0);
  const fs::path path = scratch.Write("large", std::string(1 << 24, 'a'));
  const auto spoil = [](const fs::path& file) {
    const auto written = fs::last_write_time(file);
    File(file, O_WRONLY).Write("b");
    fs::last_write_time(file, written);
  };
  blob = store.Import(path);
  while (!fs::exists(scratch / "cache/muster/hashes")) DescribeFile(path);
  const fs::path note = *fs::directory_iterator(scratch / "cache/muster/hashes");
  WriteFileAtomically(note, StampOf(path) + std::string(64, '0'));
  EXPECT_EQ(DescribeFile(path).sha256(), std::string(64, '0'));
  spoil(path);
  EXPECT_EQ(DescribeFile(path).sha256(), Sha256OfFile(path));

  spoil(store.PathOf(blob));
  EXPECT_FALSE(store.Reuse(blob));
  unsetenv("XDG_CACHE_HOME");
}

TEST_F(Blobs, ARepairWhileAReaderStartsDoesNotVouchForWhatItRead) {
  const std::vector blobs = {store.Add("abc")};
  scratch.Write(store.PathOf(blobs[0]), "abd");
  EXPECT_FALSE(store.VerifyDuring(blobs, [&] { store.Add("abc"); }));
  EXPECT_TRUE(store.VerifyDuring(blobs, [] {}));
}

TEST_F(Blobs, AReaderOfADamagedCopyLeavesTheRepairedOneAlone) {
  blob = store.Add("abc");
  scratch.Write(store.PathOf(blob), "abd");
  EXPECT_EQ(store.Read(blob, 8, [&](std::string_view) { store.Add("abc"); }),
            BlobStore::Condition::kDamaged);
  EXPECT_TRUE(store.Verify(blob));
}

TEST_F(Blobs, ARepairOutlivesThePeersAndChecksThatMeetTheDamage) {
  for (int round = 0; round < 20; ++round) {
    scratch.Write(store.PathOf(blob), std::string(bytes.size(), 'x'));
    auto peer = std::async(std::launch::async, [&] {
      try {
        Download();
      } catch (const Error& error) {
        EXPECT_THAT(error.kind(), testing::AnyOf(ErrorKind::kDamaged, ErrorKind::kNotFound));
      }
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(round));
    BlobWriter repair(store);
    repair.Write(bytes);
    auto check = std::async(std::launch::async, [&] { store.Verify(blob); });
    repair.Commit();
    peer.get();
    check.get();
    ASSERT_TRUE(store.Verify(blob)) << "round " << round;
  }
}

TEST_F(Blobs, GoThereAndBackEvenWhenEmpty) {
  for (const std::string& contents : {bytes, std::string()}) {
    blob = DescribeFile(scratch.Write("original", contents));
    UploadBlob(Connect(), blob, scratch / "original");
    Download();
    EXPECT_TRUE(ReadFile(scratch / "copy") == contents);
  }
}

TEST_F(Blobs, TransfersGoOnWhereTheyStopped) {
  const size_t kept = 2 * kBlobChunkBytes + 5;
  uint64_t lowest = UINT64_MAX;
  const TransferOptions watch{.progress = [&](uint64_t done) { lowest = std::min(lowest, done); }};
  scratch.Write(BlobReceiver::PartialPath(store, blob), bytes.substr(0, kept));
  UploadBlob(Connect(), blob, scratch / "original", watch);
  scratch.Write("partial", bytes.substr(0, kept));
  Download(watch);
  EXPECT_GT(lowest, kept);
  EXPECT_TRUE(ReadFile(scratch / "copy") == bytes);
}

TEST_F(Blobs, WrongBytesKeptFromBeforeAreThrownAway) {
  store.Add(bytes);
  scratch.Write("partial", "wrong");
  Download();
  EXPECT_TRUE(ReadFile(scratch / "copy") == bytes);

  store.Remove(blob.sha256());
  scratch.Write(BlobReceiver::PartialPath(store, blob), "wrong");
  UploadBlob(Connect(), blob, scratch / "original");
  EXPECT_TRUE(store.Verify(blob));
}

TEST_F(Blobs, DamageIsNeverTakenIn) {
  bytes[100] ^= 1;
  const fs::path damaged = scratch.Write("damaged", bytes);
  EXPECT_THAT(ErrorOf([&] { UploadBlob(Connect(), blob, damaged); }, ErrorKind::kDamaged),
              HasSubstr("hash"));
  EXPECT_TRUE(fs::is_empty(store.folder()));
}

// Apart from the upload, whose last receipt may reach the server late and find the damage first.
TEST_F(Blobs, DamageIsNeverPassedOn) {
  bytes[100] ^= 1;
  fs::copy_file(scratch.Write("damaged", bytes), store.PathOf(blob));
  EXPECT_THAT(ErrorOf([&] { Download(); }, ErrorKind::kDamaged), HasSubstr("damaged"));
  EXPECT_FALSE(fs::exists(scratch / "copy"));
  EXPECT_THAT(ErrorOf([&] { Download(); }, ErrorKind::kNotFound), HasSubstr("missing"));
}

TEST_F(Blobs, UploadsOfOneBlobAtOnceAllSucceed) {
  for (int round = 0; round < 5; ++round) {
    store.Remove(blob.sha256());
    std::vector<std::future<void>> uploads(4);
    for (auto& upload : uploads)
      upload = std::async(std::launch::async,
                          [&] { UploadBlob(Connect(), blob, scratch / "original"); });
    for (auto& upload : uploads) upload.get();
    EXPECT_TRUE(store.Verify(blob));
  }
}

TEST_F(Blobs, AnUploadRepairsADamagedCopy) {
  scratch.Write(store.PathOf(blob), std::string(bytes.size(), 'x'));
  UploadBlob(Connect(), blob, scratch / "original");
  EXPECT_TRUE(store.Verify(blob));
}

TEST_F(Blobs, NoNameEscapesTheStoreAndNoSizeFillsTheDisk) {
  blob.set_size(uint64_t{1} << 60);
  EXPECT_THAT(ErrorOf([&] { BlobReceiver(blob, scratch / "huge").received(); }, ErrorKind::kSystem),
              HasSubstr("is full"));
  blob.set_size(bytes.size());
  blob.set_sha256("../original");
  EXPECT_THAT(ErrorOf([&] { Download(); }), HasSubstr("hexadecimal"));
}

TEST_F(Blobs, EveryCallNeedsTheTokenAndTheProtocol) {
  store.Add(bytes);
  const auto stub = v1::Blobs::NewStub(Connect().channel());
  const Connection stranger = Connect("abd");
  v1::BlobStatus status;
  EXPECT_EQ(stub->Stat(stranger.NewContext().get(), blob, &status).error_code(),
            grpc::UNAUTHENTICATED);
  EXPECT_EQ(stub->Get(stranger.NewContext().get(), {})->Finish().error_code(),
            grpc::UNAUTHENTICATED);
  EXPECT_EQ(stub->Put(stranger.NewContext().get(), &status)->Finish().error_code(),
            grpc::UNAUTHENTICATED);

  grpc::ClientContext newer;
  newer.AddMetadata(kAuthorizationKey, "Bearer abc");
  newer.AddMetadata(kProtocolKey, "999");
  EXPECT_THAT(stub->Stat(&newer, blob, &status).error_message(), HasSubstr("upgrade the server"));
}

}  // namespace
}  // namespace muster
