// The echo of examples/tensor_rpc.cpp on gRPC, by its fastest means: one thread on a completion
// queue, and raw buffers in place of protobuf. Sending copies nothing. Receiving copies once, from
// gRPC's slices into the tensor, where the example's data also ends up.
//
//   grpc_tensor serve HOST:PORT
//   grpc_tensor call HOST:PORT BYTES CALLS unary|stream

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

namespace {

constexpr int kUnlimited = -1;
const std::string kUnary = "/Tensors/Echo";
const std::string kStream = "/Tensors/EchoEach";

struct Header {
  std::uint64_t id = 0;
  float factor = 1;
  std::uint32_t reserved = 0;
};

struct Message {
  // It must stay unchanged until the peer has answered.
  [[nodiscard]] grpc::ByteBuffer lend() const {
    const std::array slices{
        grpc::Slice(&header, sizeof header, grpc::Slice::STATIC_SLICE),
        grpc::Slice(tensor.data(), tensor.size() * sizeof(float), grpc::Slice::STATIC_SLICE)};
    return {slices.data(), slices.size()};
  }

  void take(grpc::ByteBuffer& buffer) {
    std::vector<grpc::Slice> slices;
    const std::size_t size = buffer.Length();
    if (size < sizeof header || size % sizeof(float) != 0 || !buffer.Dump(&slices).ok()) {
      throw std::runtime_error("a message must be a header and floats");
    }
    tensor.resize((size - sizeof header) / sizeof(float));
    auto* to_header = reinterpret_cast<std::uint8_t*>(&header);
    auto* to_tensor = reinterpret_cast<std::uint8_t*>(tensor.data());
    std::size_t header_left = sizeof header;
    for (const grpc::Slice& slice : slices) {
      const std::size_t part = std::min(header_left, slice.size());
      to_header = std::copy_n(slice.begin(), part, to_header);
      to_tensor = std::copy(slice.begin() + part, slice.end(), to_tensor);
      header_left -= part;
    }
    buffer.Clear();
  }

  Header header;
  std::vector<float> tensor;
};

// Waits for `count` operations, and returns whether all succeeded.
bool await(grpc::CompletionQueue& queue, int count = 1) {
  bool all = true;
  for (; count > 0; --count) {
    void* tag = nullptr;
    bool success = false;
    all = queue.Next(&tag, &success) && success && all;
  }
  return all;
}

[[noreturn]] void serve(const std::string& address) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(kUnlimited).RegisterAsyncGenericService(&service);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (!server) {
    throw std::runtime_error("cannot listen on " + address);
  }
  Message message;
  grpc::ByteBuffer buffer;
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter call(&context);
    service.RequestCall(&context, &call, queue.get(), queue.get(), &call);
    for (bool open = await(*queue); open; open = await(*queue) && open) {
      call.Read(&buffer, &call);
      if (!await(*queue)) {
        call.Finish(grpc::Status::OK, &call);
        open = false;
        continue;
      }
      message.take(buffer);
      if (context.method() == kUnary) {
        call.WriteAndFinish(message.lend(), {}, grpc::Status::OK, &call);
        open = false;
      } else {
        call.Write(message.lend(), &call);
      }
    }
  }
}

class Client {
 public:
  Client(const std::string& address, bool streaming) : stub_(channel(address)) {
    if (streaming) {
      stream_ = stub_.PrepareCall(&context_, kStream, &queue_);
      stream_->StartCall(this);
      require(await(queue_), "cannot open a stream");
    }
  }

  void call(const Message& question, Message& answer) {
    if (stream_) {
      stream_->Read(&buffer_, this);
      stream_->Write(question.lend(), this);
      require(await(queue_, 2), "the stream broke");
    } else {
      grpc::ClientContext context;
      grpc::Status status;
      const auto pending = stub_.PrepareUnaryCall(&context, kUnary, question.lend(), &queue_);
      pending->StartCall();
      pending->Finish(&buffer_, &status, this);
      if (!await(queue_) || !status.ok()) {
        throw std::runtime_error("the call failed: " + status.error_message());
      }
    }
    answer.take(buffer_);
  }

 private:
  static std::shared_ptr<grpc::Channel> channel(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kUnlimited);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // The example has no retries or filters, and they cost time at each call.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
    return grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(),
                                     arguments);
  }

  static void require(bool success, const char* failure) {
    if (!success) {
      throw std::runtime_error(failure);
    }
  }

  grpc::CompletionQueue queue_;
  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer buffer_;
};

void call(const std::string& address, std::size_t bytes, std::uint64_t calls, bool streaming) {
  Message question{.tensor = std::vector<float>(bytes / sizeof(float))};
  Message answer;
  std::iota(question.tensor.begin(), question.tensor.end(), 1.0F);
  Client client(address, streaming);
  const auto repeat = [&](std::uint64_t count) {
    for (; count > 0; --count) {
      ++question.header.id;
      client.call(question, answer);
      if (answer.header.id != question.header.id) {
        throw std::runtime_error("the reply does not belong to the call");
      }
    }
  };
  repeat(1 + (calls / 4));  // gRPC widens its windows as it goes.
  std::ranges::fill(answer.tensor, 0.0F);
  const auto start = std::chrono::steady_clock::now();
  repeat(calls);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (answer.tensor != question.tensor) {
    throw std::runtime_error("the reply has wrong values");
  }
  std::cout << static_cast<double>(calls) / time.count() << " calls/s\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "serve") {
    serve(words[1]);
  }
  if (words.size() != 5 || words[0] != "call" || (words[4] != "unary" && words[4] != "stream")) {
    std::cerr << "usage: grpc_tensor serve ADDRESS\n"
                 "       grpc_tensor call ADDRESS BYTES CALLS unary|stream\n";
    return 2;
  }
  call(words[1], std::stoull(words[2]), std::stoull(words[3]), words[4] == "stream");
} catch (const std::exception& error) {
  std::cerr << "grpc_tensor: " << error.what() << '\n';
  return 1;
}
