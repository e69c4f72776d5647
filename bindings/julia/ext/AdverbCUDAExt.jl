# Lets the transfers and collectives take CUDA.jl's arrays, from any of its memory pools.
module AdverbCUDAExt

using Adverb: Adverb, Handle, MEMORY_CUDA, Place
using CUDA: CUDA, AnyCuArray, CuArray

# CU_STREAM_LEGACY. To the library, a null stream would mean that there is none to follow.
const LEGACY_STREAM = Handle(1)

Adverb.is_on_device(::AnyCuArray) = true

# A contiguous view of a CuArray is a CuArray. Taking its pointer waits for any other stream that
# has used it, so what is left to follow is this task's.
function Adverb.locate(array::CuArray)
    data = Handle(UInt(pointer(array)))
    stream = Handle(CUDA.stream().handle)
    return data, Place(MEMORY_CUDA, stream == C_NULL ? LEGACY_STREAM : stream)
end

Adverb.await_device(::CuArray) = CUDA.synchronize()

end
