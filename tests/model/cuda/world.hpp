// The state of the model, and what its files call in each other. One lock guards everything: each
// exported function takes it through `enter`, and the others declared here expect it held.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "tests/model/cuda/block.hpp"
#include "tests/model/cuda/ptx.hpp"

namespace adverb::model::cuda {

constexpr int kMaxGpus = 16;
constexpr size_t kAddressSpace = size_t{64} << 30;
constexpr int kFirstWithContextFlags = 12010;
constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

enum class Kind { device, pool, mapped, managed, pinned, registered };

struct Allocation {
  [[nodiscard]] bool on_host() const { return kind >= Kind::pinned; }
  [[nodiscard]] bool has_context() const { return kind != Kind::pool && kind != Kind::mapped; }
  /// An import is gone with the exporter's allocation too.
  [[nodiscard]] bool gone() const { return freed || (block && block->header().freed); }
  [[nodiscard]] size_t skew() const { return block ? block->header().skew : 0; }

  Kind kind;
  CUdeviceptr base;
  size_t size;
  int device;                    ///< Where the memory is.
  int context;                   ///< The device whose context made or opened it.
  std::shared_ptr<Block> block;  ///< Null for memory that the CPU may touch.
  Mapped host;
  uint64_t id = 0;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  std::array<CUmemAccess_flags, kMaxGpus> access{};  ///< Of a mapping, by device.
  int opens = 0;                                     ///< Of a legacy IPC handle.
  bool imported = false;
  bool sync_memops = false;
  bool freeing = false;  ///< Its free waits in a stream.
  bool freed = false;
  /// Views that start here and span mappings, by the ids of those.
  std::map<std::vector<uint64_t>, Mapped> windows;
};

/// A part of an allocation.
struct Piece {
  [[nodiscard]] size_t offset() const { return address - of->base + of->skew(); }
  [[nodiscard]] std::byte* data() const {
    return of->block ? of->block->data() + offset() : reinterpret_cast<std::byte*>(address);
  }

  std::shared_ptr<Allocation> of;
  CUdeviceptr address;
  size_t size;
};
using Pieces = std::vector<Piece>;

struct Stream;

struct Work {
  std::shared_ptr<Stream> stream;
  std::vector<std::shared_ptr<Work>> after;
  std::function<void()> run;  ///< Called without the lock.
  bool started = false;
  bool done = false;
  bool of_module = false;
};

struct Stream {
  int device;
  bool blocking;  ///< It and the legacy stream wait for each other.
  bool legacy = false;
  bool paused = false;
  bool capturing = false;
};

struct Event {
  int device;
  std::shared_ptr<Work> work;
};

struct Module {
  int device;
  std::shared_ptr<const ptx::Module> code;
};

struct Function {
  CUmodule owner;
  std::shared_ptr<const ptx::Kernel> kernel;
};

struct Pool {
  int device;
  std::shared_ptr<Block> identity;  ///< Null unless it can be shared.
  bool is_default = false;
  bool imported = false;
  bool exported = false;
};

struct Physical {
  std::shared_ptr<Block> block;
  int references = 0;
  bool imported = false;
};

struct Gpu {
  std::string bus_id;
  int retains = 0;
  unsigned flags = 0;
  CUmemoryPool default_pool = nullptr;
  std::shared_ptr<Stream> legacy;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread;
  std::map<std::pair<uint64_t, size_t>, int> bar;  ///< Pins, by a block's serial and page.
};

struct Fault {
  std::string function;
  CUresult error;
  int skip;
};

/// Everything that a reset clears.
struct State {
  Profile profile;
  std::vector<Gpu> gpus;  ///< Empty before cuInit.
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  std::map<CUdeviceptr, size_t> taken;  ///< Device addresses.
  std::map<CUdeviceptr, size_t> reservations;
  std::map<CUmemGenericAllocationHandle, Physical> handles;
  std::map<CUmemoryPool, Pool> pools;
  std::map<CUstream, std::shared_ptr<Stream>> streams;
  std::map<CUevent, Event> events;
  std::map<CUmodule, Module> modules;
  std::map<CUfunction, Function> functions;
  std::list<std::shared_ptr<Work>> queue;  ///< Unfinished work, oldest first.
  std::vector<Violation> violations;
  std::vector<Fault> faults;
  Counters counters;
  int pushes = 0;
  bool paused = false;
  bool kernels_paused = false;
};

struct World : State {
  std::mutex mutex;
  std::condition_variable_any changed;
  std::vector<std::thread> workers;
  size_t busy_workers = 0;
  bool stopping = false;
  bool forked = false;  ///< This is the child of a process that had called cuInit.
  uint64_t resets = 0;
  uint64_t last_id = 0x1000;  ///< Of buffers and handles. It stays clear of the special streams.
  std::atomic<CUdeviceptr> first_address = 0;
};

World& world();

// world.cpp

enum class Needs { nothing, init, context };
CUresult admit(std::string_view function, Needs needs);
std::string_view unversioned(std::string_view function);
[[gnu::format(printf, 2, 3)]] void report(Rule rule, const char* format, ...);
/// The counters, with the objects that are alive now.
Counters tally();

/// Runs the body of an exported function, unless the call must fail.
template <typename Body>
CUresult enter(const char* function, Needs needs, Body body) {
  const std::scoped_lock lock(world().mutex);
  const CUresult error = admit(function, needs);
  return error != CUDA_SUCCESS ? error : body();
}

/// Hands a result to the caller.
template <typename T, typename Value>
CUresult give(T* out, Value value) {
  if (out == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *out = static_cast<T>(value);
  return CUDA_SUCCESS;
}

/// Handles are never reused, so a stale one is always refused.
template <typename Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(++world().last_id);
}

template <typename Map>
Map::mapped_type* find_in(Map& map, typename Map::key_type key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

// device.cpp

bool is_device(int device);
bool is_device(const CUmemLocation& location);
bool can_reach(int device, int peer);
/// The ordinal that a block's GPU has in this process, or -1.
int device_of(const Block& block);

// context.cpp

CUcontext context_of(int device);
/// The device of this thread's current context, or -1.
int current_device();
CUresult check_context();

// addresses.cpp

bool on_device(CUdeviceptr address);
/// The lowest free device addresses, or 0.
CUdeviceptr take_addresses(size_t size, size_t alignment);
Allocation& add(Allocation allocation);
/// Gives a block that holds one allocation its addresses. Null if there is no block or no room.
Allocation* place(Kind kind, const std::shared_ptr<Block>& block);
Allocation* allocate(Kind kind, int device, size_t size);
void release(Allocation& allocation);
std::shared_ptr<Allocation> allocation_at(CUdeviceptr address);
/// The reservation that holds `address`, or one of no size.
std::pair<CUdeviceptr, size_t> reservation_at(CUdeviceptr address);
/// Empty unless the bytes lie in one allocation, or in mappings without a gap.
Pieces pieces_of(CUdeviceptr address, size_t size);
/// Maps pieces of blocks side by side, and points at the first byte. Null if that fails.
Mapped map_window(const Pieces& pieces);
/// Reports what is wrong with a copy or a kernel that uses `pieces` now.
void check_use(const Pieces& pieces, const char* user, bool reads);

// pointer.cpp

bool rdma_capable(const Allocation& allocation);
bool syncs_memops(const Allocation& allocation);

// stream.cpp

/// Finds a stream, the special ones too. It refuses one that captures unless `may_capture`.
CUresult find_stream(CUstream handle, std::shared_ptr<Stream>& out, bool may_capture = false);

// work.cpp

/// What new work on `stream` would wait for.
std::vector<std::shared_ptr<Work>> work_before(const Stream& stream);
std::shared_ptr<Work> enqueue(const std::shared_ptr<Stream>& stream, std::function<void()> run,
                              const std::shared_ptr<Work>& also_after = nullptr);
/// Lets go of the lock until all of `work` is done.
void await(const std::vector<std::shared_ptr<Work>>& work);
/// Drops the work that has not started. It lets go of the lock until the threads have ended.
void stop_workers();
/// Whether this thread runs a kernel or a host function.
bool on_worker();
/// Keeps memory mapped until this thread's kernel ends.
void keep_for_kernel(const Pieces& pieces);

}  // namespace adverb::model::cuda
