#include "tools/mesh/command.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <future>

#include "perf/interrupt.hpp"
#include "perf/tool_settings.hpp"
#include "tools/cli/status_line.hpp"
#include "tools/host/probe.hpp"
#include "tools/mesh/printing.hpp"
#include "tools/mesh/roles.hpp"
#include "tools/pair/examine.hpp"

namespace adverb::tools::mesh {
namespace {

constexpr double kUsualTime = 120;
// The library gives a silent path two thirds of it, and a dead port costs every round that much.
constexpr double kUsualTimeout = 8;

Limits limits_in(const Arguments& arguments) {
  const auto read = [&](const char* name, double usual) {
    return std::chrono::round<std::chrono::milliseconds>(
        std::chrono::duration<double>(arguments.seconds(name, 0.1, 86400).value_or(usual)));
  };
  return {read("--time", kUsualTime), read("--timeout", kUsualTimeout)};
}

Engine control_engine(const Arguments& arguments) {
  try {
    Config config = perf::tool_config();
    config.set("TRANSPORT", "tcp").set("PROTOCOL", "eager").set("FAILOVER", "off");
    if (const auto interface = arguments.text("--control-interface")) {
      config.set("INTERFACE", *interface);
    }
    return Engine(config, Mode::kThreaded);
  } catch (const Error& error) {
    if (error.code() == Errc::bad_setting) {
      throw UsageError(error.what());
    }
    throw;
  }
}

// Ranks in two network namespaces share no memory and no route, so those count as two hosts.
Self describe_self() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  std::error_code ignored;
  return {name.data(),
          fmt::format("{} {}", Tree().text("/proc/sys/kernel/random/boot_id").value_or(name.data()),
                      std::filesystem::read_symlink("/proc/self/ns/net", ignored).string())};
}

int lead(const Group& group, const Limits& limits, bool json) {
  const Table table = [&] {
    StatusLine status;
    return direct(group, limits, [&](const std::string& text) { status.show(text); });
  }();
  const Report report = whole_report(table);
  // A launcher may kill all ranks once one has ended, so the report comes first.
  if (json) {
    print_mesh_json(table, report);
  } else {
    perf::print_now(mesh_text(Terminal::standard_output(), table, report));
  }
  const int status = report.count(Severity::kError) > 0 ? 1 : 0;
  dismiss(group, table, limits, status);
  return status;
}

}  // namespace

void declare_options(Arguments& arguments) {
  arguments.flag("--mesh", "Under a launcher: checks every host of the job, and the ways between.");
  arguments.option("--time", "SECONDS", "With --mesh, when to stop trying pairs; 120 by default.");
  arguments.option("--timeout", "SECONDS",
                   "With --mesh, how long a pair may take to connect; 8 by default.");
  arguments.option("--control-interface", "LIST",
                   "With --mesh, the network on which the ranks talk; by default that of "
                   "ADVERB_INTERFACE, or any.");
}

void refuse_stray_options(const Arguments& arguments) {
  for (const char* name : {"--time", "--timeout", "--control-interface"}) {
    if (arguments.given(name) && !arguments.given("--mesh")) {
      throw UsageError(fmt::format("{} needs --mesh.", name));
    }
  }
}

int check_mesh(const Arguments& arguments, const Expectations& expected,
               const std::function<Host(const Host&)>& examine) {
  for (const char* name : {"HOST", "--listen", "--port", "--root", "--sample"}) {
    if (arguments.given(name)) {
      throw UsageError(fmt::format("{} does not go with --mesh. Leave one of them out.", name));
    }
  }
  const Limits limits = limits_in(arguments);
  // It forks, so it comes before the engine's threads.
  Host early;
  probe_system(early);
  const Engine engine = control_engine(arguments);
  const Group group(engine);
  if (std::string_view(group.info().launcher) == "none") {
    throw UsageError(
        "--mesh needs a job, and no launcher has started one. Put `srun`, `mpirun` or "
        "`torchrun --no-python` before it.");
  }
  // Joining cannot be interrupted, so until here a signal simply ends the process.
  perf::catch_interrupts();
  Self self = describe_self();
  self.examine = [&] {
    const Host host = examine(early);
    const Choice choice = choose(host);
    Summary summary = summarize(host, choice, "");
    // Ports that the settings keep a job off are not tried.
    if (const std::string demand = Config().get("TRANSPORT");
        demand != "auto" && demand != "verbs") {
      summary.ports.clear();
    }
    return std::pair(summary, check_own_host({host, choice, expected}));
  };
  if (group.rank() != 0) {
    return obey(group, self, limits);
  }
  auto own_part = std::async(std::launch::async, [&] { return obey(group, self, limits); });
  try {
    const int status = lead(group, limits, arguments.given("--json"));
    own_part.wait();
    return status;
  } catch (const std::exception&) {
    // The thread above must end. The other ranks will see this one go.
    const std::string end = Instruction{Order::kEnd}.bytes();
    (void)group.send(0, kOrderTag, end).try_wait(limits.timeout);
    throw;
  }
}

}  // namespace adverb::tools::mesh
