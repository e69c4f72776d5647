# What the package needs of adverb.h.

# The soname: once `load_library` has opened a file, the loader knows it by this name.
const libadverb = "libadverb.so.0"
const Handle = Ptr{Cvoid}

const OK = Int32(0)
const PENDING = Int32(1)
const ERR_CLOSED = Int32(-8)
const ERR_PEER_LOST = Int32(-9)

const QUEUE = UInt32(1 << 1)
const SEGMENTS = UInt32(1 << 2)
const FILL = UInt32(1 << 5)
const UNDOABLE = UInt32(1 << 6)

const MEMORY_HOST = UInt32(1)
const MEMORY_CUDA = UInt32(2)

const RIGHT_READ = UInt32(1 << 0)
const RIGHT_WRITE = UInt32(1 << 1)

const BROADCAST = UInt32(1)
const REDUCE = UInt32(2)
const ALLREDUCE = UInt32(3)

Base.@kwdef struct COptions
    struct_size::UInt32 = sizeof(COptions)
    flags::UInt32 = 0
    channel::UInt32 = 0
    memory::UInt32 = MEMORY_HOST
    ignore::UInt64 = 0
    notify_tag::UInt64 = 0
    region::Handle = C_NULL
    user_data::UInt = 0
    callback::Handle = C_NULL
    stream::Handle = C_NULL
end

Base.@kwdef struct CResult
    struct_size::UInt32 = sizeof(CResult)
    status::Int32 = OK
    size::UInt64 = 0
    tag::UInt64 = 0
    value::UInt64 = 0
    endpoint::Handle = C_NULL
    user_data::UInt = 0
    error::Ptr{UInt8} = C_NULL
    protocol::Int32 = 0
    owns_endpoint::UInt32 = 0
end

Base.@kwdef struct CPath
    struct_size::UInt32 = sizeof(CPath)
    transport::Ptr{UInt8} = C_NULL
    device::Ptr{UInt8} = C_NULL
    description::Ptr{UInt8} = C_NULL
    why::Ptr{UInt8} = C_NULL
    peer::Ptr{UInt8} = C_NULL
    chunked_from::UInt64 = 0
    rendezvous_from::UInt64 = 0
    chunk_bytes::UInt64 = 0
end

struct CSegment
    data::Handle
    size::Csize_t
end

struct CRange
    data::Handle
    size::Csize_t
    offset::UInt64
end

const CKey = NTuple{16,UInt64}

Base.@kwdef struct CGroupOptions
    struct_size::UInt32 = sizeof(CGroupOptions)
    name::Ptr{UInt8} = C_NULL
    timeout_ns::Int64 = 0
end

Base.@kwdef struct CCollective
    struct_size::UInt32 = sizeof(CCollective)
    operation::UInt32 = 0
    type::UInt32 = 0
    reduction::UInt32 = 0
    root::UInt32 = 0
    input::Handle = C_NULL
    output::Handle = C_NULL
    count::UInt64 = 0
    counts::Ptr{UInt64} = C_NULL
    output_counts::Ptr{UInt64} = C_NULL
end

"""
    AdverbError <: Exception

A failure of Adverb. `msg` gives its subject, cause and remedy. `status` is the C library's
`adv_status`, or 0 if the failure is the package's own.
"""
struct AdverbError <: Exception
    status::Int32
    msg::String
end

AdverbError(msg::AbstractString) = AdverbError(OK, msg)

Base.showerror(io::IO, error::AdverbError) = print(io, "AdverbError: ", error.msg)

# The message belongs to the thread, so nothing may yield between a call and its check.
function check(status::Int32)
    status >= 0 && return status
    throw(AdverbError(status, unsafe_string(@ccall libadverb.adv_last_error()::Cstring)))
end

# Calls a function whose last argument takes a new handle.
function create(call::F) where {F}
    handle = Ref{Handle}(C_NULL)
    check(call(handle))
    return handle[]
end
