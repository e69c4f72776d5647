#pragma once

#include <cstdint>

namespace adverb::engine {

class Engine;

/// What every C handle that belongs to an engine starts with, so that adv_release can take any.
struct Handle {
  enum class Type : std::uint8_t { kEngine, kListener, kEndpoint, kStream, kRequest, kGroup };

  Handle(Type kind_of_handle, Engine& owner) noexcept : type(kind_of_handle), engine(&owner) {}

  Type type;
  bool held = false;       ///< The program owns it, which keeps the engine's memory in existence.
  bool uncounted = false;  ///< It is among the engine's UncountedHandles while that is open.
  Engine* engine;
  Handle* next_released = nullptr;
};

}  // namespace adverb::engine

// NOLINTBEGIN(readability-identifier-naming): the C API names them.
struct adv_engine : adverb::engine::Handle {};
struct adv_listener : adverb::engine::Handle {};
struct adv_endpoint : adverb::engine::Handle {};
struct adv_stream : adverb::engine::Handle {};
struct adv_group : adverb::engine::Handle {};
struct adv_request : adverb::engine::Handle {};
// NOLINTEND(readability-identifier-naming)
