// What `doctor --cuda` learns from the models of the driver and the card.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/model/cuda/model.hpp"
#include "tests/model/model.hpp"
#include "tools/checks/checks.hpp"
#include "tools/host/probe.hpp"

namespace adverb::tools {
namespace {

// The evidence that dma-buf is unavailable, or why that was not checked, or "".
std::string verdict_on_dmabuf(const model::cuda::Profile& driver, bool card_takes_one) {
  model::cuda::control().reset(driver);
  const model::Fabric fabric({.dmabuf = card_takes_one}, 1);
  Host host{.gpus = {{.pci = {{.address = "0000:17:00.0"}}}}};
  probe_verbs(host);
  probe_cuda(host);
  const Report report = check_host({host, choose(host), {}});
  const auto found = std::ranges::find(report.findings(), "dmabuf-unavailable", &Finding::id);
  const auto left = std::ranges::find(report.not_checked(), "gpu-no-rdma", &NotChecked::id);
  return found != report.findings().end()     ? found->evidence
         : left != report.not_checked().end() ? left->why
                                              : "";
}

TEST(AskingCuda, NamesTheLayerThatLacksDmabuf) {
  EXPECT_EQ(verdict_on_dmabuf({}, true), "");
  EXPECT_TRUE(verdict_on_dmabuf({}, false).starts_with("The driver of model_0"));
  EXPECT_TRUE(verdict_on_dmabuf({.dmabuf = false}, true).starts_with("The CUDA driver"));
  EXPECT_TRUE(verdict_on_dmabuf({.gpus = 0}, true).starts_with("the CUDA driver does not start"));
}

}  // namespace
}  // namespace adverb::tools
