#include "launch/job_ids.hpp"

#include <fmt/core.h>

#include "launch/words.hpp"
#include "os/text.hpp"

namespace adverb::launch {

JobIds read_ids(const Variables& variables, std::initializer_list<const char*> names) {
  JobIds ids;
  for (const char* name : names) {
    if (variables.has(name)) {
      ids.emplace(name, variables.text(name));
    }
  }
  return ids;
}

JobIds torchrun_ids(const Variables& variables) {
  const std::string_view run = variables.text("TORCHELASTIC_RUN_ID");
  // A run that the user has named may span several of a scheduler's jobs. "none" is the default.
  const bool named = !run.empty() && run != "none";
  JobIds ids = named ? JobIds()
                     : read_ids(variables,
                                {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX", "JOB_ID",
                                 "SGE_TASK_ID", "FLUX_JOB_ID", "OAR_JOB_ID", "COBALT_JOBID"});
  ids.emplace("TORCHELASTIC_RUN_ID", run);
  return ids;
}

std::string difference(const JobIds& here, const JobIds& there) {
  for (const auto& [name, value] : here) {
    if (const auto other = there.find(name); other != there.end() && other->second != value) {
      return fmt::format(R"({} is "{}" here and "{}" there)", os::printable(name),
                         os::printable(value), os::printable(other->second));
    }
  }
  return {};
}

std::string write_ids(const JobIds& ids) {
  std::string word;
  for (const auto& [name, value] : ids) {
    word += fmt::format("{}={},", name, to_hex(value));
  }
  return word;
}

std::optional<JobIds> parse_ids(std::string_view word) {
  JobIds ids;
  while (!word.empty()) {
    std::string_view entry = take_word(word, ',');
    const bool has_value = entry.find('=') != std::string_view::npos;
    const std::string_view name = take_word(entry, '=');
    const auto value = from_hex(entry);
    if (!has_value || !value) {
      return std::nullopt;
    }
    ids.emplace(name, *value);
  }
  return ids;
}

}  // namespace adverb::launch
