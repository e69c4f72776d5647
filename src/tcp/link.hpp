#pragma once

#include <memory>
#include <optional>

#include "link/link.hpp"
#include "os/descriptor.hpp"
#include "tcp/hub.hpp"
#include "tcp/reader.hpp"
#include "tcp/writer.hpp"

namespace adverb::tcp {

/// Frames over one connected, non-blocking stream socket.
class Link final : public link::Link {
 public:
  /// Throws an os::Error.
  Link(std::shared_ptr<Hub> hub, os::Descriptor socket);
  ~Link() override;

  void start(link::Sink& sink) override;
  [[nodiscard]] std::byte* reserve(std::size_t bytes) override;
  void commit(std::size_t bytes) override { writer_.commit(bytes); }
  void attach(std::size_t bytes, std::span<const std::byte> attachment) override {
    writer_.attach(bytes, attachment);
  }
  void move_attachment(const std::byte* from, std::byte* to) noexcept override {
    reader_.move_attachment(from, to);
  }
  [[nodiscard]] bool flush() override;
  [[nodiscard]] bool drained() override;
  [[nodiscard]] bool stop() override;

  /// Takes one turn, for these epoll events. Returns 0 if nothing happened.
  std::size_t serve(std::uint32_t events);

 private:
  std::size_t send();
  void owe_ready();
  void break_off(const os::Error& error);
  void break_for(int number, const char* buffer);
  void leave() noexcept;

  std::shared_ptr<Hub> hub_;
  os::Descriptor socket_;
  link::Sink* sink_ = nullptr;  ///< Null unless the hub serves this link.
  Writer writer_;
  Reader reader_;
  bool owes_ready_ = false;
  std::optional<os::Error> error_;  ///< Reported once the stream is read to its end.
};

}  // namespace adverb::tcp
