#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <ctime>

#include "adverb/adverb.h"
#include "os/text.hpp"
#include "perf/interrupt.hpp"
#include "tools/cli/json.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/commands.hpp"
#include "tools/host/root.hpp"
#include "tools/host/words.hpp"
#include "tools/snapshot/archive.hpp"
#include "tools/snapshot/manifest.hpp"
#include "tools/snapshot/mask.hpp"
#include "tools/snapshot/save.hpp"

namespace adverb::tools {
namespace {

enum class Form { kFolder, kTar, kGzippedTar };

Form form_of(const Arguments& arguments) {
  const std::string path = lower(arguments.text("PATH").value_or(""));
  const auto ends_in = [&](std::initializer_list<const char*> endings) {
    return std::ranges::any_of(endings, [&](const char* end) { return path.ends_with(end); });
  };
  if (ends_in({".tar.gz", ".tgz"})) {
    return Form::kGzippedTar;
  }
  if (path == "-" || ends_in({".zip", ".7z", ".gz", ".bz2", ".xz", ".zst"})) {
    arguments.refuse("PATH", "a folder's name, or one that ends in .tar.gz, .tgz or .tar");
  }
  return ends_in({".tar"}) ? Form::kTar : Form::kFolder;
}

// "adverb-node7-20250131-235959". The host's name is the snapshot's, so it is masked if that is.
std::string default_name(const Entries& entries, std::time_t now) {
  constexpr std::size_t kLongestHost = 40;
  std::string host;
  if (const auto file = entries.find("/proc/sys/kernel/hostname"); file != entries.end()) {
    host = trim(file->second.content).substr(0, kLongestHost);
  }
  host = host.substr(0, host.find('.'));
  std::erase_if(host, [](char c) { return std::isalnum(c & 0xff) == 0 && c != '-'; });
  std::tm parts{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
  return fmt::format("adverb-{}-{}", host.empty() ? "snapshot" : host, time.data());
}

Manifest manifest_of(const Entries& entries, bool masked) {
  Manifest manifest{.version = adv_version(), .masked = masked};
  for (const auto& [path, entry] : entries) {
    if (entry.error != 0) {
      manifest.unreadable[path] = entry.error;
    }
  }
  return manifest;
}

std::string summary(const std::string& path, Form form, bool masked, std::size_t files) {
  const std::size_t width = Terminal::standard_output().width;
  std::string text =
      wrap("", fmt::format("Saved {} files in {}.", files, os::printable(path)), width);
  text += masked ? "Host names and addresses are masked.\n"
                 : "It holds this host's name and addresses. --mask replaces them.\n";
  return text + "To read it:\n" +
         (form == Form::kFolder
              ? fmt::format("  adverb doctor --root {}\n", path_word(path))
              : fmt::format("  {}\n  adverb doctor --root {}\n", unpack_command(path),
                            path_word(unpacked_name(path))));
}

}  // namespace

int run_snapshot(Words words) {
  Arguments arguments(
      "snapshot [OPTIONS] [PATH]",
      "Saves the files that doctor, devices, topo and watch read, so that --root shows this host "
      "elsewhere. It saves no secret, and replaces nothing. Run it as the job runs: same user, "
      "launcher and container.",
      "  adverb snapshot node7                            a folder\n"
      "  adverb snapshot --mask report.tar.gz             for a bug report\n"
      "  adverb snapshot --root node7 --mask report.tgz   a masked copy\n");
  arguments.positional("PATH",
                       "A new or empty folder, or an archive that ends in .tar.gz, .tgz or .tar. "
                       "By default the folder adverb-HOST-DATE-TIME.");
  arguments.flag("--mask", "Replaces host names, IP and MAC addresses, GIDs and GUIDs.");
  arguments.flag("--json", "Prints one JSON document.");
  add_root_option(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Form form = form_of(arguments);
  Entries entries = capture(open_root(arguments));
  bool masked = arguments.given("--mask");
  if (masked) {
    entries = mask(entries);
  } else if (const auto root = arguments.text("--root")) {
    masked = read_manifest(*root).value_or(Manifest()).masked;
  }
  const Manifest manifest = manifest_of(entries, masked);
  const std::size_t files = std::ranges::count_if(
      entries, [](const auto& entry) { return entry.second.kind == Entry::Kind::kFile; });
  entries[kManifestPath] = {.content = manifest_text(manifest)};

  const std::time_t now = std::time(nullptr);
  const std::string name = default_name(entries, now);
  const std::string path = arguments.text("PATH").value_or(name);
  // Dying of either would leave the draft behind.
  perf::catch_interrupts();
  std::signal(SIGXFSZ, SIG_IGN);
  if (form == Form::kFolder) {
    save_folder(path, entries);
  } else {
    // The archive's own name may be the host's.
    const std::string archive = tar(entries, masked ? name : unpacked_name(path), now);
    save_file(path, form == Form::kTar ? archive : gzip(archive));
  }
  if (arguments.given("--json")) {
    print_json({{"path", path},
                {"archive", form != Form::kFolder},
                {"format", kSnapshotFormat},
                {"masked", masked},
                {"files", files},
                {"unreadable", manifest.unreadable.size()}});
  } else {
    perf::print_now(summary(path, form, masked, files));
  }
  return 0;
}

}  // namespace adverb::tools
