// Runs a target under libFuzzer. The seeds go into the corpus folder that the command line names,
// or into a temporary one if it names no input at all.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "os/text.hpp"
#include "tests/fuzz/target.hpp"

namespace adverb::fuzz {
namespace {

struct TemporaryFolder {
  TemporaryFolder() { require(mkdtemp(path.data()) != nullptr, "cannot make " + path); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "adverb-fuzz-XXXXXX";
};

void plant_seeds(const std::filesystem::path& folder) {
  int number = 0;
  for (const std::string& seed : seeds()) {
    const std::string name = "seed-" + std::to_string(number++);
    std::ofstream(folder / name, std::ios::binary) << seed;
    require(run(seed), name + " is no longer accepted");
    // Seeds fill their buffers exactly, so these find a check that is off by one without luck.
    for (std::size_t at = 0; at < seed.size(); ++at) {
      std::string neighbour = seed;
      ++neighbour[at];
      std::ofstream(folder / (name + '-' + std::to_string(at)), std::ios::binary) << neighbour;
    }
  }
}

}  // namespace

void require(bool property, std::string_view detail, std::source_location where) {
  if (!property) {
    std::cerr << where.file_name() << ':' << where.line() << ": the property does not hold. "
              << os::printable(detail) << '\n';
    std::abort();
  }
}

void require_readable(const os::Error& error, std::source_location where) {
  std::string text = error.message();
  std::ranges::replace(text, '\n', ' ');
  require(!text.empty() && os::printable(text) == text, text, where);
}

}  // namespace adverb::fuzz

// Names the lines of a stack trace without LLVM's own tools, which are a large package.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "external_symbolizer_path=/usr/bin/addr2line";
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::vector<char*> arguments(*argv, *argv + *argc);
  const auto input = std::find_if(arguments.begin() + 1, arguments.end(),
                                  [](const char* argument) { return argument[0] != '-'; });
  if (input == arguments.end()) {
    static adverb::fuzz::TemporaryFolder corpus;
    adverb::fuzz::plant_seeds(corpus.path);
    arguments.insert(arguments.end(), {corpus.path.data(), nullptr});
    *argv = arguments.data();
    ++*argc;
  } else if (std::filesystem::is_directory(*input)) {
    adverb::fuzz::plant_seeds(*input);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  adverb::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
