#include "verbs/handshake.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "os/text.hpp"
#include "rdmacm/channel.hpp"
#include "verbs/offer.hpp"

namespace adverb::verbs {
namespace {

using link::Awaitable;
using link::Message;
using topology::Offer;

// Each pairing gets a third of the time that is left, so four leave a fifth for other transports.
constexpr std::size_t kMostAttempts = 4;
constexpr int kShareOfTime = 3;
// Longer than a device takes to give up, whose error says more than a time-out.
constexpr std::chrono::seconds kLongestAttempt{20};
// A trial takes microseconds on a healthy path, and seconds on a dead one.
constexpr os::Duration kFirstNap = std::chrono::microseconds(20);
// How long a side waits for something that will not come, because the other has failed.
constexpr os::Duration kReportEvery = std::chrono::milliseconds(50);
// Of a reason that is sent or received: more than any of ours.
constexpr std::size_t kMaxReasonBytes = 1024;

enum class Wish : std::uint8_t { kNone, kForbidden, kDemanded };

// One try at one pairing. During each step the sides tell each other how it goes, so that they give
// up together and stay in step for the next.
class Attempt {
 public:
  Attempt(link::Conversation& conversation, const Path& path)
      : conversation_(conversation), path_(path) {
    const os::Duration left = conversation.meeting().deadline - os::Clock::now();
    deadline_ = os::Clock::now() + std::min<os::Duration>(left / kShareOfTime, kLongestAttempt);
  }

  // Returns null if it failed; `failure` then says why.
  Awaitable<std::unique_ptr<Link>> run(const LinkMaker& make_link, std::shared_ptr<Device> device,
                                       bool demanded_pkey) {
    std::unique_ptr<Link> link;
    Work work = [&] {
      link = make_link(device, path_);
      details_ = link->details();
      return true;
    };
    bool going = co_await step(work, -1);
    if (going) {
      work = [&] {
        link->agree(peer_details_);
        return link->queue_pair().connect(path_, peer_details_.queue_pair, demanded_pkey);
      };
      going = co_await step(work, link->queue_pair().descriptor());
    }
    // On iWARP the active side must send first.
    for (int turn = 0; turn < 2 && going; ++turn) {
      work = [&] { return path_.active != (turn == 0) || link->try_out(); };
      going = co_await step(work, -1);
    }
    if (!going) {
      link.reset();
    }
    co_return link;
  }

  std::optional<os::Error> failure;

 private:
  // Returns whether it has finished, or throws.
  using Work = std::function<bool()>;

  // Returns whether the work has succeeded on both sides.
  Awaitable<bool> step(const Work& work, int descriptor) {
    bool done = false;
    bool peer_done = false;
    while (!failure && !(done && peer_done)) {
      const os::Deadline report_at = os::deadline_after(kReportEvery);
      for (os::Duration nap = descriptor >= 0 ? kReportEvery : kFirstNap; !done; nap *= 2) {
        done = finish(work);
        const os::Duration left = report_at - os::Clock::now();
        if (done || left <= os::Duration::zero()) {
          break;
        }
        std::ignore = co_await conversation_.wait_readable(descriptor, std::min(nap, left));
      }
      peer_done = co_await compare_notes(done);
    }
    co_return !failure;
  }

  // Whether the work has ended, well or badly.
  bool finish(const Work& work) {
    try {
      if (work()) {
        return true;
      }
      if (os::Clock::now() >= deadline_) {
        failure.emplace(ADV_ERR_NO_TRANSPORT,
                        fmt::format("{} got no answer from {} in time. Check the cables, the "
                                    "routes and the MTU of every switch between them.",
                                    path_.port.name(), path_.peer_port.name()));
      }
    } catch (const os::Error& error) {
      failure = error;
    }
    return failure.has_value();
  }

  // Returns whether the peer's work has ended.
  Awaitable<bool> compare_notes(bool done) {
    Message mine;
    mine.put(std::uint8_t{done});
    mine.put_text(failure ? failure->message().substr(0, kMaxReasonBytes) : "");
    mine.put(details_);
    Message theirs = co_await conversation_.exchange(std::move(mine));
    const bool peer_done = theirs.get<std::uint8_t>() != 0;
    const std::string reason = theirs.get_text().substr(0, kMaxReasonBytes);
    peer_details_ = theirs.get<LinkDetails>();
    if (!reason.empty() && !failure) {
      failure.emplace(ADV_ERR_NO_TRANSPORT, "at the peer, " + os::printable(reason));
    }
    co_return peer_done;
  }

  link::Conversation& conversation_;
  const Path& path_;
  os::Deadline deadline_;
  LinkDetails details_;
  LinkDetails peer_details_;
};

Awaitable<bool> agree_on_rdmacm(link::Conversation& conversation, std::optional<bool> setting) {
  const Wish wish = !setting ? Wish::kNone : *setting ? Wish::kDemanded : Wish::kForbidden;
  Message mine;
  mine.put(wish);
  Message theirs = co_await conversation.exchange(std::move(mine));
  const auto peer_wish = theirs.get<Wish>();
  if (peer_wish > Wish::kDemanded) {
    throw os::Error(ADV_ERR_PROTOCOL, "the peer asks for an unknown way of connecting.");
  }
  if (wish != Wish::kNone && peer_wish != Wish::kNone && wish != peer_wish) {
    throw os::Error(ADV_ERR_NO_TRANSPORT,
                    "ADVERB_RDMACM is on at one side and off at the other. Set it alike.");
  }
  co_return wish == Wish::kDemanded || peer_wish == Wish::kDemanded;
}

Offer make_offer(std::vector<topology::Port> ports, const link::Meeting& meeting,
                 const Options& options, bool rdmacm) {
  Offer offer{.ports = std::move(ports), .demanded_mtu = options.mtu.value_or(0)};
  offer.control = topology::address_of(reinterpret_cast<const sockaddr&>(meeting.local))
                      .value_or(topology::Address{});
  const auto needs_rdmacm = [rdmacm](const topology::Port& port) {
    return rdmacm || port.fabric == topology::Fabric::kIwarp;
  };
  if (std::any_of(offer.ports.begin(), offer.ports.end(), needs_rdmacm)) {
    try {
      rdmacm::find_addresses(offer.ports, offer.control);
    } catch (const os::Error&) {
      if (std::all_of(offer.ports.begin(), offer.ports.end(), needs_rdmacm)) {
        throw;
      }
    }
  }
  trim(offer);
  return offer;
}

Path path_of(const topology::Pairing& way, const Offer& mine, const Offer& theirs, bool active) {
  const topology::End& end = active ? way.active : way.passive;
  const topology::End& peer_end = active ? way.passive : way.active;
  return {mine.ports[end.port], end,   theirs.ports[peer_end.port], peer_end, way.mtu,
          way.rdmacm,           active};
}

}  // namespace

Awaitable<std::unique_ptr<link::Link>> shake_hands(link::Conversation& conversation,
                                                   std::shared_ptr<Devices> devices,
                                                   LinkMaker make_link) {
  const Options& options = devices->options();
  const bool active = conversation.meeting().active;
  Survey survey = devices->survey();
  const bool rdmacm = co_await agree_on_rdmacm(conversation, options.rdmacm);

  const Offer mine = make_offer(std::move(survey.ports), conversation.meeting(), options, rdmacm);
  Message message;
  put_offer(message, mine);
  message = co_await conversation.exchange(std::move(message));
  const Offer theirs = get_offer(message);
  const std::vector<topology::Pairing> ways =
      topology::pair_ports(active ? mine : theirs, active ? theirs : mine, rdmacm);

  std::optional<os::Error> first_failure;
  for (std::size_t index = 0; index < std::min(ways.size(), kMostAttempts); ++index) {
    const Path path = path_of(ways[index], mine, theirs, active);
    Attempt attempt(conversation, path);
    std::unique_ptr<Link> link = co_await attempt.run(
        make_link, survey.devices.at(path.port.device), options.pkey.has_value());
    if (link) {
      if (first_failure) {
        link->add_caveat("a better path failed: " + first_failure->message());
      }
      co_return link;
    }
    devices->log().write(ADV_LOG_INFO, "verbs: " + attempt.failure->message());
    if (!first_failure) {
      first_failure = attempt.failure;
    }
  }
  throw os::Error(*first_failure);
}

}  // namespace adverb::verbs
