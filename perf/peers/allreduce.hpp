// The one loop that times a float32 sum, for every library.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace adverb::bench {

/// Floats from malloc, as most programs have them.
class Floats {
 public:
  explicit Floats(std::size_t count)
      : data_(static_cast<float*>(std::malloc(count * sizeof(float))), &std::free), count_(count) {
    if (!data_) {
      throw std::bad_alloc();
    }
  }
  [[nodiscard]] std::span<float> all() const { return {data_.get(), count_}; }

 private:
  std::unique_ptr<float, decltype(&std::free)> data_;
  std::size_t count_;
};

/// Returns the mean microseconds of a call. `Ranks` has `rank`, `size` and
/// `sum(input, output, count)`, which works in place if those are the same.
template <class Ranks>
double time_allreduce(Ranks& ranks, std::size_t count, unsigned long calls, bool in_place) {
  const Floats first(count);
  const Floats second(in_place ? 1 : count);
  const std::span input = first.all();
  const std::span output = in_place ? input : second.all();
  // Small whole numbers, whose sums are exact in any order.
  const auto base = [](std::size_t index) { return static_cast<float>((index % 1021) + 1); };
  const auto size = static_cast<float>(ranks.size);

  const auto checked_run = [&](unsigned long times) {
    std::ranges::fill(output, 0.0F);
    for (std::size_t index = 0; index < count; ++index) {
      input[index] = base(index) + static_cast<float>(ranks.rank);
    }
    float nothing = 0;
    ranks.sum(&nothing, &nothing, 1);  // The ranks start together.
    const auto start = std::chrono::steady_clock::now();
    for (unsigned long call = 0; call < times; ++call) {
      ranks.sum(input.data(), output.data(), count);
    }
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    // In place, each further call multiplies by the size, in the end up to infinity.
    const float growth = in_place ? std::pow(size, static_cast<float>(times - 1)) : 1;
    for (std::size_t index = 0; index < count; ++index) {
      if (output[index] != size * (base(index) + (size - 1) / 2) * growth) {
        throw std::runtime_error("element " + std::to_string(index) + " is wrong.");
      }
    }
    return taken.count() / static_cast<double>(times);
  };
  checked_run(2);
  checked_run((calls / 4) + 1);
  const double microseconds = checked_run(calls);
  checked_run(2);
  return microseconds;
}

/// All of `PROGRAM BYTES CALLS apart|in-place`, on two ranks. Rank 0 prints the time.
template <class Ranks>
int allreduce_main(int argc, char** argv) try {
  const std::string_view place = argc == 4 ? argv[3] : "";
  if ((place != "apart" && place != "in-place") || std::stoul(argv[1]) < sizeof(float) ||
      std::stoul(argv[2]) == 0) {
    std::fprintf(stderr, "usage: mpirun -n 2 %s BYTES CALLS apart|in-place\n", argv[0]);
    return 2;
  }
  Ranks ranks;
  if (ranks.size != 2) {
    throw std::runtime_error("it needs two ranks. Start it with `mpirun -n 2`.");
  }
  const double microseconds = time_allreduce(ranks, std::stoul(argv[1]) / sizeof(float),
                                             std::stoul(argv[2]), place == "in-place");
  if (ranks.rank == 0) {
    std::printf("%.6g\n", microseconds);
  }
  ranks.finish();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}

}  // namespace adverb::bench
