#pragma once

#include <functional>
#include <stdexcept>

#include "adverb/group.hpp"
#include "perf/coll/printer.hpp"

namespace adverb::perf::coll {

/// --check has found a wrong element. Every rank throws it.
class WrongResult : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Join = std::function<Group(const Engine&)>;

/// Runs one rank to its end, and throws if it fails or is interrupted. It empties `printer` unless
/// it turns out to be rank 0.
void run_rank(const Plan& plan, const Config& config, const Join& join,
              std::optional<Printer>& printer);

/// Runs rank 0 here and the others in children, which do not outlive the call or the process. The
/// process must have one thread.
void run_local_ranks(const Plan& plan, Config& config, std::optional<Printer>& printer);

}  // namespace adverb::perf::coll
