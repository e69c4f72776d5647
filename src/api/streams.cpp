// Byte streams.

#include "api/posting.hpp"
#include "engine/stream.hpp"

using namespace adverb;
using namespace adverb::api;
using engine::Endpoint;
using engine::Stream;
using Kind = engine::Request::Kind;

adv_status adv_stream_open(adv_endpoint* endpoint, uint32_t number, adv_stream** stream) {
  return call_on<Endpoint>(endpoint, "endpoint", [&](Endpoint& self) {
    required(stream, "stream") = nullptr;
    Stream& opened = self.open_stream(number);
    self.engine->hand_out(opened);
    *stream = &opened;
  });
}

void adv_stream_destroy(adv_stream* stream) { destroy(stream); }

adv_status adv_stream_write(adv_stream* stream, const void* data, size_t size,
                            const adv_options* options, adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Stream>(stream, "stream", posting, ADV_MORE | ADV_SEGMENTS, [&](Stream& self) {
    Draft draft(*self.engine, Kind::kForeign, posting);
    draft.set_buffer(data, size);
    self.write(*draft, posting.more());
    return draft.finish();
  });
}

adv_status adv_stream_read(adv_stream* stream, void* data, size_t size, const adv_options* options,
                           adv_result* result, adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Stream>(stream, "stream", posting, ADV_FILL | ADV_SEGMENTS, [&](Stream& self) {
    Draft draft(*self.engine, Kind::kForeign, posting);
    draft.set_buffer(data, size);
    draft.allow_undoing();
    self.read(*draft);
    return draft.finish();
  });
}

adv_status adv_stream_shutdown(adv_stream* stream, const adv_options* options, adv_result* result,
                               adv_request** request) {
  const Posting posting{options, result, request};
  return post_on<Stream>(stream, "stream", posting, 0, [&](Stream& self) {
    Draft draft(*self.engine, Kind::kForeign, posting);
    self.shut_down(*draft);
    return draft.finish();
  });
}
