#pragma once

#include <optional>

#include "gpudirect/cuda.hpp"
#include "gpudirect/pointer.hpp"
#include "gpudirect/shelf.hpp"

namespace adverb::gpudirect {

/// Registers a GPU's memory with cards, for GPUDirect RDMA. Any thread may call it.
class Registrar {
 public:
  Registrar(Options::Direct direct, Gpus& gpus, Janitor& janitor);

  /// As those of Accelerator.
  [[nodiscard]] std::unique_ptr<memory::Registration> add(memory::Domain& domain, const void* data,
                                                          std::size_t size, unsigned access);
  [[nodiscard]] memory::Pin pin(memory::Domain& domain, const void* data, std::size_t size,
                                unsigned access, std::uint64_t& registrations);
  /// For the janitor.
  bool sweep() { return kept_.sweep(); }

 private:
  struct Request {
    std::uint32_t domain;
    unsigned access;
    CUdeviceptr address;
    std::size_t size;
    std::vector<Allocation> mappings;
  };
  struct Outcome {
    Request request;
    std::unique_ptr<memory::Registration> registration;
    std::optional<os::Error> refusal;
    os::Deadline retry = os::kNever;

    [[nodiscard]] bool serves(const Request& other) const noexcept;
    [[nodiscard]] bool outdated_by(const Request& other) const noexcept;
  };

  [[nodiscard]] Request examine(const memory::Domain& domain, const void* data, std::size_t size,
                                unsigned access);
  /// What comes before `fulfil`, and must not run under the shelf's lock.
  void prepare(const memory::Domain& domain, const Request& request);
  [[nodiscard]] std::unique_ptr<memory::Registration> fulfil(memory::Domain& domain,
                                                             const Request& request);
  [[nodiscard]] std::unique_ptr<memory::Registration> try_each(memory::Domain& domain,
                                                               const Gpu& gpu,
                                                               const Request& request) const;

  const Options::Direct direct_;
  Gpus& gpus_;
  Shelf<Outcome> kept_;
};

}  // namespace adverb::gpudirect
