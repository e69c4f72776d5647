#include "tools/pair/wire.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

#include "tools/pair/compare.hpp"
#include "tools/pair/printing.hpp"

namespace adverb::tools {
namespace {

Summary sample() {
  return {.name = "node1",
          .boot_id = "boot",
          .ports = {{.device = "mlx5_0", .mtu = 4096, .gids = {{0xfe, 0x80}}, .pkeys = {0xffff}},
                    {.device = "mlx5_1",
                     .fabric = topology::Fabric::kRoce,
                     .interface = "eth0",
                     .megabits = 100'000,
                     .mtu = 1024,
                     .roce_v2 = true,
                     .forced_class = 106}},
          .addresses = {"172.17.0.1"},
          .ipoib = {"datagram with MTU 2044"}};
}

TEST(DoctorWire, SummaryReadsBack) {
  const Summary copy = decode_summary(encode(sample()));
  EXPECT_EQ(encode(copy), encode(sample()));
  EXPECT_EQ(copy.ports.at(1).forced_class, 106);
}

TEST(DoctorWire, CutMessageIsRefused) {
  const std::string whole = encode(sample());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW((void)decode_summary(whole.substr(0, size)), std::runtime_error) << size;
  }
}

TEST(DoctorWire, AnyDamagedByteIsRefusedOrGivesAReportOfPlainText) {
  const std::string whole = encode(sample());
  int reports = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const char byte : {'\0', '\1', '\x1b', '\xff'}) {
      std::string damaged = whole;
      damaged[at] = byte;
      Examination result;
      try {
        result.hosts = {sample(), decode_summary(damaged)};
      } catch (const std::runtime_error&) {
        continue;
      }
      result.trials = plan_trials(result.hosts);
      compare_hosts(result.hosts, result.trials, result.joint);
      EXPECT_EQ(examination_text({}, result).find_first_of("\x1b\xff\1"), std::string::npos) << at;
      ++reports;
    }
  }
  EXPECT_GT(reports, 0);
}

TEST(DoctorWire, LongReportIsCutToFitAndSaysSo) {
  Report report;
  const std::string text(5000, 'x');
  for (int count = 0; count < 100; ++count) {
    report.add({.id = "port-down", .subject = text, .evidence = text, .commands = {text, "ls"}});
  }
  const std::string bytes = encode(report);
  EXPECT_LE(bytes.size(), kMostMessageBytes);
  const Report copy = decode_report(bytes);
  EXPECT_EQ(copy.findings().at(0).commands, std::vector<std::string>{"ls"});
  EXPECT_TRUE(copy.not_checked().at(0).why.starts_with("36 more findings"));
}

TEST(DoctorWire, AnotherVersionIsNamed) {
  EXPECT_EQ(objection_to(kGreeting), "");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "adverb doctor 2", objection_to("adverb doctor 2"));
}

}  // namespace
}  // namespace adverb::tools
