#pragma once

#include <vector>

#include "perf/options.hpp"
#include "perf/row.hpp"

namespace adverb::perf {

/// A figure as perftest reports it.
struct Column {
  const char* heading;
  const char* key;  ///< In the file of --out_json.
  double value;
  int width;
  int decimals = 2;
};

/// What follows the size and the iterations in a row of the table.
[[nodiscard]] std::vector<Column> columns_of(const Options& options, const Row& row);

/// The one that --output asks for.
[[nodiscard]] Column chosen_column(const Options& options, const Row& row);

}  // namespace adverb::perf
