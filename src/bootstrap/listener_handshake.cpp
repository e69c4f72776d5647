#include "bootstrap/listener_handshake.hpp"

#include "bootstrap/interfaces.hpp"
#include "bootstrap/map_entry.hpp"

namespace adverb::bootstrap {

Awaitable<os::Descriptor> ListenerHandshake::open_stream() {
  const Token token = Token::random();
  StreamSlot slot{.proof = token.proof};
  const MapEntry<StreamSlots> entry(slots_, token.name, &slot);
  link::Message offer;
  offer.put(token);
  offer.put(static_cast<std::uint8_t>(!profile_.interface.empty()));
  offer.put_text(join_ips(doors_.stream_ips));
  const auto control = os::SocketAddress::local_end(wire().descriptor());
  offer.put_text(join_ips(faster_ips(doors_.stream_ips, control, doors_.interfaces)));
  co_await exchange(std::move(offer));
  link::Message nothing;
  link::Message choice = co_await exchange(std::move(nothing));
  const auto winner = choice.get<std::uint32_t>();
  if (winner >= slot.streams.size()) {
    throw os::Error(ADV_ERR_PROTOCOL, "the peer chose a data connection that it never made");
  }
  guard_stream(slot.streams[winner].get());
  co_return std::move(slot.streams[winner]);
}

os::Deadline ListenerHandshake::check_time() {
  const os::Deadline deadline = patient_ ? os::kNever : last_heard() + profile_.timeout;
  if (os::Clock::now() >= deadline) {
    throw no_answer(profile_);
  }
  return deadline;
}

}  // namespace adverb::bootstrap
