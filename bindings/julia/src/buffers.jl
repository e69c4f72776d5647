# From arrays and views to the memory that the library reads and writes.

# Shorter runs are copied side by side, which is cheaper than a segment for each.
const SHORTEST_SEGMENT = 4096

# Which memory the operation's segments are in, and the CUDA stream that it must follow.
struct Place
    memory::UInt32
    stream::Handle
end

const HOST = Place(MEMORY_HOST, C_NULL)

# Extensions add methods to these two. A device's array is contiguous if `locate` takes it.
is_on_device(::AbstractArray) = false
locate(array::AbstractArray) = is_contiguous(array) ? (Handle(pointer(array)), HOST) : nothing

function byte_count(array::AbstractArray{T}) where {T}
    isbitstype(T) && return length(array) * Base.aligned_sizeof(T)
    throw(ArgumentError("an array of $T cannot move in place, since its elements are not plain " *
                        "bits. Use `remotecall` or a `RemoteChannel`."))
end

is_strided(array::AbstractArray) = array isa StridedArray && !is_on_device(array)
is_contiguous(array::AbstractArray) =
    is_strided(array) && run_length(size(array), strides(array)) == length(array)

# How many elements lie side by side, from the first on. All later runs are as long.
function run_length(dims::Dims{N}, steps::Dims{N}) where {N}
    run = 1
    for axis in 1:N
        dims[axis] == 1 || steps[axis] == run || return prod(dims) == 0 ? 0 : run
        run *= dims[axis]
    end
    return run
end

# The offset of each run of an array that is not empty, in elements and in the array's order.
function run_offsets(dims::Dims{N}, steps::Dims{N}) where {N}
    run, reach = run_length(dims, steps), cumprod(dims)
    starts = CartesianIndices(ntuple(axis -> reach[axis] <= run ? 1 : dims[axis], Val(N)))
    return (offset_of(Tuple(start), steps) for start in starts)
end

offset_of(index::Tuple, steps::Tuple) = +(0, map((at, step) -> (at - 1) * step, index, steps)...)

# Fills `op.segments`, and calls `f` with their Place. The operation `reads` the array or `writes`
# it, or both; with `whole` it needs a single segment.
function with_segments(f::F, op::Op, array::AbstractArray{T}; reads::Bool=false,
                       writes::Bool=false, whole::Bool=false) where {F,T}
    bytes = byte_count(array)
    bytes == 0 || is_on_device(array) || touch_first(array, writes)
    empty!(op.segments)
    location = bytes == 0 ? (C_NULL, HOST) : locate(array)
    if location !== nothing
        push!(op.segments, CSegment(location[1], bytes))
        f(location[2])
    elseif is_on_device(array)
        dense = similar(array)
        reads && copyto!(dense, array)
        location = locate(dense)
        push!(op.segments, CSegment(location[1], bytes))
        op.temporary = dense
        f(location[2])
        writes && copyto!(array, dense)
    elseif !whole && is_strided(array) && run_bytes(array) >= SHORTEST_SEGMENT
        start, run = Handle(pointer(array)), run_bytes(array)
        for offset in run_offsets(size(array), strides(array))
            push!(op.segments, CSegment(start + offset * Base.aligned_sizeof(T), run))
        end
        f(HOST)
    else
        sizeof(op.packed) < bytes && (op.packed = Vector{UInt64}(undef, cld(bytes, 8)))
        packed = Ptr{T}(pointer(op.packed))
        reads && pack(packed, array)
        push!(op.segments, CSegment(packed, bytes))
        f(HOST)
        writes && unpack(array, packed)
    end
    return
end

# An array that cannot be read or written here, such as a range or an unknown device's, must fail
# before it has used up a message.
function touch_first(array::AbstractArray, writes::Bool)
    value = array[begin]
    writes && (array[begin] = value)
    return
end

run_bytes(array::AbstractArray{T}) where {T} =
    run_length(size(array), strides(array)) * Base.aligned_sizeof(T)

function pack(packed::Ptr{T}, array::AbstractArray{T}) where {T}
    for (at, index) in enumerate(eachindex(array))
        unsafe_store!(packed, @inbounds(array[index]), at)
    end
end

function unpack(array::AbstractArray{T}, packed::Ptr{T}) where {T}
    for (at, index) in enumerate(eachindex(array))
        @inbounds array[index] = unsafe_load(packed, at)
    end
end

# As `post!`, with the buffer's address and size as the first two arguments of `call`.
function post_segments!(call::F, op::Op, place::Place, flags::UInt32=UInt32(0)) where {F}
    (; segments) = op
    single = length(segments) == 1
    data = single ? segments[1].data : Handle(pointer(segments))
    size = single ? segments[1].size : Csize_t(length(segments))
    post!(op; flags=single ? flags : flags | SEGMENTS, place.memory, place.stream) do options, result, request
        call(data, size, options, result, request)
    end
end
