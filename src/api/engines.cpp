// Engines, and the ways to learn that a request has ended.

#include "api/posting.hpp"

using namespace adverb;
using namespace adverb::api;
using engine::Engine;
using engine::Request;

namespace {

adv_status timed_out(const char* message) {
  return report(protocol::make_error(ADV_ERR_TIMED_OUT, "", message));
}

bool has_ended_plainly(const adv_request* request) {
  return request != nullptr && request->engine->unguarded() &&
         static_cast<const Request*>(request)->ended_plainly;
}

void fill_plain(adv_result* result, const Request& request) {
  if (result != nullptr) {
    engine::Endpoint& endpoint = engine::Endpoint::of(*request.session);
    fill_eager(result, endpoint.abandoned() ? nullptr : &endpoint, request.tag, request.size);
  }
}

bool collect_plainly(adv_request* request, adv_result* result) {
  if (!has_ended_plainly(request) || !may_fill(result)) {
    return false;
  }
  fill_plain(result, static_cast<Request&>(*request));
  return true;
}

// The general ways stand apart, so that the short cuts save no registers.

[[gnu::noinline]] int32_t progress_fully(adv_engine* engine) {
  return call_on<Engine>(engine, "engine",
                         [](Engine& self) { return self.progress_for_program() ? 1 : 0; });
}

[[gnu::noinline]] int32_t finish_round(Engine& engine, bool worked) {
  const Engine::Access access(engine);
  return engine.finish_round(worked) ? 1 : 0;
}

[[gnu::noinline]] adv_status test_fully(adv_request* request, adv_result* result, bool polled) {
  return call_on<Request>(request, "request", [&](Request& self) -> adv_status {
    if (result != nullptr) {
      sized(result, "result");
    }
    if (self.engine->in_callback()) {
      return self.ended() ? collect(self, result) : ADV_PENDING;
    }
    const Engine::Watch watch(self);
    if (polled) {
      self.engine->finish_round(true);
    } else if (!self.reported()) {
      self.engine->progress();
    }
    return self.reported() ? collect(self, result) : ADV_PENDING;
  });
}

[[gnu::noinline]] adv_status wait_fully(adv_request* request, int64_t timeout_ns,
                                        adv_result* result) {
  return call_on<Request>(request, "request", [&](Request& self) -> adv_status {
    if (result != nullptr) {
      sized(result, "result");
    }
    const Engine::Watch watch(self);
    if (!self.engine->wait_for(self, std::chrono::nanoseconds(timeout_ns))) {
      return timed_out(
          "the request is still pending after the time-out. Wait again, or cancel it.");
    }
    return collect_plainly(request, result) ? ADV_OK : collect(self, result);
  });
}

}  // namespace

adv_status adv_engine_create(adv_context* context, uint32_t flags, adv_engine** engine) {
  return call([&] {
    required(engine, "engine") = nullptr;
    if ((flags & ~ADV_THREADED) != 0) {
      reject("flags", "has a flag that an engine does not take");
    }
    *engine = &Engine::create(context_of(context), flags == ADV_THREADED);
  });
}

void adv_engine_destroy(adv_engine* engine) { destroy(engine); }

void adv_release(void* handle) {
  if (handle != nullptr) {
    Engine::release(*static_cast<engine::Handle*>(handle));
  }
}

uint64_t adv_engine_id(const adv_engine* engine) {
  return engine != nullptr ? engine->engine->id() : 0;
}

int32_t adv_engine_progress(adv_engine* engine) {
  auto* const self = static_cast<Engine*>(engine);
  if (engine == nullptr || !self->unguarded() || !self->is_calm()) [[unlikely]] {
    return progress_fully(engine);
  }
  const bool worked = self->poll_alone();
  return self->hub().chores ? finish_round(*self, worked) : static_cast<int32_t>(worked);
}

adv_status adv_engine_wait(adv_engine* engine, int64_t timeout_ns) {
  return call_on<Engine>(engine, "engine", [&](Engine& self) -> adv_status {
    return self.wait_for_news(std::chrono::nanoseconds(timeout_ns))
               ? ADV_OK
               : timed_out("nothing happened within the time-out.");
  });
}

void adv_engine_wake(adv_engine* engine) {
  if (engine != nullptr) {
    engine->engine->wake();
  }
}

int32_t adv_engine_descriptor(adv_engine* engine) {
  return call_on<Engine>(engine, "engine", [](Engine& self) { return self.descriptor(); });
}

adv_status adv_engine_arm(adv_engine* engine) {
  return call_on<Engine>(engine, "engine", [](Engine& self) -> adv_status {
    return self.arm_for_program() ? ADV_OK : ADV_PENDING;
  });
}

int32_t adv_engine_poll(adv_engine* engine, adv_result* results, size_t capacity) {
  return call_on<Engine>(engine, "engine", [&](Engine& self) {
    const std::uint32_t stride = capacity != 0 ? sized(results, "results").struct_size : 0;
    self.progress_for_program();
    bool first_error = true;
    std::int32_t count = 0;
    for (; static_cast<std::size_t>(count) < std::min<std::size_t>(capacity, INT32_MAX); ++count) {
      Request* const request = self.take_completion();
      if (request == nullptr) {
        break;
      }
      adv_result result = self.result_of(*request, !request->held);
      result.struct_size = stride;
      if (request->error) {
        result.error = keep_polled(request->error, std::exchange(first_error, false));
      }
      std::byte* const to = reinterpret_cast<std::byte*>(results) + (std::size_t{stride} * count);
      std::memcpy(to, &result, sizeof result);
      std::memset(to + sizeof result, 0, stride - sizeof result);
      if (!request->held) {
        self.free(*request);
      }
    }
    return count;
  });
}

adv_status adv_engine_next_event(adv_engine* engine, adv_event* event) {
  return call_on<Engine>(engine, "engine", [&](Engine& self) -> adv_status {
    adv_event& to = sized(event, "event");
    engine::Endpoint* const endpoint = self.next_with_event();
    if (endpoint == nullptr) {
      return ADV_PENDING;
    }
    fill(to, {.kind = endpoint->take_event(), .endpoint = endpoint});
    return ADV_OK;
  });
}

adv_status adv_request_test(adv_request* request, adv_result* result) {
  auto* const self = static_cast<Request*>(request);
  if (request == nullptr || !request->engine->unguarded() || !may_fill(result)) [[unlikely]] {
    return test_fully(request, result, false);
  }
  if (self->plain && self->engine->is_calm()) {
    std::ignore = self->engine->poll_alone();
    if (self->engine->hub().chores) [[unlikely]] {
      return test_fully(request, result, true);
    }
    if (!self->ended_plainly) {
      return ADV_PENDING;
    }
  } else if (!self->ended_plainly) {
    return test_fully(request, result, false);
  }
  fill_plain(result, *self);
  return ADV_OK;
}

adv_status adv_request_wait(adv_request* request, int64_t timeout_ns, adv_result* result) {
  return collect_plainly(request, result) ? ADV_OK : wait_fully(request, timeout_ns, result);
}

adv_status adv_request_cancel(adv_request* request) {
  return call_on<Request>(request, "request", [](Request& self) { self.engine->cancel(self); });
}

adv_status adv_request_undo(adv_request* request) {
  return call_on<Request>(request, "request", [](Request& self) { self.engine->undo(self); });
}

void adv_request_destroy(adv_request* request) {
  auto* const self = static_cast<Request*>(request);
  if (has_ended_plainly(request) && self->watchers == 0 &&
      !engine::Endpoint::of(*self->session).abandoned()) [[likely]] {
    self->engine->take_back_plain(*self);
  } else {
    destroy(request);
  }
}

void adv_request_detach(adv_request* request) { destroy(request, true); }
