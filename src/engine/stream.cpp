#include "engine/stream.hpp"

#include "engine/engine.hpp"

namespace adverb::engine {
namespace {

using Kind = Request::Kind;

// Bounds the reader's staging buffer, and is long enough for a zero-copy transfer to pay.
constexpr std::size_t kLongestPart = std::size_t{1} << 20;
constexpr std::uint64_t kDataTag = 0;
constexpr std::uint64_t kEndTag = 1;

// A stream with a gap in it must not go on.
void abort_for_memory(protocol::Session& session) noexcept {
  session.fail(ADV_ERR_NO_RESOURCES, "a stream cannot go on: the process is out of memory.");
}

// Moves as much of `bytes` into a read as fits.
void feed(Request& read, std::span<const std::byte>& bytes) noexcept {
  const auto part = bytes.first(std::min(bytes.size(), read.payload.size() - read.moved));
  read.payload.write(read.moved, part);
  read.moved += part.size();
  bytes = bytes.subspan(part.size());
}

}  // namespace

Stream::Stream(Endpoint& endpoint, std::uint32_t number) noexcept
    : adv_stream{{Type::kStream, *endpoint.engine}},
      endpoint_(endpoint),
      channel_(protocol::channel_in(protocol::ChannelSpace::kStream, number)) {}

Request& Stream::make_part(Kind kind, Request* parent) {
  Request& part = engine->make_request(kind);
  endpoint_.session().bind(part);
  part.poster = this;
  part.parent = parent;
  part.key.channel = channel_;
  return part;
}

void Stream::write(Request& request, bool more) {
  if (!writing_ && !endpoint_.session().status()) {
    throw os::Error(ADV_ERR_CLOSED, "the stream has been shut down, and takes no more writes.");
  }
  endpoint_.session().bind(request);
  request.agent = this;
  request.holds = 1;
  request.size = request.payload.size();
  try {
    for (std::uint64_t offset = 0; offset < request.size && !request.error;) {
      auto run = request.payload.run_at(offset);
      run = run.first(std::min(run.size(), kLongestPart));
      offset += run.size();
      send_part(&request, kDataTag, run, more);
    }
  } catch (const std::bad_alloc&) {
    abort_for_memory(endpoint_.session());
    request.error = endpoint_.session().status();
  }
  release(request);
}

void Stream::shut_down(Request& request) noexcept {
  endpoint_.session().bind(request);
  request.agent = this;
  request.holds = 1;
  try {
    if (std::exchange(writing_, false)) {
      send_part(&request, kEndTag, {}, false);
    }
  } catch (const std::bad_alloc&) {
    abort_for_memory(endpoint_.session());
    request.error = endpoint_.session().status();
  }
  release(request);
}

void Stream::end_writing() noexcept {
  try {
    if (std::exchange(writing_, false)) {
      send_part(nullptr, kEndTag, {}, false);
      endpoint_.session().service();
    }
  } catch (const std::bad_alloc&) {
    abort_for_memory(endpoint_.session());
  }
}

void Stream::send_part(Request* parent, std::uint64_t tag, std::span<const std::byte> data,
                       bool more) {
  Request& part = make_part(Kind::kSend, parent);
  part.tag = tag;
  part.payload.assign(data.data(), data.size());
  part.orphan = parent == nullptr;
  if (parent != nullptr) {
    parent->parent = parent->parent != nullptr ? parent->parent : &part;
    part.region = parent->region;
    ++parent->holds;
  }
  sending_.push_back(part);
  endpoint_.session().send(part, more);
  if (part.ended()) {
    on_sent(part);
    engine->free(part);
  }
}

void Stream::on_sent(Request& part) noexcept {
  credit(part);
  part.part_hook.unlink();
}

void Stream::credit(Request& part) noexcept {
  if (Request* const write = std::exchange(part.parent, nullptr)) {
    if (write->parent == &part) {
      const auto next = std::next(sending_.iterator_to(part));
      write->parent = next != sending_.end() && next->parent == write ? &*next : nullptr;
    }
    write->protocol = std::max(write->protocol, part.protocol);
    if (!part.error) {
      write->moved += part.size;
    } else if (!write->error) {
      write->error = part.error;
    }
    if (part.tag == kEndTag && part.status() == ADV_ERR_CANCELLED) {
      writing_ = true;
    }
    release(*write);
  }
}

void Stream::release(Request& write) noexcept {
  if (--write.holds == 0) {
    write.size = write.moved;
    engine->hub().end(write);
  }
}

void Stream::read(Request& request) noexcept {
  endpoint_.session().bind(request);
  request.agent = this;
  undoable_.note(request);
  reads_.push_back(request);
  serve_reads();
}

void Stream::serve_reads() noexcept {
  while (!reads_.empty() || (abandoned_ && !at_end_ && !read_error_)) {
    Request* const read = reads_.empty() ? nullptr : &request_of(reads_.front());
    if (receiving_ != nullptr && receiving_->parent != nullptr) {
      return;
    }
    if (read != nullptr) {
      if (!returned_.empty()) [[unlikely]] {
        feed(*read, unread_);
        if (unread_.empty()) {
          returned_ = std::vector<std::byte>();
        }
      }
      feed(*read, staged_);
      if (read->moved == read->payload.size() || at_end_ || read_error_) {
        end_read(*read);
        continue;
      }
    }
    try {
      if (receiving_ == nullptr && ask_for_more(read)) {
        continue;
      }
    } catch (const std::bad_alloc&) {
      abort_for_memory(endpoint_.session());
      read_error_ = endpoint_.session().status();
      continue;
    }
    if (read == nullptr || read->fill || read->moved == 0 ||
        (receiving_ != nullptr && receiving_->parent != nullptr)) {
      return;
    }
    end_read(*read);
  }
}

// Posts a receive for the next message, or a probe if there is none. True if that ended at once.
bool Stream::ask_for_more(Request* read) {
  protocol::Hub& hub = engine->hub();
  const protocol::Selector any{&endpoint_.session().inbox(), channel_, 0, ~std::uint64_t{0}};
  const protocol::Unmatched* const next = hub.matcher.find_message(any);
  std::span<std::byte> buffer;
  Request* direct = nullptr;
  if (next != nullptr && read != nullptr) {
    if (!next->whole && read->moved != 0 && !read->fill) {
      return false;
    }
    buffer = read->payload.run_at(read->moved);
    if (next->size <= buffer.size()) {
      direct = read;
    } else {
      staging_.resize(std::max<std::size_t>(staging_.size(), std::min(next->size, kLongestPart)));
      buffer = staging_;
    }
  }
  Request& part = make_part(next != nullptr ? Kind::kReceive : Kind::kProbe, direct);
  part.key = any;
  part.payload.assign(buffer.data(), buffer.size());
  part.region = direct != nullptr ? direct->region : nullptr;
  try {
    hub.receive(part);
  } catch (...) {
    engine->free(part);
    throw;
  }
  if (!part.ended()) {
    receiving_ = &part;
    return false;
  }
  on_received(part);
  engine->free(part);
  return true;
}

void Stream::on_received(Request& part) noexcept {
  receiving_ = nullptr;
  if (part.error) {
    // An abandoned stream discards messages by receiving them into nothing.
    if (part.status() == ADV_ERR_TOO_MANY_UNMATCHED) {
      // The stream is whole, and a later read may succeed.
      if (!reads_.empty()) {
        reads_.front().error = part.error;
        end_read(request_of(reads_.front()));
      }
    } else if (part.status() != ADV_ERR_CANCELLED &&
               (!abandoned_ || part.status() != ADV_ERR_TRUNCATED)) {
      read_error_ = part.error;
    }
  } else if (part.kind == Kind::kProbe) {
    return;
  } else if (part.tag == kEndTag) {
    at_end_ = true;
  } else if (part.parent == nullptr) {
    staged_ = std::span(staging_).first(part.size);
  } else {
    part.parent->moved += part.size;
    part.parent->protocol = std::max(part.parent->protocol, part.protocol);
  }
  if (part.parent != nullptr && part.parent->settled) {
    end_read(*part.parent);
  }
}

// Bytes that have been read are never lost: an error waits for the next read if it must.
void Stream::end_read(Request& read) noexcept {
  read.queue_hook.unlink();
  read.size = read.moved;
  if (read.moved < read.payload.size() && (read.moved == 0 || read.fill) && !at_end_ &&
      !read.error) {
    read.error = read_error_ ? read_error_ : protocol::cancelled_error();
  }
  read.serial = position_ += read.moved;
  if (read.undone && read.undoable) {
    try {
      unread(read);
    } catch (const std::bad_alloc&) {
      read.undoable = false;  // It keeps its bytes, and its result says how many.
    }
  }
  engine->hub().end(read);
}

void Stream::withdraw(Request& read) {
  if (receiving_ != nullptr && receiving_->parent == &read) {
    engine->hub().withdraw(*receiving_, 0);
    read.settled = true;
  } else {
    read.undone = true;
    cancel(read);
  }
}

void Stream::give_back(Request& read) {
  const bool later_read_has_bytes = read.serial != position_ ||
                                    (!reads_.empty() && reads_.front().moved != 0) ||
                                    (receiving_ != nullptr && receiving_->parent != nullptr);
  if (!later_read_has_bytes) {
    unread(read);
    serve_reads();
  }
}

// Puts the bytes of the latest read back in front of the stream.
void Stream::unread(Request& read) {
  if (read.moved == 0) {
    return;
  }
  std::vector<std::byte> bytes(read.moved + unread_.size());
  read.payload.read(0, std::span(bytes).first(read.moved));
  std::ranges::copy(unread_, std::span(bytes).subspan(read.moved).begin());
  returned_ = std::move(bytes);
  unread_ = returned_;
  position_ -= std::exchange(read.moved, 0);
  read.mark_undone();
}

void Stream::on_part_ended(Request& part) noexcept {
  if (part.kind == Kind::kSend) {
    on_sent(part);
  } else {
    on_received(part);
    serve_reads();
  }
  delete_if_finished();
}

void Stream::cancel(Request& request) noexcept {
  if (receiving_ != nullptr && receiving_->parent == &request) {
    request.settled = true;
    engine->hub().cancel(*receiving_);
    return;
  }
  if (request.queue_hook.is_linked()) {
    end_read(request);
    serve_reads();
    return;
  }
  cancel_write(request);
}

void Stream::on_detached(Request& request) noexcept {
  for (Request& part : parts_of(request)) {
    part.orphan = true;
  }
}

void Stream::abandon(Request& request) noexcept {
  on_detached(request);
  const auto parts = parts_of(request);
  if (!parts.empty() && request.size < protocol::kShortSendBytes &&
      std::ranges::all_of(
          parts, [](Request& part) { return part.ended() || part.free_buffer(); })) {
    leave_parts(request);
    endpoint_.session().service();
  } else {
    cancel(request);
  }
}

// A read has none.
std::ranges::subrange<Stream::Parts::iterator> Stream::parts_of(const Request& write) noexcept {
  const auto first = write.parent != nullptr ? sending_.iterator_to(*write.parent) : sending_.end();
  return {first, std::find_if(first, sending_.end(),
                              [&](const Request& part) { return part.parent != &write; })};
}

// Ends a write whose parts go on without its buffer.
void Stream::leave_parts(Request& write) noexcept {
  for (Request& part : parts_of(write)) {
    part.region = nullptr;
    credit(part);
  }
}

void Stream::cancel_write(Request& write) noexcept {
  using Stage = Request::Stage;
  const auto parts = parts_of(write);
  if (write.moved == 0 &&
      std::ranges::all_of(parts, [](Request& part) { return part.stage == Stage::kWaiting; })) {
    for (Request& part : parts) {
      engine->hub().cancel(part);
    }
  } else if (std::ranges::all_of(parts,
                                 [](Request& part) { return part.stage >= Stage::kCopied; })) {
    leave_parts(write);
  } else {
    // Without its later parts it would leave a gap.
    endpoint_.session().abort();
  }
}

void Stream::give_up() noexcept {
  end_writing();
  // From the back, so that none is served on the way.
  while (!reads_.empty() && (receiving_ == nullptr || receiving_->parent != &reads_.back())) {
    end_read(request_of(reads_.back()));
  }
  // One that is in mid-message ends with that message, and spares the endpoint.
  if (!reads_.empty()) {
    reads_.front().settled = true;
  }
  abandoned_ = true;
  serve_reads();
  delete_if_finished();
}

void Stream::delete_if_finished() noexcept {
  if (abandoned_ && sending_.empty() && receiving_ == nullptr) {
    endpoint_.erase_stream(static_cast<std::uint32_t>(channel_));
  }
}

}  // namespace adverb::engine
