#pragma once

#include <string>

namespace adverb::os {

/// A shared library loaded at run time. It is never unloaded, since drivers keep threads and
/// exit handlers.
class Library {
 public:
  /// Throws an Error with the loader's reason if `soname` cannot be loaded.
  explicit Library(std::string soname);

  /// Sets `function`, to null if the library lacks `name`.
  template <class Function>
  void find(const char* name, Function*& function) const noexcept {
    function = reinterpret_cast<Function*>(address(name));
  }

  /// As find, but throws an Error if the library lacks `name`.
  template <class Function>
  void require(const char* name, Function*& function) const {
    find(name, function);
    if (function == nullptr) {
      throw_missing(name);
    }
  }

 private:
  [[nodiscard]] void* address(const char* name) const noexcept;
  [[noreturn]] void throw_missing(const char* name) const;

  std::string soname_;
  void* handle_;
};

}  // namespace adverb::os
