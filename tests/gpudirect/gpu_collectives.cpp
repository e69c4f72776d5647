// Collectives on a GPU's memory.
#include "tests/gpudirect/collectives.hpp"
#include "tests/reduction/reference.hpp"

namespace adverb::conformance {
namespace {

void try_each_operation(const Group& group, Trial trial) {
  for (trial.operation = trial.uneven ? ADV_GATHER : ADV_BROADCAST;
       trial.operation <= ADV_ALL_TO_ALL; ++trial.operation) {
    try_out(group, trial);
  }
}

// The longest cases leave out the paths that differ from these only below the collectives.
bool on_main_path() { return on_path("shm") || on_path("dmabuf") || on_path("tcp"); }

CASE(GpuCollectives, EmptyAndOddOnesGiveTheReference) {
  for (const int size : {2, 3}) {
    run_group(size, [](Side&, const Group& group) {
      group.barrier().wait();
      for (const std::size_t count : {0, 1, 1001}) {
        try_each_operation(group, {.count = count, .type = ADV_INT16});
        try_each_operation(group, {.count = count, .in_place = true});
      }
    });
  }
}

CASE(GpuCollectives, UnevenOnesGiveTheReference) {
  run_group(3, [](Side&, const Group& group) {
    for (const std::size_t count : {7, 20'001}) {
      try_each_operation(group, {.count = count, .uneven = true});
      try_each_operation(group, {.count = count + 1, .uneven = true, .in_place = true});
    }
  });
}

CASE_IF(GpuCollectives, PipelinedOnesGiveTheReference, on_main_path()) {
  for (const int size : {2, 3}) {
    run_group(size, [](Side&, const Group& group) {
      try_each_operation(group, {.count = kPipelined, .in_place = group.size() == 2});
      try_out(group, {.count = kPipelined, .in_place = group.size() == 3});
    });
  }
}

CASE_IF(GpuCollectives, TakeEveryTypeAndReduction, on_path("shm")) {
  run_group(3, [](Side&, const Group& group) {
    for (const reference::Recipe& recipe : reference::recipes()) {
      if (recipe.divisor == 1) {
        try_out(group, {.count = 301, .type = recipe.type, .reduction = recipe.reduction});
      }
    }
  });
}

CASE(GpuCollectives, MayBePendingTogether) {
  run_group(3, [](Side&, const Group& group) {
    const std::array all{Collective(group, {.count = 30'001}), Collective(group, {.count = 3}),
                         Collective(group, {.operation = ADV_REDUCE_SCATTER, .count = 9001})};
    std::array requests{all[0].post(), all[1].post(), all[2].post()};
    for (const std::size_t index : {2, 1, 0}) {
      all.at(index).check(std::move(requests.at(index)));
    }
  });
}

CASE(GpuCollectives, TakeARankOnTheHost) {
  run_group(3, [](Side&, const Group& group) {
    try_each_operation(group, {.count = 5, .host_rank = 0});
    try_each_operation(group, {.count = 20'001, .host_rank = 1});
  });
}

// These inputs round, overflow and are not numbers. In the short ones each rank does its own sums.
CASE_IF(GpuCollectives, GiveTheBitsOfTheHost, on_main_path()) {
  run_group(3, [](Side&, const Group& group) {
    for (const auto& [type, how] : {std::pair{Type::float16, Reduction::average},
                                    {Type::bfloat16, Reduction::sum},
                                    {Type::float32, Reduction::average},
                                    {Type::float32, Reduction::max},
                                    {Type::float64, Reduction::product}}) {
      auto [left, right] = reference::operands(static_cast<std::uint32_t>(type), true);
      Bytes input = group.rank() == 0 ? left : right;
      std::rotate(input.begin(), input.begin() + (group.rank() == 2 ? 8 : 0), input.end());
      for (const std::size_t size : {std::size_t{512}, input.size()}) {
        const auto reduced = [&](bool on_host) {
          Array array(size, on_host);
          store(array.view(), ConstView(input).first(size));
          group.allreduce(array.as(type), how).wait();
          return array;
        };
        const Bytes wanted = load(reduced(true).view());
        EXPECT_TRUE(reduced(group.rank() == 1).holds(wanted));
        Bytes of_first = wanted;
        group.broadcast(of_first, 0).wait();
        EXPECT_TRUE(same(wanted, of_first));
      }
    }
  });
}

CASE(GpuCollectives, WaitForTheirStream) {
  run_group(2, [](Side& side, const Group& group) {
    for (const std::size_t count : {5, 30'001}) {
      // A real driver loads no kernel and makes no buffer while the stream is busy.
      try_out(group, {.count = count});
      const Collective collective(group, {.count = count});
      const Block late = allocate(collective.input().size());
      store(late.view, load(collective.input()));
      fill(collective.input(), 1);
      side.sync();
      const BusyStream stream;
      stream.copy(collective.input(), late.view);
      Request request = collective.post({.stream = stream.get()});
      side.sync();
      EXPECT_FALSE(request.test());
      side.sync();
      stream.release();
      collective.check(std::move(request));
      side.sync();
    }
  });
}

CASE(GpuCollectives, RefuseToReduceWhatNoKernelCan) {
  run_group(2, [](Side&, const Group& group) {
    const Array array(24);
    const MutableElements odd(array.view().data() + 2, 4, Type::float32);
    EXPECT_TRUE(fails(group.allreduce(odd, Reduction::sum), Errc::invalid_argument, "aligned"));
    const auto reduce_into = [&](View output) {
      return group.allreduce({array.view().data(), 24, Type::uint8}, output, Reduction::sum);
    };
    Bytes host(24);
    EXPECT_TRUE(fails(reduce_into(host), Errc::invalid_argument, "GPU"));
    if (gpu_count() > 1) {
      const Block far = gpus().allocate(24, Kind::kDevice, 1);
      EXPECT_TRUE(fails(reduce_into(far.view), Errc::invalid_argument, "GPU"));
    }
    // The group goes on, and moving needs no alignment.
    group.broadcast(odd, 0).wait();
    try_out(group, {.count = 3});
  });
}

CASE_IF(GpuCollectives, TakeAGpuForEachRank, gpu_count() > 1) {
  run_group(2, [](Side&, const Group& group) {
    const std::vector<double> ones(30'001, 1 + group.rank());
    const Block block = gpus().allocate(ones.size() * sizeof(double), Kind::kDevice, group.rank());
    store(block.view, reference::encode(ADV_FLOAT64, ones));
    group.allreduce({block.view.data(), ones.size(), Type::float64}, Reduction::sum).wait();
    EXPECT_TRUE(
        same(load(block.view), reference::encode(ADV_FLOAT64, std::vector(ones.size(), 3.0))));
  });
}

CASE_IF(EachKind, IsReduced, on_main_path()) {
  run_group(2, [](Side&, const Group& group) {
    try_out(group, {.count = 11});
    try_out(group, {.count = 30'001, .in_place = true});
  });
}

}  // namespace
}  // namespace adverb::conformance
