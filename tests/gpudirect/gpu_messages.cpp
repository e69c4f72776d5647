// Messages from and to a GPU's memory arrive, by the way that is promised.
#include "tests/gpudirect/gpu_suite.hpp"

namespace adverb::conformance {
namespace {

void expect_only(const Side& side, const std::string& way, std::uint64_t bytes) {
  EXPECT_EQ(counter(side.peer, "gpu_direct_bytes"), way.starts_with("gpudirect") ? bytes : 0);
  EXPECT_EQ(counter(side.peer, "gpu_ipc_bytes"), way.starts_with("ipc") ? bytes : 0);
  EXPECT_EQ(counter(side.peer, "gpu_staged_bytes"), way == "staged" ? bytes : 0);
}

CASE(EachKind, TakesItsBestWayAndSaysWhyNoBetter) {
  run_both([](Side& side) {
    const Kind kind = gpus().kind();
    const std::string way = expected_way(kind);
    const Block block = allocate(kLong);
    pass(side, 0, block.view, 1);
    expect_only(side, way, kLong);
    pass(side, 1, block.view, 2);
    expect_only(side, way, 2 * kLong);

    const MemoryPath path = side.peer.path(block.view);
    EXPECT_EQ(path.way, way) << path.why;
    EXPECT_EQ(path.memory, memory_name(kind));
    EXPECT_EQ(path.gpu, kind == Kind::kPinned ? -1 : 0);
    EXPECT_EQ(path.why.empty(), way != "staged" && way != "ipc-relay") << path.why;
  });
}

CASE(EachKind, MovesToTheHostAndBack) {
  run_both([](Side& side) {
    for (const std::size_t size : kGpuSizes) {
      Bytes host(size);
      const Block block = allocate(size);
      const View buffer = side.index() == 0 ? block.view : View(host);
      pass(side, 0, buffer, 1);
      pass(side, 1, buffer, 2);
    }
  });
}

void pass_at_odd_places(Side& side, std::initializer_list<std::size_t> sizes) {
  const std::size_t offset = side.index() == 0 ? 4093 : 2;
  for (const std::size_t size : sizes) {
    Guarded buffer(offset + size);
    const Bytes before = load(buffer.view().first(offset));
    pass(side, 0, buffer.view().subspan(offset), size);
    EXPECT_TRUE(same(buffer.view().first(offset), before)) << size;
    EXPECT_TRUE(buffer.untouched(offset + size)) << size;
  }
}

CASE(EachKind, TakesOddOffsetsAndLengths) {
  run_both([](Side& side) {
    pass_at_odd_places(side, {1, 63, 4097, 64 * kKiB - 1, 64 * kKiB, 2 * kMiB + 1});
  });
}

CASE(GpuMessages, LongerThanAllSlotsTogetherArrive) {
  run_both([](Side& side) {
    // Memory that goes through slots, and memory that is lent a mapping at a time.
    const Kind kind = side.index() == 0 ? Kind::kDefaultPool : Kind::kOpenVirtual;
    const Block block = gpus().allocate(17 * kMiB + 5, kind);
    pass(side, 0, block.view, 1);
    pass(side, 1, block.view, 2);
  });
}

CASE(GpuMessages, AreCorrectByEitherForcedProtocol) {
  for (const char* protocol : {"eager", "rendezvous"}) {
    run_both({.settings = {{"PROTOCOL", protocol}}},
             [](Side& side) { pass_at_odd_places(side, {1, 64, 65, 4097, kMiB + 1}); });
  }
}

CASE(EachKind, IsNeverStaleAfterItIsFreedAndAllocatedAgain) {
  run_both([](Side& side) {
    for (Tag round = 1; round <= 3; ++round) {
      const Block block = allocate(kLong);
      pass(side, 0, block.view, round);
      side.sync();
    }
  });
}

CASE(GpuMessages, AreSeenByTheNextKernelInEveryRound) {
  run_both([](Side& side) {
    const Block block = allocate(128 * kKiB);
    for (Tag round = 1; round <= 50; ++round) {
      pass(side, 0, block.view, round);
    }
    EXPECT_LE(counter(side.peer, "registrations"), 1U);
  });
}

CASE(EachKind, MayBeARegion) {
  run_both([](Side& side) {
    const Block block = allocate(kLong + 7);
    const Region region(side.context, block.view);
    for (const std::size_t size : kGpuSizes) {
      pass(side, 0, block.view.subspan(7, size), 1, {.region = &region});
      pass(side, 1, block.view.subspan(7, size), 2, {.region = &region});
    }
  });
}

CASE(GpuMessages, MayHaveSegmentsOfEveryKind) {
  run_both([](Side& side) {
    for (const std::size_t piece : {13, 5001, 100'003}) {
      std::vector<Block> blocks;
      for (const Kind kind : {Kind::kDevice, Kind::kDefaultPool, Kind::kPinned, Kind::kOpenVirtual,
                              Kind::kManaged, Kind::kOpenPool, Kind::kClosedVirtual}) {
        blocks.push_back(gpus().allocate(piece + blocks.size(), kind));
      }
      Bytes host(piece);
      blocks.insert(blocks.begin() + 1, {host, nullptr});
      // So the pieces of the two sides differ in kind and in their bounds.
      if (side.index() == 1) {
        std::ranges::reverse(blocks);
      }
      const Bytes whole = pattern(piece, (piece + blocks.size()) * blocks.size());
      std::vector<Segment> segments;
      std::vector<ConstView> parts;
      ConstView rest = whole;
      for (const Block& block : blocks) {
        segments.push_back(segment(block.view));
        parts.push_back(rest.first(block.view.size()));
        rest = rest.subspan(block.view.size());
        if (side.index() == 0) {
          store(block.view, parts.back());
        }
      }
      (side.index() == 0 ? side.peer.send(1, segments) : side.peer.recv(1, segments)).wait();
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        EXPECT_TRUE(same(blocks[i].view, parts[i])) << "segment " << i << " of " << piece;
      }
    }
  });
}

CASE_IF(GpuMessages, PassBetweenTwoGpus, gpu_count() > 1) {
  run_both([](Side& side) {
    for (const Kind kind :
         {Kind::kDevice, Kind::kDefaultPool, Kind::kOpenPool, Kind::kOpenVirtual}) {
      const Block block = gpus().allocate(kLong, kind, side.index());
      EXPECT_EQ(side.peer.path(block.view).gpu, side.index());
      for (const std::size_t size : kGpuSizes) {
        pass(side, 0, block.view.first(size), 1);
        pass(side, 1, block.view.first(size), 2);
      }
    }
  });
}

CASE_IF(GpuMessages, ReachAPeerThatHasNoCuda, !target().model()) {
  run_both({.late_space = true}, [](Side& side) {
    Bytes host(kLong);
    const Block block = side.index() == 0 ? allocate(kLong) : Block{host, nullptr};
    for (const std::size_t size : kGpuSizes) {
      pass(side, 0, block.view.first(size), 1);
      pass(side, 1, block.view.first(size), 2);
    }
    EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr, side.index() == 0);
  });
}

CASE(GpuMessages, WorkWhenCudaIsLoadedAfterTheFirstMessages) {
  run_both({.late_space = true}, [](Side& side) {
    Bytes host(kLong);
    for (const std::size_t size : kGpuSizes) {
      pass(side, 0, View(host).first(size), 1);
    }
    EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
    side.sync();
    const Block block = allocate(kLong);
    for (const std::size_t size : kGpuSizes) {
      pass(side, 0, block.view.first(size), 2);
    }
    pass(side, 1, block.view, 3);
    EXPECT_EQ(side.peer.path(block.view).way, expected_way(Kind::kDevice));
  });
}

CASE(GpuMessages, LeaveTheCurrentContextAsItWas) {
  const auto current = [] {
    CUcontext context = nullptr;
    CUDA(cuCtxGetCurrent, &context);
    return context;
  };
  run_both([&](Side& side) {
    const auto transfer = [&] {
      for (const std::size_t size : kGpuSizes) {
        exchange(side.peer, 1, size);
      }
    };
    transfer();
    EXPECT_EQ(current(), nullptr);
    CUcontext other = gpus().context(gpu_count() - 1);
    const InContext in(other);
    transfer();
    EXPECT_EQ(current(), other);
  });
}

CASE(GpuStaging, TurnedOffIsAnErrorWhereNothingBetterWorks) {
  run_both({.settings = {{"GPU_STAGING", "off"}}}, [](Side& side) {
    const Block block = allocate(kLong);
    pass(side, 0, block.view.first(kGpuSizes[1]), 1);
    if (reach() != Reach::kStaging) {
      pass(side, 0, block.view, 2);
      return;
    }
    side.sync();
    Request request =
        side.index() == 0 ? side.peer.send(2, block.view) : side.peer.recv(2, block.view);
    // A refusal by the peer's driver shows only in mid-transfer, and the sender hears of it.
    if (side.index() == 1 && on_path("shm_no_imports")) {
      EXPECT_FALSE(request.try_wait());
    } else {
      EXPECT_TRUE(fails(std::move(request), Errc::no_transport, "ADVERB_GPU_STAGING"));
    }
  });
}

CASE_IF(GpuOptions, ThatNameCudaAreRefusedWithoutIt, on_path("shm")) {
  run_both({.late_space = true}, [](Side& side) {
    Bytes host(8);
    for (const Options& options : {Options{.memory = Memory::cuda}, Options{.stream = nullptr}}) {
      EXPECT_TRUE(fails(side.peer.send(1, host, options), Errc::invalid_argument, "not loaded"));
      EXPECT_TRUE(fails(side.peer.recv(1, host, options), Errc::invalid_argument, "not loaded"));
    }
    pass(side, 0, host, 1);
  });
}

CASE_IF(GpuOptions, ThatDoNotFitTheMemoryAreRefused, on_path("shm")) {
  run_both([](Side& side) {
    constexpr Errc kInvalid = Errc::invalid_argument;
    Bytes host(8);
    const Block block = allocate(2 * kMiB);
    const Options cuda{.memory = Memory::cuda};
    EXPECT_TRUE(fails(side.peer.send(1, host, cuda), kInvalid, "not CUDA's memory"));
    EXPECT_TRUE(fails(side.peer.recv(1, host, cuda), kInvalid, "not CUDA's memory"));
    // No context is current, so there is no default stream.
    EXPECT_TRUE(fails(side.peer.send(1, block.view, {.stream = nullptr}), kInvalid, "no context"));

    const ByteStream stream(side.peer);
    EXPECT_TRUE(fails(stream.write(block.view), kInvalid, "byte stream"));
    EXPECT_TRUE(fails(stream.read(block.view), kInvalid, "byte stream"));

    for (const std::size_t size : {std::size_t{9}, kLong}) {
      const View overrun(&block.view[block.view.size() - 8], size);
      EXPECT_TRUE(fails(side.peer.send(1, overrun), kInvalid, "ends after 8 bytes"));
      EXPECT_TRUE(fails(side.peer.recv(1, overrun), kInvalid, "ends after 8 bytes"));
      EXPECT_THROW(std::ignore = side.peer.path(overrun), Error);
      EXPECT_THROW(std::ignore = side.engine.expose(overrun, ADV_RIGHT_READ), Error);
      EXPECT_THROW(Region(side.context, overrun), Error);
    }
    pass(side, 0, block.view, 1, cuda);
    pass(side, 0, host, 2, {.memory = Memory::host});
  });
}

}  // namespace
}  // namespace adverb::conformance
