#include "perf/options.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "perf/option_table.hpp"
#include "perf/terms.hpp"

namespace adverb::perf {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<const char*>;

Options parsed(std::string_view name, const Words& words) {
  const Test& test = *std::ranges::find(kTests, name, &Test::name);
  return read_options(test, CommandLine(test, words));
}

std::string settings_of(const Options& options) {
  std::string text;
  for (const Override& one : options.settings) {
    text += one.setting + "=" + one.value + " ";
  }
  return text;
}

TEST(Options, DefaultsAreThoseOfPerftest) {
  const Options latency = parsed("send_lat", {});
  EXPECT_EQ(latency.sizes, std::vector<std::uint64_t>{2});
  EXPECT_EQ(latency.iterations, 1000U);
  EXPECT_EQ(latency.port, 18515);
  EXPECT_TRUE(latency.settings.empty());
  const Options bandwidth = parsed("write_bw", {});
  EXPECT_EQ(bandwidth.sizes, std::vector<std::uint64_t>{65536});
  EXPECT_EQ(bandwidth.iterations, 5000U);
  EXPECT_EQ(bandwidth.depth, 128U);
}

TEST(Options, MayBeJoinedBundledLongAndAfterTheHost) {
  const Options options =
      parsed("read_bw", {"-n5", "node1", "-aR", "--iters=010", "--tx-depth", "4", "-D", "0.5"});
  EXPECT_EQ(options.host, "node1");
  EXPECT_EQ(options.iterations, 10U);
  EXPECT_EQ(options.depth, 4U);
  EXPECT_EQ(options.duration, 500ms);
  EXPECT_EQ(options.sizes.size(), 23U);
  EXPECT_EQ(options.sizes.back(), 8U << 20);
}

TEST(Options, DeviceOptionsImplyVerbs) {
  for (const char* word : {"-dmlx5_0", "-i2", "-x3", "-R", "-z"}) {
    EXPECT_EQ(parsed("send_bw", {word}).settings.back().value, "verbs") << word;
    EXPECT_THROW(parsed("send_bw", {word, "--transport", "tcp"}), UsageError) << word;
  }
  EXPECT_EQ(parsed("send_bw", {"-m1024"}).settings.size(), 1U);
}

TEST(Options, OnlyTheDmabufFlagDemandsAWay) {
  EXPECT_TRUE(parsed("send_bw", {"--use_cuda=0"}).settings.empty());
  const Options options = parsed("send_bw", {"--use_cuda_dmabuf", "--use_cuda", "3"});
  EXPECT_EQ(options.gpu, 3);
  EXPECT_EQ(settings_of(options), "GPU_DIRECT=dmabuf ");
}

TEST(Options, LongNamesMayBeShortenedAndTheLastValueWins) {
  const Options options =
      parsed("write_bw", {"--report_gbit", "--iter=3", "-n", " 4 ", "--", "-x"});
  EXPECT_TRUE(options.gigabits);
  EXPECT_EQ(options.iterations, 4U);
  EXPECT_EQ(options.host, "-x");
}

TEST(Options, ThoseOfQueuePairsBecomeSettings) {
  const char* const expected =
      "QUEUE_PAIRS=1 INLINE_SIZE=64 SERVICE_LEVEL=3 TRAFFIC_CLASS=106 PKEY_INDEX=1 GID_FAMILY=ipv6 "
      "RDMACM=on RDMACM=on TRANSPORT=verbs ";
  for (const Words& words :
       {Words{"-FNbzRq16", "-I64", "-S", "3", "--tclass=106", "--pkey_index", "1", "--ipv6"},
        Words{"node1", "--ipv6", "--pkey_index=1", "--tos", "106", "--sl=3", "--inline_size=64",
              "--qp", "16", "--rdma_cm", "--comm_rdma_cm", "--bidirectional", "--noPeak",
              "--CPU-freq", "--connection=RC"}}) {
    const Options options = parsed("write_bw", words);
    EXPECT_EQ(settings_of(options), expected);
    EXPECT_EQ(options.connections, 16U);
    EXPECT_TRUE(options.bidirectional && !options.peak && !options.ipv6_address);
  }
}

TEST(Options, MarginIsAQuarterInWholeSeconds) {
  EXPECT_EQ(parsed("send_bw", {"-D10"}).margin, 2s);
  EXPECT_EQ(parsed("send_bw", {"-D3"}).margin, 0s);
  EXPECT_EQ(parsed("send_bw", {"-f0", "-D10"}).margin, 0s);
  const Options endless = parsed("send_bw", {"--run_infinitely"});
  EXPECT_EQ(endless.duration, 5s);
  EXPECT_EQ(endless.margin, 0s);
}

TEST(Options, EachRefusalNamesTheOptionAndTheReason) {
  struct Case {
    const char* test;
    Words words;
    const char* says;
  };
  for (const Case& one : std::vector<Case>{
           {"send_bw", {"-Fu14"}, "-u (--qp-timeout) is not supported: the library sets"},
           {"send_bw", {"--cq-mod", "1"}, "-Q (--cq-mod) is not supported"},
           {"send_bw", {"-e"}, "-e (--events) is not supported"},
           {"send_bw", {"-cXRC"}, "-c XRC is not supported"},
           {"send_lat", {"-b"}, "-b (--bidirectional) does not apply to send_lat"},
           {"send_lat", {"-q2"}, "-q: a latency test has one connection"},
           {"read_bw", {"-I", "64"}, "only sends and writes go inline"},
           {"write_bw", {"-r"}, "it is for send_bw"},
           {"atomic_bw", {"-a"}, "always 8 bytes"},
           {"send_bw", {"-D4", "-f2"}, "below half of -D"},
           {"send_bw", {"-a", "--run_infinitely"}, "repeats one size"},
           {"send_bw", {"--output=latency"}, "bandwidth or message_rate in send_bw"},
           {"send_bw", {"--output=bandwidth", "--json"}, "both replace the table"},
           {"send_bw", {"-q2", "-n9223372036854775807"}, "-n: "},
           {"send_bw", {"-q16384", "-t1000"}, "from 1 to 512"},
           {"send_bw", {"-s0", "--plot", "a.svg"}, "logarithmic"},
           {"send_bw", {"-T1", "--tclass=2"}, "both set the traffic class"},
           {"send_bw", {"--check=no"}, "--check takes no value"},
           {"send_bw", {"-n"}, "-n (--iters) needs a value"},
           {"send_bw", {"--out_j"}, "Did you mean --out_json or --out_json_file?"},
           {"send_bw", {"-F\x1b"}, "-\\x1b is not an option"},
           {"send_bw", {"-F\xc3\xa9"}, "-\\xc3 is not an option"},
           {"send_bw", {"one", "two"}, "\"two\" follows \"one\""}}) {
    try {
      parsed(one.test, one.words);
      ADD_FAILURE() << "no refusal: " << one.says;
    } catch (const UsageError& error) {
      EXPECT_NE(std::string(error.what()).find(one.says), std::string::npos) << error.what();
    }
  }
}

TEST(Options, HelpFitsATerminalAndItsExamplesAreValid) {
  for (const perf::Test& test : kTests) {
    std::istringstream help(help_for(test));
    int examples = 0;
    for (std::string line; std::getline(help, line);) {
      EXPECT_LE(line.size(), 80U) << line;
      if (line.starts_with("  adverb ")) {
        std::istringstream command(line.substr(0, line.find("  ", 2)));
        const std::vector<std::string> text{std::istream_iterator<std::string>(command), {}};
        Words words;
        std::transform(text.begin() + 2, text.end(), std::back_inserter(words),
                       [](const std::string& word) { return word.c_str(); });
        EXPECT_NO_THROW(parsed(text.at(1), words)) << line;
        ++examples;
      }
    }
    EXPECT_GE(examples, 3);
  }
}

std::string difference(const Options& server, const Options& client) {
  return disagreement(terms_of(server, "auto"), terms_of(client, "auto")).value_or("");
}

TEST(Terms, NameEachDifferenceThatMatters) {
  const Options server = parsed("send_bw", {});
  EXPECT_EQ(difference(server, parsed("send_bw", {"-t4", "-s64k", "--json", "node1"})), "");
  EXPECT_TRUE(difference(server, parsed("send_bw", {"-a", "-D2"}))
                  .ends_with("\n  The server has -s 65536, the client -a."
                             "\n  The server has -n 1000, the client -D 2."));
  EXPECT_TRUE(difference(server, parsed("write_lat", {}))
                  .ends_with("options.\n  The server has send_bw, the client write_lat."));
  EXPECT_NE(difference(parsed("read_bw", {"--check"}), parsed("read_bw", {"--check", "-t4"})), "");
  EXPECT_TRUE(difference(parsed("send_bw", {"-D8", "-b"}), parsed("send_bw", {"-D8", "-f1", "-q4"}))
                  .ends_with("\n  The server has -D 8, the client -D 8 -f 1."
                             "\n  The server has -q 1, the client -q 4."
                             "\n  The server has -b, the client no -b."));
  EXPECT_NE(difference(parsed("send_bw", {"-D5"}), parsed("send_bw", {"--run_infinitely"})), "");
}

TEST(Terms, FromAStrangerAreNotPrintedRaw) {
  const std::string terms = terms_of(parsed("send_bw", {}), "auto");
  EXPECT_NE(disagreement(terms, "").value().find("another program"), std::string::npos);
  EXPECT_NE(disagreement(terms, terms + "\x1b[2J").value().find("\\x1b[2J"), std::string::npos);
}

}  // namespace
}  // namespace adverb::perf
