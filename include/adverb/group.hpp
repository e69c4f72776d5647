#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "adverb/engine.hpp"

namespace adverb {

enum class Type : std::uint32_t {
  uint8 = ADV_UINT8,
  int8 = ADV_INT8,
  uint16 = ADV_UINT16,
  int16 = ADV_INT16,
  uint32 = ADV_UINT32,
  int32 = ADV_INT32,
  uint64 = ADV_UINT64,
  int64 = ADV_INT64,
  float16 = ADV_FLOAT16,
  bfloat16 = ADV_BFLOAT16,
  float32 = ADV_FLOAT32,
  float64 = ADV_FLOAT64,
};

enum class Reduction : std::uint32_t {
  sum = ADV_SUM,
  product = ADV_PRODUCT,
  min = ADV_MIN,
  max = ADV_MAX,
  average = ADV_AVERAGE,
  bit_and = ADV_BIT_AND,
  bit_or = ADV_BIT_OR,
  bit_xor = ADV_BIT_XOR,
};

/// For Group::recv. Result::value then tells the sender.
inline constexpr int kAnyRank = ADV_ANY_RANK;

namespace detail {

template <class T>
concept Number = (std::is_integral_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float> ||
                 std::is_same_v<T, double>;

template <class Void>
struct Elements {
  Elements() = default;
  Elements(Void* first, std::size_t length, Type of) noexcept
      : data(first), count(length), type(of) {}

  template <Bytes R, Number T = std::remove_cv_t<Element<R>>>
    requires std::convertible_to<Element<R>*, Void*>
  Elements(R&& range) noexcept  // NOLINT(google-explicit-constructor)
      : data(std::ranges::data(range)), count(std::ranges::size(range)) {
    if constexpr (std::is_floating_point_v<T>) {
      type = sizeof(T) == sizeof(float) ? Type::float32 : Type::float64;
    } else {
      type = static_cast<Type>((2 * std::countr_zero(sizeof(T))) + (std::is_signed_v<T> ? 1 : 0));
    }
  }

  Void* data = nullptr;
  std::size_t count = 0;
  Type type = Type::uint8;
};

}  // namespace detail

/// A contiguous range of numbers, or a pointer, a count and a Type. A rank that has no use for a
/// root's buffer may pass `{}`; its own empty block still needs its type.
using ConstElements = detail::Elements<const void>;
using MutableElements = detail::Elements<void>;
/// The elements in the block of each rank. If it is empty, all blocks are alike.
using Counts = std::span<const std::uint64_t>;

/// See adv_group_options.
struct GroupOptions {
  std::string name = {};
  Timeout timeout = Timeout::zero();  ///< Zero is the default, and kForever none.
};

/// Ranks that call collectives together. adv_group_run has their contract. They throw an Error if
/// the buffers' types or lengths do not fit each other; any other is in the Request.
class Group : public detail::Handle<adv_group, adv_group_destroy> {
 public:
  Group() = default;

  /// The processes that srun, mpirun or torchrun has started. Blocks until all have called it.
  explicit Group(const Engine& engine, const GroupOptions& options = {}) {
    make(options, adv_group_join, engine.handle());
  }

  /// The engines that have these addresses, this one among them.
  Group(const Engine& engine, std::span<const std::string> addresses,
        const GroupOptions& options = {}) {
    std::vector<const char*> texts;
    texts.reserve(addresses.size());
    for (const std::string& each : addresses) {
      texts.push_back(each.c_str());
    }
    make(options, adv_group_create, engine.handle(), texts.data(),
         static_cast<std::uint32_t>(texts.size()));
  }

  /// Meets in a store that has `set(key, text)`, and a `get(key)` that waits for the key. Each
  /// group needs a store or a name of its own.
  template <class Store>
  Group(const Engine& engine, Store& store, int rank, int size, const GroupOptions& options = {})
      : Group(engine, meet(store, "adverb/" + options.name + "/", address(engine), rank, size),
              options) {}

  /// What other processes pass for this engine.
  [[nodiscard]] static std::string address(const Engine& engine) {
    const char* text = nullptr;
    detail::check(adv_group_address(engine.handle(), &text));
    return text;
  }

  /// Only these ranks call it, and it does not wait for them.
  [[nodiscard]] Group subset(std::span<const int> ranks, const GroupOptions& options = {}) const {
    Group group;
    group.make(options, adv_group_subset, handle(),
               reinterpret_cast<const std::uint32_t*>(ranks.data()),
               static_cast<std::uint32_t>(ranks.size()));
    return group;
  }

  [[nodiscard]] int rank() const noexcept { return static_cast<int>(info_.rank); }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(info_.size); }
  [[nodiscard]] const adv_group_info& info() const noexcept { return info_; }
  /// For the path and the counters. Empty until the two ranks have needed each other.
  [[nodiscard]] EndpointRef endpoint(int rank) const noexcept {
    return EndpointRef(adv_group_endpoint(handle(), rank));
  }

  Request send(int to, Tag tag, ConstBuffer data, const Options& options = {}) const noexcept {
    const detail::COptions chosen(options, data.flags);
    return {chosen, adv_group_send, handle(), to, tag, data.data, data.size};
  }
  Request recv(int from, Tag tag, MutableBuffer data, const Options& options = {}) const noexcept {
    const detail::COptions chosen(options, data.flags);
    return {chosen, adv_group_recv, handle(), from, tag, data.data, data.size};
  }

  Request barrier(const Options& options = {}) const {
    return run(ADV_INIT(adv_collective), options);
  }
  Request broadcast(MutableElements data, int root, const Options& options = {}) const {
    return run(call(ADV_BROADCAST, {}, data, data.count, {}, {}, root), options);
  }
  Request reduce(ConstElements input, MutableElements output, Reduction how, int root,
                 const Options& options = {}) const {
    fits(rank() != root || output.count == input.count);
    return run(call(ADV_REDUCE, input, output, input.count, {}, how, root), options);
  }
  Request allreduce(ConstElements input, MutableElements output, Reduction how,
                    const Options& options = {}) const {
    fits(output.count == input.count);
    return run(call(ADV_ALLREDUCE, input, output, input.count, {}, how), options);
  }
  Request allreduce(MutableElements data, Reduction how, const Options& options = {}) const {
    return allreduce({data.data, data.count, data.type}, data, how, options);
  }
  Request gather(ConstElements input, MutableElements output, int root, Counts counts = {},
                 const Options& options = {}) const {
    fits(input.count, output.count, counts, rank() == root);
    return run(call(ADV_GATHER, input, output, input.count, counts, {}, root), options);
  }
  Request allgather(ConstElements input, MutableElements output, Counts counts = {},
                    const Options& options = {}) const {
    fits(input.count, output.count, counts);
    return run(call(ADV_ALLGATHER, input, output, input.count, counts), options);
  }
  Request scatter(ConstElements input, MutableElements output, int root, Counts counts = {},
                  const Options& options = {}) const {
    fits(output.count, input.count, counts, rank() == root);
    return run(call(ADV_SCATTER, input, output, output.count, counts, {}, root), options);
  }
  Request reduce_scatter(ConstElements input, MutableElements output, Reduction how,
                         Counts counts = {}, const Options& options = {}) const {
    fits(output.count, input.count, counts);
    return run(call(ADV_REDUCE_SCATTER, input, output, output.count, counts, how), options);
  }
  Request all_to_all(ConstElements input, MutableElements output, Counts input_counts = {},
                     Counts output_counts = {}, const Options& options = {}) const {
    const std::size_t each =
        (input_counts.empty() ? input.count : output.count) / std::max(info_.size, 1U);
    fits(input.count == total(each, input_counts) && output.count == total(each, output_counts));
    adv_collective collective = call(ADV_ALL_TO_ALL, input, output, each, input_counts);
    collective.output_counts = output_counts.empty() ? nullptr : output_counts.data();
    return run(collective, options);
  }

  Request run(const adv_collective& collective, const Options& options = {}) const noexcept {
    return {detail::COptions(options), adv_group_run, handle(), &collective};
  }

 private:
  template <class Function, class... Arguments>
  void make(const GroupOptions& options, Function function, Arguments... arguments) {
    adv_group_options chosen = ADV_INIT(adv_group_options);
    chosen.name = options.name.empty() ? nullptr : options.name.c_str();
    chosen.timeout_ns = detail::nanoseconds(options.timeout);
    create(function, arguments..., &chosen);
    detail::check(adv_group_describe(handle(), &info_));
  }

  // Rank 0 collects the addresses, so that the store's load grows with the size and not its square.
  template <class Store>
  static std::vector<std::string> meet(Store& store, const std::string& prefix,
                                       const std::string& own, int rank, int size) {
    if (rank < 0 || rank >= size) {
      throw Error(Errc::invalid_argument, "a group's rank must be from 0 to below its size.");
    }
    std::string all = own;
    if (rank == 0) {
      for (int other = 1; other < size; ++other) {
        all += " " + std::string(store.get(prefix + std::to_string(other)));
      }
      store.set(prefix + "all", all);
    } else {
      store.set(prefix + std::to_string(rank), own);
      all = store.get(prefix + "all");
    }
    std::vector<std::string> addresses;
    for (std::size_t at = 0; at < all.size(); at += addresses.back().size() + 1) {
      addresses.push_back(all.substr(at, all.find(' ', at) - at));
    }
    return addresses;
  }

  static void fits(bool they_do) {
    if (!they_do) {
      throw Error(Errc::invalid_argument,
                  "the buffers of a collective do not fit each other. They need one type, and a "
                  "buffer with blocks needs one for each rank, as long as its count.");
    }
  }
  void fits(std::size_t block, std::size_t blocks, Counts counts, bool has_blocks = true) const {
    const std::uint64_t all = total(block, counts);
    fits((!has_blocks || blocks == all) && (counts.empty() || counts[info_.rank] == block));
  }
  [[nodiscard]] std::uint64_t total(std::size_t each, Counts counts) const {
    fits(counts.empty() || counts.size() == info_.size);
    std::uint64_t sum = counts.empty() ? each * info_.size : 0;
    for (const std::uint64_t count : counts) {
      sum += count;
    }
    return sum;
  }

  static adv_collective call(std::uint32_t operation, ConstElements input, MutableElements output,
                             std::size_t count, Counts counts, Reduction how = {}, int root = 0) {
    fits(input.count == 0 || output.count == 0 || input.type == output.type);
    const bool by_output = operation == ADV_BROADCAST || operation == ADV_SCATTER;
    adv_collective collective = ADV_INIT(adv_collective);
    collective.operation = operation;
    collective.type = static_cast<std::uint32_t>(
        input.count == 0 && (by_output || output.count != 0) ? output.type : input.type);
    collective.reduction = static_cast<std::uint32_t>(how);
    collective.root = static_cast<std::uint32_t>(root);
    collective.input = input.data;
    collective.output = output.data;
    collective.count = count;
    collective.counts = counts.empty() ? nullptr : counts.data();
    return collective;
  }

  adv_group_info info_ = ADV_INIT(adv_group_info);
};

}  // namespace adverb
