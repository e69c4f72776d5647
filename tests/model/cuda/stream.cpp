// Streams and events.
#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

CUresult with_stream(const char* function, CUstream handle, auto body, bool may_capture = false) {
  return enter(function, Needs::init, [&] {
    std::shared_ptr<Stream> stream;
    const CUresult error = find_stream(handle, stream, may_capture);
    return error != CUDA_SUCCESS ? error : body(stream);
  });
}

CUresult with_event(const char* function, CUevent handle, auto body) {
  return enter(function, Needs::init, [&] {
    const Event* event = find_in(world().events, handle);
    return event == nullptr ? CUDA_ERROR_INVALID_HANDLE : body(*event);
  });
}

}  // namespace

CUresult find_stream(CUstream handle, std::shared_ptr<Stream>& out, bool may_capture) {
  if (const auto* stream = find_in(world().streams, handle)) {
    out = *stream;
  } else if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return CUDA_ERROR_INVALID_HANDLE;
  } else if (const CUresult error = check_context()) {
    return error;
  } else if (handle == CU_STREAM_PER_THREAD) {
    auto& mine = world().gpus[current_device()].per_thread[std::this_thread::get_id()];
    mine = mine ? mine : std::make_shared<Stream>(Stream{current_device(), true});
    out = mine;
  } else {
    out = world().gpus[current_device()].legacy;
  }
  return out->capturing && !may_capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

}  // namespace adverb::model::cuda

using namespace adverb::model::cuda;

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || (flags & ~CU_STREAM_NON_BLOCKING) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *out = new_handle<CUstream>();
    world().streams[*out] = std::make_shared<Stream>(Stream{current_device(), flags == 0});
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  return enter(__func__, Needs::init, [&] {
    return world().streams.erase(handle) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* out) {
  return with_stream(
      __func__, handle, [&](const auto& stream) { return give(out, context_of(stream->device)); },
      true);
}

CUresult cuStreamQuery(CUstream handle) {
  return with_stream(__func__, handle, [](const auto& stream) {
    return work_before(*stream).empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return with_stream(__func__, handle, [](const auto& stream) {
    await(work_before(*stream));
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* out) {
  const auto answer = [&](const auto& stream) {
    return give(
        out, stream->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
  };
  return with_stream(__func__, handle, answer, true);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  return with_stream(__func__, handle, [&](const auto& stream) {
    const Event* event = find_in(world().events, event_handle);
    if (event == nullptr) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    if (flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    enqueue(stream, nullptr, event->work);
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return with_stream(__func__, handle, [&](const auto& stream) {
    if (function == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    enqueue(stream, [=] { function(argument); });
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *out = new_handle<CUevent>();
    world().events[*out] = {current_device()};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy_v2(CUevent handle) {
  return enter(__func__, Needs::init, [&] {
    return world().events.erase(handle) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuEventRecord(CUevent event_handle, CUstream handle) {
  return with_stream(__func__, handle, [&](const auto& stream) {
    Event* event = find_in(world().events, event_handle);
    if (event == nullptr || event->device != stream->device) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    event->work = enqueue(stream, nullptr);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent handle) {
  const CUresult result = with_event(__func__, handle, [](const Event& event) {
    return !event.work || event.work->done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
  // Unlike a GPU, the model needs the core on which its caller spins.
  if (result == CUDA_ERROR_NOT_READY) {
    std::this_thread::yield();
  }
  return result;
}

CUresult cuEventSynchronize(CUevent handle) {
  return with_event(__func__, handle, [](const Event& event) {
    if (event.work) {
      await({event.work});
    }
    return CUDA_SUCCESS;
  });
}
