#include "worker/agent/probe_service.h"

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/base/waiting.h"

namespace muster {

using namespace std::chrono_literals;

grpc::Status ProbeService::Measure(grpc::ServerContext* context, const v1::MeasureRequest* request,
                                   v1::Measurement* measurement) {
  return gate_.Serve(*context, [&] {
    const Connection peer = Connection::ToWorker(transport_.PeerCredentials(), request->address());
    const auto call = peer.NewContext();
    call->set_deadline(std::chrono::system_clock::now() + 6s);
    const auto stub = v1::Probes::NewStub(peer.channel());
    const auto writer = stub->Absorb(call.get(), measurement);
    v1::BlobChunk chunk;
    chunk.mutable_data()->resize(256 << 10);
    bool open = writer->Write(chunk);
    for (const auto end = Clock::now() + 500ms; open && Clock::now() < end;)
      open = writer->Write(chunk);
    writer->WritesDone();
    try {
      peer.Require(writer->Finish());
    } catch (const Error& error) {
      measurement->set_error(error.what());
    }
  });
}

grpc::Status ProbeService::Absorb(grpc::ServerContext* context,
                                  grpc::ServerReader<v1::BlobChunk>* reader,
                                  v1::Measurement* measurement) {
  return gate_.Serve(*context, [&] {
    // The clock starts after the first chunk, which also pays for the handshake.
    v1::BlobChunk chunk;
    reader->Read(&chunk);
    const auto start = Clock::now();
    size_t bytes = 0;
    while (reader->Read(&chunk)) bytes += chunk.data().size();
    measurement->set_bytes_per_second(static_cast<double>(bytes) /
                                      Seconds(Clock::now() - start).count());
  });
}

}  // namespace muster
