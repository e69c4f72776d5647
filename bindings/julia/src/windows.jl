# Reading and writing an array of another process.

"""
    Adverb.Window{T,N}

An array that its process has passed to [`expose`](@ref). A window is a plain value: send it to any
process, for [`put!`](@ref) and [`get!`](@ref). `view(window, indices...)` takes integers, ranges and
`:`, and gives a window on that part. `close(window)`, on any process, ends all use of the array.
"""
struct Window{T,N}
    owner::Int
    key::CKey
    offset::Int  # This and `strides` count elements.
    dims::Dims{N}
    strides::Dims{N}
end

# What keeps each exposed array's memory alive, and the engine that has exposed it.
const EXPOSED = Base.Lockable(Dict{CKey,Tuple{Engine,Any}}())

"""
    Adverb.expose(array; writable = true) -> Window

Let other processes read a contiguous array, and write it if it is `writable`, until the
[`Window`](@ref) is closed. That keeps the array alive. It must not be resized meanwhile.
"""
function expose(array::AbstractArray{T,N}; writable::Bool=true) where {T,N}
    bytes = byte_count(array)
    location = locate(array)
    location === nothing && throw(ArgumentError(
        "only a contiguous array can be exposed. Expose its parent, and take a view of the window."))
    (; engine) = node()
    rights = writable ? RIGHT_READ | RIGHT_WRITE : RIGHT_READ
    key = Ref{CKey}()
    await_device(array)
    exclusively(engine) do
        GC.@preserve array check(@ccall libadverb.adv_expose(engine.handle::Handle,
            location[1]::Handle, bytes::Csize_t, rights::UInt32, key::Ref{CKey})::Int32)
    end
    # A vector that is resized lets go of its memory.
    owner = is_on_device(array) ? array : (array, Base.cconvert(Ptr{T}, array))
    @lock EXPOSED EXPOSED[][key[]] = (engine, owner)
    return Window{T,N}(myid(), key[], 0, size(array), Base.size_to_strides(1, size(array)...))
end

# Returns when the device has done the work that was queued for the array.
await_device(::AbstractArray) = nothing

function Base.close(window::Window)
    try
        remotecall_fetch(revoke, window.owner, window.key)
    catch error
        error isa ProcessExitedException || rethrow()
    end
    return
end

function revoke(key::CKey)
    @lock EXPOSED if haskey(EXPOSED[], key)
        engine = EXPOSED[][key][1]
        # In one step, so that no interrupt leaves the memory exposed and free.
        exclusively(engine) do
            isopen(engine) &&
                check(@ccall libadverb.adv_revoke(engine.handle::Handle, key::Ref{CKey})::Int32)
            delete!(EXPOSED[], key)
        end
    end
    return
end

Base.eltype(::Type{<:Window{T}}) where {T} = T
Base.size(window::Window) = window.dims
Base.size(window::Window, axis::Integer) = length(axes(window, axis))
Base.length(window::Window) = prod(window.dims)
Base.axes(window::Window, axis::Integer) = axes(CartesianIndices(window.dims), axis)
Base.firstindex(::Window, _...) = 1
Base.lastindex(window::Window) = length(window)
Base.lastindex(window::Window, axis::Integer) = last(axes(window, axis))

Base.show(io::IO, window::Window{T}) where {T} =
    print(io, Base.dims2string(window.dims), " Adverb.Window of ", T, " on process ", window.owner)

const WindowIndex = Union{Integer,AbstractRange{<:Integer},Colon}

function Base.view(window::Window{T,N}, indices::Vararg{WindowIndex,N}) where {T,N}
    whole = CartesianIndices(window.dims)
    chosen = to_indices(whole, indices)
    checkbounds(Bool, whole, chosen...) || throw(BoundsError(window, indices))
    skipped = offset_of(map(first, chosen), window.strides)
    dims, strides = kept_axes(chosen, window.strides)
    return Window{T,length(dims)}(window.owner, window.key, window.offset + skipped, dims, strides)
end

kept_axes(::Tuple{}, ::Tuple{}) = (), ()
function kept_axes(indices::Tuple, strides::Tuple)
    dims, steps = kept_axes(Base.tail(indices), Base.tail(strides))
    index = first(indices)
    index isa Integer && return dims, steps
    return (Int(length(index)), dims...), (Int(step(index)) * first(strides), steps...)
end

"""
    Adverb.put!(window, array) -> window

Copy an array or a view into a [`Window`](@ref) of the same length and element type, and return when
it is there. Other tasks run meanwhile.
"""
function put!(window::Window, array::AbstractArray)
    access(window, array; writes_window=true)
    return window
end

"""
    Adverb.get!(array, window) -> array

Copy a [`Window`](@ref) into an array or a view of the same length and element type. Other tasks run
meanwhile.
"""
function get!(array::AbstractArray, window::Window)
    access(window, array; writes_window=false)
    return array
end

function access(window::Window{T}, array::AbstractArray; writes_window::Bool) where {T}
    eltype(array) === T ||
        throw(ArgumentError("the window holds $T, and the array holds $(eltype(array))."))
    length(array) == length(window) || throw(DimensionMismatch(
        "the window has $(length(window)) elements, and the array has $(length(array))."))
    byte_count(array) == 0 && return
    c = connection_to(window.owner)
    GC.@preserve array with_operation(c.engine) do op
        with_segments(op, array; reads=writes_window, writes=!writes_window) do place
            pair_up!(op.ranges, op.segments, window)
            complete(() -> post_access!(op, c, window.key, place, writes_window), Returns(nothing), op)
            check(op, c)
        end
    end
    return
end

function post_access!(op::Op, c::Connection, key::CKey, place::Place, writes::Bool)
    (; ranges) = op
    post!(op; place.memory, place.stream) do options, result, request
        if writes
            @ccall libadverb.adv_write(c.endpoint::Handle, key::Ref{CKey}, ranges::Ptr{CRange},
                length(ranges)::Csize_t, options::Ref{COptions}, result::Ref{CResult},
                request::Ref{Handle})::Int32
        else
            @ccall libadverb.adv_read(c.endpoint::Handle, key::Ref{CKey}, ranges::Ptr{CRange},
                length(ranges)::Csize_t, options::Ref{COptions}, result::Ref{CResult},
                request::Ref{Handle})::Int32
        end
    end
end

# Cuts the transfer wherever a run ends on either side. All segments are equally long.
function pair_up!(ranges::Vector{CRange}, segments::Vector{CSegment}, window::Window{T}) where {T}
    empty!(ranges)
    element = Base.aligned_sizeof(T)
    run, segment = run_length(window.dims, window.strides) * element, Int(segments[1].size)
    done = 0
    for offset in run_offsets(window.dims, window.strides)
        there = (window.offset + offset) * element
        stop = there + run
        while there < stop
            index, within = divrem(done, segment)
            size = min(stop - there, segment - within)
            push!(ranges, CRange(segments[index+1].data + within, size, there))
            there += size
            done += size
        end
    end
end
