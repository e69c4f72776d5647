// Sending, receiving and probing.

#include "api/posting.hpp"

using namespace adverb;
using namespace adverb::api;
using engine::Endpoint;
using engine::Engine;
using Kind = engine::Request::Kind;

namespace {

template <class Source>
adv_status receive(Source& source, std::uint64_t tag, void* data, std::size_t size,
                   const Posting& posting) {
  Draft draft(source, Kind::kReceive, posting);
  draft->key.tag = tag;
  draft.set_buffer(data, size);
  source.engine->hub().receive(*draft);
  return draft.finish();
}

template <class Source>
adv_status probe(Source& source, std::uint64_t tag, const Posting& posting) {
  Engine& engine = *source.engine;
  Draft draft(source, (posting.flags() & ADV_CLAIM) != 0 ? Kind::kClaim : Kind::kProbe, posting);
  const bool only_looks =
      posting.request == nullptr && !draft->queued && draft->callback == nullptr;
  if (only_looks && !engine.in_callback()) {
    engine.progress();
  }
  draft->key.tag = tag;
  engine.hub().receive(*draft);
  if (only_looks && !draft->ended()) {
    engine.hub().matcher.withdraw(*draft);
    return ADV_PENDING;
  }
  return draft.finish();
}

}  // namespace

adv_status adv_send(adv_endpoint* endpoint, uint64_t tag, const void* data, size_t size,
                    const adv_options* options, adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Endpoint>(
      endpoint, "endpoint", posting, ADV_MORE | ADV_SEGMENTS, [&](Endpoint& self) -> adv_status {
        using Sent = protocol::Session::Sent;
        check_memory(data, size, "data");
        const Sent sent = (posting.flags() & (ADV_MORE | ADV_SEGMENTS)) == 0
                              ? self.session().try_send(posting.channel(), tag, data, size)
                              : Sent::kNo;
        if (sent == Sent::kDone) {
          if (result != nullptr) {
            fill(*result, {.size = size,
                           .tag = tag,
                           .endpoint = endpoint,
                           .user_data = posting.user_data(),
                           .protocol = ADV_PROTOCOL_EAGER});
          }
          return ADV_OK;
        }
        Draft draft(self, Kind::kSend, posting);
        draft->tag = tag;
        draft.set_buffer(data, size);
        if (sent == Sent::kLeaving) {
          self.session().await_departure(*draft);
        } else {
          self.session().send(*draft, posting.more());
        }
        return draft.finish();
      });
}

adv_status adv_recv(adv_endpoint* endpoint, uint64_t tag, void* data, size_t size,
                    const adv_options* options, adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Endpoint>(endpoint, "endpoint", posting, ADV_SEGMENTS,
                           [&](Endpoint& self) { return receive(self, tag, data, size, posting); });
}

adv_status adv_recv_any(adv_engine* engine, uint64_t tag, void* data, size_t size,
                        const adv_options* options, adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Engine>(engine, "engine", posting, ADV_SEGMENTS, [&](Engine& self) {
    self.require_open();
    return receive(self, tag, data, size, posting);
  });
}

adv_status adv_probe(adv_endpoint* endpoint, uint64_t tag, const adv_options* options,
                     adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Endpoint>(endpoint, "endpoint", posting, ADV_CLAIM,
                           [&](Endpoint& self) { return probe(self, tag, posting); });
}

adv_status adv_probe_any(adv_engine* engine, uint64_t tag, const adv_options* options,
                         adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Engine>(engine, "engine", posting, ADV_CLAIM, [&](Engine& self) {
    self.require_open();
    return probe(self, tag, posting);
  });
}

adv_status adv_recv_claimed(adv_engine* engine, uint64_t ticket, void* data, size_t size,
                            const adv_options* options, adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Engine>(engine, "engine", posting, ADV_SEGMENTS, [&](Engine& self) {
    Draft draft(self, Kind::kReceive, posting);
    draft.set_buffer(data, size);
    if (!self.hub().receive_claimed(*draft, ticket)) {
      reject(
          "ticket",
          "is not from a probe with ADV_CLAIM, has been used, or is of an endpoint that is gone");
    }
    return draft.finish();
  });
}
