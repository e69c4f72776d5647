# Stands in for CUDA.jl, with its UUID and the few names that Adverb's extension uses. Arrays come
# from the driver's default stream-ordered pool, as CUDA.jl's do. Meant for the driver's model.
module CUDA

export CuArray, AnyCuArray

const libcuda = "libcuda.so.1"

check(result::Cint) = result == 0 || error("the driver gave the error $result")

function __init__()
    Base.Libc.Libdl.dlopen(ENV["CUDA_DRIVER"])
    check(@ccall libcuda.cuInit(0::Cuint)::Cint)
    check(@ccall libcuda.cuDevicePrimaryCtxRetain(CONTEXT::Ref{Ptr{Cvoid}}, 0::Cint)::Cint)
    check(@ccall libcuda.cuCtxSetCurrent(CONTEXT[]::Ptr{Cvoid})::Cint)
    non_blocking = 1
    check(@ccall libcuda.cuStreamCreate(STREAM::Ref{Ptr{Cvoid}}, non_blocking::Cuint)::Cint)
end

struct CuStream
    handle::Ptr{Cvoid}
end

const CONTEXT = Ref(C_NULL)
const STREAM = Ref(C_NULL)

stream() = CuStream(STREAM[])
synchronize() = check(@ccall libcuda.cuStreamSynchronize(STREAM[]::Ptr{Cvoid})::Cint)

# Holds up the stream, as a long kernel would.
function delay(microseconds::Integer)
    check(@ccall libcuda.cuLaunchHostFunc(STREAM[]::Ptr{Cvoid}, cglobal(:usleep)::Ptr{Cvoid},
                                          microseconds::UInt)::Cint)
end

primitive type CuPtr{T} 64 end
Base.UInt(pointer::CuPtr) = reinterpret(UInt, pointer)

# It is never freed, and has no `getindex`: the processor must not touch it.
struct CuArray{T,N} <: DenseArray{T,N}
    address::UInt
    dims::Dims{N}
end

const CuView{T,N} = SubArray{T,N,<:CuArray}
const AnyCuArray{T,N} = Union{CuArray{T,N},CuView{T,N}}

function Base.similar(::CuArray, ::Type{T}, dims::Dims{N}) where {T,N}
    address = Ref(UInt(0))
    check(@ccall libcuda.cuMemAllocAsync(address::Ref{UInt}, (prod(dims) * sizeof(T))::Csize_t,
                                         STREAM[]::Ptr{Cvoid})::Cint)
    return CuArray{T,N}(address[], dims)
end

Base.size(array::CuArray) = array.dims
Base.pointer(array::CuArray{T}) where {T} = reinterpret(CuPtr{T}, array.address)

function enqueue_copy(to::UInt, from::UInt, bytes::Int)
    check(@ccall libcuda.cuMemcpyAsync(to::UInt, from::UInt, bytes::Csize_t, STREAM[]::Ptr{Cvoid})::Cint)
end

function CuArray(host::Array{T,N}) where {T,N}
    array = similar(CuArray{T,1}(0, (0,)), T, size(host))
    GC.@preserve host (enqueue_copy(array.address, UInt(pointer(host)), sizeof(host)); synchronize())
    return array
end

function Base.Array(array::CuArray{T}) where {T}
    host = Array{T}(undef, size(array))
    GC.@preserve host (enqueue_copy(UInt(pointer(host)), array.address, sizeof(host)); synchronize())
    return host
end

addresses(array::CuArray{T}) where {T} = array.address .+ sizeof(T) .* (LinearIndices(array) .- 1)
addresses(part::CuView) = addresses(parent(part))[parentindices(part)...]

# These return before the data has moved, as kernels do.
function Base.copyto!(to::CuArray{T}, from::CuArray{T}) where {T}
    enqueue_copy(to.address, from.address, length(from) * sizeof(T))
    return to
end

function Base.copyto!(to::AnyCuArray{T}, from::AnyCuArray{T}) where {T}
    foreach((there, here) -> enqueue_copy(there, here, sizeof(T)), addresses(to), addresses(from))
    return to
end

end
