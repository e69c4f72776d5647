#include "bootstrap/listener.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <atomic>
#include <map>

#include "bootstrap/admission.hpp"
#include "bootstrap/doors.hpp"
#include "bootstrap/listener_handshake.hpp"
#include "bootstrap/map_entry.hpp"
#include "bootstrap/registry.hpp"
#include "bootstrap/socket.hpp"
#include "bootstrap/tether.hpp"
#include "os/random.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

// Accepted in a row before the handshakes get their turn.
constexpr int kAcceptBatch = 64;
// After accept has failed with the connection still waiting: rare enough to cost no CPU.
constexpr os::Duration kAcceptPause = std::chrono::milliseconds(100);
// When every place is taken, a handshake that has lasted this long counts as stalled.
constexpr os::Duration kStalled = std::chrono::seconds(2);

// Twice the addresses that a dialler is offered, which it may dial with and without a device.
constexpr std::size_t kMaxRacingStreams = 2 * kMaxAddresses;

/// When a connection was accepted, and a serial number.
using Arrival = std::pair<os::Deadline, std::uint64_t>;
using Tasks = std::map<Arrival, Task*>;

class Listener : public std::enable_shared_from_this<Listener> {
 public:
  Listener(boost::asio::io_context& io, Registry& registry, Doors doors,
           std::shared_ptr<const Profile> profile, std::function<void(Outcome)> accepted)
      : io_(io),
        registry_(registry),
        log_(registry.log()),
        doors_(std::move(doors)),
        profile_(std::move(profile)),
        accepted_(std::move(accepted)),
        acceptor_(io),
        retry_(io) {}

  void start() { Task::start(io_, accept_all(KeepAlive(shared_from_this()))); }

  /// Accepting starts again after any failure.
  void on_task_ended() noexcept {
    if (!shut_) {
      retry_.after(kAcceptPause, shared_from_this(), [](void* self) noexcept {
        try {
          static_cast<Listener*>(self)->start();
        } catch (const std::exception&) {
          static_cast<Listener*>(self)->complain(current_error());
        }
      });
    }
  }

  /// For any thread. Closing a socket would race with the control thread's use of its number, and
  /// waiting for that thread could deadlock with a callback. This frees the port just as well.
  void shut() noexcept {
    shut_ = true;
    for (const Door& door : doors_.all) {
      shutdown(door.socket.get(), SHUT_RDWR);
    }
  }

  // For any thread.
  [[nodiscard]] std::uint16_t port() const noexcept { return doors_.port; }
  [[nodiscard]] std::string address() const {
    return opaque_address({.engine_id = profile_->engine_id, .host_id = host_id()}, doors_.port,
                          token_, doors_.control_ips);
  }
  void set_full(bool full) noexcept { full_ = full; }

  void cancel() {
    if (registered_) {
      registry_.remove_listener(*profile_, doors_.port);
    }
    acceptor_.cancel();
    retry_.hurry();
    for (const auto& [arrival, task] : pending_) {
      task->cancel();
    }
  }

 private:
  Awaitable<void> accept_all(KeepAlive<Listener> /*self*/) {
    try {
      while (!shut_) {
        if (accepted_ && !std::exchange(registered_, true)) {
          registry_.add_listener(*profile_, {.ips = doors_.control_ips, .port = doors_.port});
        }
        std::vector<pollfd> interests;
        os::Deadline until = os::kNever;
        for (const Door& door : doors_.all) {
          if (accept_some(door)) {
            interests.push_back({.fd = door.socket.get(), .events = POLLIN});
          } else {
            until = os::deadline_after(kAcceptPause);
          }
        }
        co_await acceptor_.wait(std::move(interests), until);
      }
    } catch (const std::exception&) {
      complain(current_error());
    }
  }

  // False if the door would stay readable to no purpose.
  bool accept_some(const Door& door) {
    for (int i = 0; i < kAcceptBatch; ++i) {
      if (!spare_) {
        spare_ = os::Descriptor::try_open([] { return eventfd(0, EFD_CLOEXEC); });
      }
      os::Descriptor socket = accept_from(door.socket.get());
      const int number = errno;
      if (socket) {
        take_in(std::move(socket), door.streams_only);
      } else if (number == EAGAIN) {
        break;
      } else if (number != EINTR && number != ECONNABORTED) {
        return turn_away_one(door, os::system_error("cannot accept a connection", number));
      }
    }
    return true;
  }

  // Gives up the spare descriptor for a moment, so that the dialler learns the cause at once.
  bool turn_away_one(const Door& door, const os::Error& error) {
    pollfd waiting{.fd = door.socket.get(), .events = POLLIN};
    if (poll(&waiting, 1, 0) == 0) {
      return true;  // Linux reports the lack of a descriptor even if nobody waits.
    }
    complain(error);
    spare_ = {};
    os::Descriptor socket = accept_from(door.socket.get());
    if (!socket) {
      return false;
    }
    Wire(std::move(socket)).turn_away(error.message());
    return true;
  }

  // Only once until a connection is taken in again, since the cause may last.
  void complain(const os::Error& error) {
    if (!shut_ && !std::exchange(complained_, true)) {
      log_.write(ADV_LOG_WARNING, error.message());
      report(error);
    }
  }

  void report(Outcome outcome) const {
    if (accepted_) {
      accepted_(std::move(outcome));
    }
  }

  void take_in(os::Descriptor socket, bool streams_only) {
    if (pending_.size() >= kMaxPendingHandshakes) {
      const auto [arrival, task] = *(unproven_.empty() ? pending_ : unproven_).begin();
      if (unproven_.empty() && os::Clock::now() - arrival.first < kStalled) {
        Wire(std::move(socket))
            .turn_away(fmt::format("{} handshakes are under way, which is the limit. Connect "
                                   "fewer peers at once.",
                                   kMaxPendingHandshakes));
        return;
      }
      // Strays must not lock real peers out.
      task->cancel();
      unproven_.erase(arrival);
      pending_.erase(arrival);
    }
    complained_ = false;
    Task::start(io_, serve(shared_from_this(), Wire(std::move(socket)), streams_only));
  }

  Awaitable<void> serve(std::shared_ptr<Listener> /*keep_alive*/, Wire wire, bool streams_only) {
    Task task(io_);
    const Arrival arrival{os::Clock::now(), next_serial_++};
    const MapEntry<Tasks> entry(pending_, arrival, &task);
    const std::string peer = os::SocketAddress::remote_end(wire.descriptor()).text();
    std::optional<Outcome> outcome;
    try {
      if (!shut_) {
        outcome = co_await greet(task, arrival, wire, streams_only);
      }
    } catch (const std::exception&) {
      const os::Error error = current_error();
      if (wire.other_version()) {
        wire.turn_away(error.message());
      }
      // A caller of another version has proved nothing, so it is a peer only where anyone is.
      const bool admits_anyone = !profile_->secret && !profile_->secret_file;
      if ((wire.other_version() && admits_anyone) || error.code() == ADV_ERR_NO_TRANSPORT) {
        outcome = os::Error(error.code(), fmt::format("cannot accept {}: {}", peer, error.what()));
      } else {
        // A stranger must not be able to fail an accept.
        log_.write(error.code() == ADV_ERR_ACCESS || wire.other_version() ? ADV_LOG_WARNING
                                                                          : ADV_LOG_DEBUG,
                   fmt::format("dropped a connection from {}: {}", peer, error.what()));
      }
    }
    if (outcome && !shut_) {
      report(std::move(*outcome));
    }
  }

  // Gives nothing unless the peer is new.
  Awaitable<std::optional<Outcome>> greet(Task& task, Arrival arrival, Wire& wire,
                                          bool streams_only) {
    const MapEntry<Tasks> entry(unproven_, arrival, &task);
    Record hello = co_await await_hello(task, wire);
    if (hello.kind == Kind::kStreamHello) {
      hand_over(wire, hello.body.get<Token::Half>());
      co_return std::nullopt;
    }
    link::Message introduction = expect(Kind::kHello, std::move(hello));
    const auto peer = introduction.get<Identity>();
    const auto service = introduction.get<std::uint64_t>();
    if (streams_only) {
      wire.turn_away("this address only takes data connections. Use the one that it listens on.");
      co_return std::nullopt;
    }
    wire.send(Kind::kWelcome, introduce(*profile_));
    if (service != profile_->service) {
      // The welcome tells the dialler as much.
      throw os::Error(ADV_ERR_UNREACHABLE, "it seeks another program or job.");
    }
    ListenerHandshake handshake(task, std::move(wire), *profile_, peer, doors_, slots_);
    const bool may_be_new = co_await screen(handshake);
    Record first = co_await handshake.next();
    if (first.kind == Kind::kDenied) {
      throw os::Error(ADV_ERR_ACCESS, "on the peer: " + os::printable(first.body.get_text()));
    }
    if (first.kind == Kind::kResume || first.kind == Kind::kKnock) {
      co_await resume(task, arrival, handshake, std::move(first));
      co_return std::nullopt;
    }
    if (!may_be_new) {
      throw os::Error(ADV_ERR_PROTOCOL, "it came to resume, and did not.");
    }
    if (!accepted_) {
      handshake.deny("this port only resumes connections. Use the one that the peer listens on.");
    }
    if (full_) {
      co_await await_room(task, handshake);
    }
    unproven_.erase(arrival);
    handshake.wait_while_alive();
    Established established = co_await handshake.agree(registry_, profile_, std::move(first));
    co_return Outcome(std::move(established));
  }

  // Admission, after which a lack of descriptors is still named on both sides.
  Awaitable<bool> screen(Handshake& handshake) {
    try {
      co_return co_await admit(handshake, token_);
    } catch (const os::Error& error) {
      if (error.code() == ADV_ERR_NO_RESOURCES) {
        complain(error);
        handshake.wire().turn_away(error.message());
      }
      throw;
    }
  }

  // Half of the time-out is left for the dialler to learn the cause.
  Awaitable<void> await_room(Task& task, Handshake& handshake) const {
    const os::Deadline deadline = os::deadline_after(profile_->timeout / 2);
    while (full_) {
      const os::Error full(kStillFull,
                           "too many peers have ended without being accepted, and their messages "
                           "still wait. The listener's program must accept or receive first.");
      if (os::Clock::now() >= deadline) {
        handshake.wire().turn_away(full.message());
        throw os::Error(full);
      }
      report(full);
      const pollfd nothing{.fd = -1};
      co_await task.wait(nothing, os::deadline_after(kAcceptPause));
    }
  }

  Awaitable<Record> await_hello(Task& task, Wire& wire) const {
    const os::Deadline deadline = os::deadline_after(profile_->timeout);
    for (;;) {
      const bool late = os::Clock::now() >= deadline;
      if (std::optional<Record> record = wire.receive()) {
        co_return std::move(*record);
      }
      if (late) {
        throw no_answer(*profile_);
      }
      co_await task.wait(wire.interest(), deadline);
    }
  }

  Awaitable<void> resume(Task& task, Arrival arrival, Handshake& handshake, Record call) {
    const std::shared_ptr<Tether> tether = registry_.find(*profile_, call.body.get<Token::Half>());
    if (!tether) {
      handshake.wire().send(Kind::kUnknown, {});
      throw os::Error(ADV_ERR_PROTOCOL, "no endpoint has its token.");
    }
    unproven_.erase(arrival);
    try {
      co_await tether->receive(task, handshake, call.kind);
    } catch (const os::Error& error) {
      // With its own code, it would fail an accept.
      throw os::Error(ADV_ERR_UNREACHABLE, error.message());
    }
  }

  void hand_over(Wire& wire, const Token::Half& name) {
    const auto found = slots_.find(name);
    if (found == slots_.end() || found->second->streams.size() == kMaxRacingStreams) {
      throw os::Error(ADV_ERR_PROTOCOL, "no handshake waits for its token.");
    }
    StreamSlot& slot = *found->second;
    slot.streams.reserve(slot.streams.size() + 1);
    if (!profile_->interface.empty()) {
      bind_to_own_device(wire.descriptor());
    }
    link::Message welcome = introduce(*profile_);
    welcome.put(slot.proof);
    welcome.put(static_cast<std::uint32_t>(slot.streams.size()));
    wire.send(Kind::kWelcome, welcome);
    if (wire.sent_all()) {
      slot.streams.push_back(wire.release());
    }
  }

  // Only to a neighbour is the device sure to have a route.
  void bind_to_own_device(int fd) const {
    const auto remote = os::SocketAddress::remote_end(fd);
    const auto* const own = holder_of(os::SocketAddress::local_end(fd), doors_.interfaces);
    if (own != nullptr && is_neighbour(*own, remote) && !is_this_host(remote, doors_.interfaces)) {
      bind_to_arrival_device(fd, own->device());
    }
  }

  boost::asio::io_context& io_;
  Registry& registry_;
  const os::Log& log_;
  const Doors doors_;
  const std::shared_ptr<const Profile> profile_;
  const std::function<void(Outcome)> accepted_;
  const AddressToken token_{os::random_id(), os::random_id()};
  std::atomic<bool> shut_ = false;
  std::atomic<bool> full_ = false;

  Task acceptor_;
  Retry retry_;
  os::Descriptor spare_;
  bool registered_ = false;
  bool complained_ = false;
  std::uint64_t next_serial_ = 0;
  Tasks pending_;
  Tasks unproven_;  ///< Those that have not yet been admitted and said what they want.
  StreamSlots slots_;
};

class ListeningHandle final : public Listening {
 public:
  ListeningHandle(boost::asio::io_context& io, std::shared_ptr<Listener> listener)
      : mailbox_(io),
        cancelling_(io, [listener] { listener->cancel(); }),
        listener_(std::move(listener)),
        address_(listener_->address()) {}
  ~ListeningHandle() override {
    if (!mailbox_.forked()) {
      listener_->shut();
    }
  }

  [[nodiscard]] std::uint16_t port() const noexcept override { return listener_->port(); }
  [[nodiscard]] const std::string& address() const noexcept override { return address_; }
  void set_full(bool full) noexcept override { listener_->set_full(full); }

 private:
  Mailbox mailbox_;
  PostOnDestroy cancelling_;  // Destroyed after `listener_`, so the control thread frees that.
  std::shared_ptr<Listener> listener_;
  std::string address_;
};

}  // namespace

std::unique_ptr<Listening> start_listener(boost::asio::io_context& io, Registry& registry,
                                          const std::string& address,
                                          std::shared_ptr<const Profile> profile,
                                          std::function<void(Outcome)> accepted) {
  Doors doors = open_doors(parse_listen_address(address), *profile);
  const auto listener = std::make_shared<Listener>(io, registry, std::move(doors),
                                                   std::move(profile), std::move(accepted));
  auto handle = std::make_unique<ListeningHandle>(io, listener);
  listener->start();
  return handle;
}

}  // namespace adverb::bootstrap
