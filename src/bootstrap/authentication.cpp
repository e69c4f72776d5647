// The part of a handshake in which both sides prove the secret. The dialler goes first, so that a
// stranger who dials gets nothing to guess the secret from.

#include "bootstrap/handshake.hpp"
#include "bootstrap/secret.hpp"
#include "os/random.hpp"

namespace adverb::bootstrap {
namespace {

using Nonce = std::array<std::uint64_t, 4>;

// One side's part of what is proved.
struct Party {
  std::uint64_t engine_id;
  Nonce nonce;
};

Party fresh_party(std::uint64_t engine_id) {
  return {engine_id, {os::random_id(), os::random_id(), os::random_id(), os::random_id()}};
}

// The role keeps a proof from being sent back to its maker, and the nonces from being used again.
std::string statement(std::string_view role, const Party& dialler, const Party& listener) {
  link::Message text;
  text.put_text("Adverb handshake 1");
  text.put_text(role);
  text.put(dialler);
  text.put(listener);
  return text.bytes();
}

std::string remedy() { return " Give both the same ADVERB_SECRET or ADVERB_SECRET_FILE."; }

template <link::Plain T>
link::Message message_of(const T& value) {
  link::Message message;
  message.put(value);
  return message;
}

}  // namespace

Awaitable<void> Handshake::prove_as_dialler() {
  if (!profile_.secret) {
    co_return;
  }
  const Secret& secret = *profile_.secret;
  const Party dialler = fresh_party(profile_.engine_id);
  wire_.send(Kind::kChallenge, message_of(dialler.nonce));
  Record challenge = co_await next();
  const Party listener{peer_.engine_id,
                       expect(Kind::kChallenge, std::move(challenge)).get<Nonce>()};
  wire_.send(Kind::kProof, message_of(secret.prove(statement("dialler", dialler, listener))));
  Record answer = co_await next();
  const auto proof = expect(Kind::kProof, std::move(answer)).get<Secret::Proof>();
  if (!secret.verifies(proof, statement("listener", dialler, listener))) {
    throw os::Error(ADV_ERR_ACCESS, "the listener does not know the secret. Check the address.");
  }
}

Awaitable<Record> Handshake::prove_as_listener() {
  Record first = co_await next();
  if (first.kind != Kind::kChallenge) {
    if (profile_.secret) {
      deny("the listener has a secret, and the dialler has none." + remedy());
    }
    co_return first;
  }
  if (!profile_.secret) {
    deny("the dialler has a secret, and the listener has none." + remedy());
  }
  const Secret& secret = *profile_.secret;
  const Party dialler{peer_.engine_id, first.body.get<Nonce>()};
  const Party listener = fresh_party(profile_.engine_id);
  wire_.send(Kind::kChallenge, message_of(listener.nonce));
  Record answer = co_await next();
  const auto proof = expect(Kind::kProof, std::move(answer)).get<Secret::Proof>();
  if (!secret.verifies(proof, statement("dialler", dialler, listener))) {
    deny("the dialler's secret is not the listener's." + remedy());
  }
  wire_.send(Kind::kProof, message_of(secret.prove(statement("listener", dialler, listener))));
  co_return co_await next();
}

void Handshake::deny(std::string why) {
  link::Message body;
  body.put_text(why);
  wire_.send(Kind::kDenied, body);
  throw os::Error(ADV_ERR_ACCESS, std::move(why));
}

}  // namespace adverb::bootstrap
