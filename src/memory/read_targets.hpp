#pragma once

namespace adverb::memory {

/// A second base for a Domain whose kLocalWrite may grant more than it says.
class ReadTargets {
 public:
  /// Whether peers can write to the destination of a read for as long as it is registered.
  [[nodiscard]] virtual bool opens_read_targets() const noexcept = 0;

 protected:
  ~ReadTargets() = default;
};

}  // namespace adverb::memory
