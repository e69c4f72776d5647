#include "bootstrap/dialler.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

// Enough for one lost SYN.
constexpr os::Duration kResumeStreamPatience = std::chrono::seconds(2);

struct Dial {
  Dial(boost::asio::io_context& io, Registry& tethers) : task(io), registry(tethers) {}

  Task task;
  Registry& registry;
  std::shared_ptr<Resolver> resolver;
  Address address;
  std::shared_ptr<const Profile> profile;
  std::function<void(Outcome)> done;
  os::Deadline deadline;
};

Awaitable<Addresses> look_up(Dial& dial) {
  const std::shared_ptr<Resolver::Query> query = dial.resolver->ask(dial.address.name);
  const pollfd interest{.fd = query->doorbell.descriptor(), .events = POLLIN};
  while (!query->answered) {
    if (os::Clock::now() >= dial.deadline) {
      throw os::Error(ADV_ERR_UNREACHABLE,
                      "the name was not resolved in time. Check DNS, or give an IP address.");
    }
    co_await dial.task.wait(interest, dial.deadline);
  }
  if (query->error) {
    throw os::Error(*query->error);
  }
  co_return query->ips;
}

Race plan_race(const Address& address, const Profile& profile) {
  Record hello{.kind = Kind::kHello, .body = introduce(profile)};
  std::vector<Path> paths;
  if (!address.identity) {
    for (const os::SocketAddress& ip : address.ips) {
      paths.push_back({.to = ip.with_port(address.port)});
    }
    return {paths, std::move(hello), std::nullopt};
  }
  paths = control_paths(address, address.identity->host_id == host_id(), os::interface_addresses());
  if (paths.empty()) {
    throw os::Error(ADV_ERR_UNREACHABLE,
                    fmt::format("the listener is on another host, and none of its addresses ({}) "
                                "leads there. Let it listen on one that this host can reach.",
                                join_ips(address.ips)));
  }
  return {paths, std::move(hello), address.identity->engine_id};
}

// `subject` follows the progress, so that an error names the peer exactly once.
Awaitable<Established> establish(Dial& dial, std::string& subject) {
  const Profile& profile = *dial.profile;
  dial.task.throw_if_cancelled();
  if (!profile.interface.empty()) {
    static_cast<void>(select_interface(os::interface_addresses(), profile.interface));
  }
  if (!dial.address.name.empty()) {
    subject = fmt::format("{}:{}: ", dial.address.name, dial.address.port);
    dial.address.ips = co_await look_up(dial);
  }
  Race race = plan_race(dial.address, profile);
  os::Error late = no_answer(profile);
  Race::Winner winner = co_await race.run(dial.task, dial.deadline, std::move(late));
  if (subject.empty()) {
    subject = os::SocketAddress::remote_end(winner.wire.descriptor()).text() + ": ";
  }
  DiallerHandshake handshake(dial.task, std::move(winner), profile, dial.deadline);
  co_await handshake.prove_as_dialler();
  co_return co_await handshake.agree(dial.registry, dial.profile, std::nullopt);
}

Awaitable<void> run(std::shared_ptr<Dial> dial) {
  Outcome outcome;
  std::string subject;
  try {
    outcome = co_await establish(*dial, subject);
  } catch (const std::exception&) {
    const os::Error error = current_error();
    if (error.code() == ADV_ERR_CANCELLED) {
      co_return;
    }
    outcome = os::Error(error.code(), "cannot connect: " + subject + error.message());
  }
  dial->done(std::move(outcome));
}

class DiallingHandle final : public Activity {
 public:
  DiallingHandle(Mailbox mailbox, std::weak_ptr<Dial> dial)
      : mailbox_(mailbox), dial_(std::move(dial)) {}
  ~DiallingHandle() override {
    mailbox_.post([weak = std::move(dial_)] {
      if (const auto dial = weak.lock()) {
        dial->task.cancel();
      }
    });
  }

 private:
  Mailbox mailbox_;
  std::weak_ptr<Dial> dial_;
};

}  // namespace

Awaitable<os::Descriptor> DiallerHandshake::open_stream() {
  link::Message nothing;
  link::Message offer = co_await exchange(std::move(nothing));
  Record hello{.kind = Kind::kStreamHello};
  hello.body.put(offer.get<Token>());
  Race race(paths_for(offer), std::move(hello), std::nullopt);
  // It gives up early enough for the peer to learn why.
  os::Deadline deadline = meeting().deadline - (meeting().deadline - os::Clock::now()) / 8;
  if (meeting().resuming) {
    deadline = std::min(deadline, os::deadline_after(kResumeStreamPatience));
  }
  os::Error late(ADV_ERR_UNREACHABLE,
                 "the data connection got no answer. Check ADVERB_INTERFACE and any firewall.");
  Race::Winner winner = co_await race.run(task_, deadline, std::move(late));
  guard_stream(winner.wire.descriptor());
  co_return winner.wire.release();
}

std::vector<Path> DiallerHandshake::paths_for(link::Message& offer) const {
  const bool peer_chose = offer.get<std::uint8_t>() != 0;
  const bool chose = !profile_.interface.empty();
  if (!chose && !peer_chose) {
    // After a failure, only this pair of addresses is known to work.
    const os::SocketAddress local(reinterpret_cast<const sockaddr*>(&meeting().local));
    return {
        Path{.to = remote_, .from = meeting().resuming ? local.with_port(0) : os::SocketAddress()}};
  }
  const std::string text = offer.get_text();
  const std::optional<Addresses> offered = split_ips(text);
  if (!offered) {
    throw os::Error(ADV_ERR_PROTOCOL, "the peer's list of addresses is malformed");
  }
  const Interfaces local = os::interface_addresses();
  std::vector<Path> paths =
      stream_paths(*offered, remote_, meeting().same_host && is_this_host(remote_, local),
                   select_interface(local, profile_.interface), chose);
  if (paths.empty()) {
    throw os::Error(ADV_ERR_UNREACHABLE,
                    fmt::format("none of the listener's addresses ({}) can be reached from {}. "
                                "Check ADVERB_INTERFACE on both sides.",
                                os::printable(text),
                                chose ? os::printable(profile_.interface) : "the dialler"));
  }
  return paths;
}

std::unique_ptr<Activity> start_dialler(boost::asio::io_context& io, Registry& registry,
                                        std::shared_ptr<Resolver> resolver,
                                        const std::string& address,
                                        std::shared_ptr<const Profile> profile,
                                        std::function<void(Outcome)> done) {
  auto dial = std::make_shared<Dial>(io, registry);
  dial->address = parse_connect_address(address);
  if (dial->address.name.empty() && dial->address.ips.empty()) {
    dial->address.ips = split_ips("127.0.0.1,::1").value();
  }
  dial->resolver = std::move(resolver);
  dial->deadline = os::deadline_after(profile->timeout);
  dial->profile = std::move(profile);
  dial->done = std::move(done);
  auto handle = std::make_unique<DiallingHandle>(Mailbox(io), dial);
  Task::start(io, run(std::move(dial)));
  return handle;
}

}  // namespace adverb::bootstrap
