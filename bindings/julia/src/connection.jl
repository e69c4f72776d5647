# The IO that Distributed speaks over: a buffered byte stream on an endpoint.

# A remote call makes dozens of tiny writes. What is longer than this moves without a copy.
const BUFFER_BYTES = 32 << 10

mutable struct Connection <: IO
    const engine::Engine
    endpoint::Handle
    stream::Handle
    pid::Int  # The peer's, or -1 until that is known.
    open::Bool
    const input::Memory{UInt8}
    taken::Int
    filled::Int
    const output::Memory{UInt8}
    written::Int
    const write_lock::ReentrantLock
    interrupted::Bool  # The writer is owed an interrupt at the end of its message.
end

# Takes over the endpoint.
function Connection(engine::Engine, endpoint::Handle, pid::Int)
    stream = exclusively(engine) do
        out = Ref(C_NULL)
        # If the peer is gone already, the first read says so.
        @ccall libadverb.adv_stream_open(endpoint::Handle, 0::UInt32, out::Ref{Handle})::Int32
        out[]
    end
    return Connection(engine, endpoint, stream, pid, stream != C_NULL,
                      Memory{UInt8}(undef, BUFFER_BYTES), 0, 0,
                      Memory{UInt8}(undef, BUFFER_BYTES), 0, ReentrantLock(), false)
end

function dial(engine::Engine, address::String, pid::Int)
    with_operation(engine; interruptible=false) do op
        complete_whole(Returns(false), op) do
            post!(op) do options, result, request
                @ccall libadverb.adv_connect(engine.handle::Handle, address::Cstring,
                    options::Ref{COptions}, result::Ref{CResult}, request::Ref{Handle})::Int32
            end
        end
        Connection(engine, check(op).endpoint, pid)
    end
end

struct Listener
    engine::Engine
    handle::Handle
    address::String
end

function Listener(engine::Engine, host::String, port::Int=0)
    exclusively(engine) do
        handle = create() do out
            @ccall libadverb.adv_listen(engine.handle::Handle, "$host:$port"::Cstring,
                                        out::Ref{Handle})::Int32
        end
        address = @ccall libadverb.adv_listener_address(handle::Handle)::Cstring
        Listener(engine, handle, unsafe_string(address))
    end
end

# The address has a token that admits whoever shows it.
Base.show(io::IO, ::Listener) = print(io, "Adverb.Listener()")

function Base.close(listener::Listener)
    exclusively(listener.engine) do
        @ccall libadverb.adv_listener_destroy(listener.handle::Handle)::Cvoid
    end
end

function accept(listener::Listener)
    with_operation(listener.engine; interruptible=false) do op
        complete_whole(Returns(false), op) do
            post!(op) do options, result, request
                @ccall libadverb.adv_accept(listener.handle::Handle, options::Ref{COptions},
                                            result::Ref{CResult}, request::Ref{Handle})::Int32
            end
        end
        Connection(listener.engine, check(op).endpoint, -1)
    end
end

Base.show(io::IO, c::Connection) = print(io, "Adverb.Connection(", c.open ? "open" : "closed", ")")
Base.isopen(c::Connection) = c.open
Base.isreadable(c::Connection) = c.open || bytesavailable(c) > 0
Base.iswritable(c::Connection) = c.open

function Base.close(c::Connection)
    exclusively(c.engine) do
        mark_ended!(c)
        @ccall libadverb.adv_stream_destroy(c.stream::Handle)::Cvoid
        @ccall libadverb.adv_endpoint_destroy(c.endpoint::Handle)::Cvoid
        c.stream = c.endpoint = C_NULL
    end
    return
end

function mark_ended!(c::Connection)
    c.pid < 0 && (c.pid = Distributed.worker_id_from_socket(c))
    c.open = false
end

# The result of an operation with the peer, or the exception that Distributed's users expect.
function check(op::Op, c::Connection)
    if status(op) != OK && (has_lost_peer(op) || !c.open)
        throw(ProcessExitedException(c.pid < 0 ? Distributed.worker_id_from_socket(c) : c.pid))
    end
    return check(op)
end

# ---- Reading ----

# An interrupt in the reader would end the connection, so it waits for the next task that runs.
function Distributed.process_messages(input::Connection, output::Connection, incoming::Bool)
    return errormonitor(@async disable_sigint() do
        Distributed.message_handler_loop(input, output, incoming)
    end)
end

# Returns the number of bytes, which is short of what `flags` asks for only at the end.
function read_stream(c::Connection, data::Ptr{UInt8}, size::Int, flags::UInt32)
    with_operation(c.engine; interruptible=false) do op
        complete_whole(Returns(false), op) do
            post!(op; flags) do options, result, request
                @ccall libadverb.adv_stream_read(c.stream::Handle, data::Handle, size::Csize_t,
                    options::Ref{COptions}, result::Ref{CResult}, request::Ref{Handle})::Int32
            end
        end
        count = Int(op.result[].size)
        count == 0 || return count
        expected = status(op) == OK || has_lost_peer(op) || !c.open
        mark_ended!(c)
        expected || check(op)
        return 0
    end
end

@noinline function refill!(c::Connection)
    c.filled = c.taken = 0
    c.filled = GC.@preserve c read_stream(c, pointer(c.input), BUFFER_BYTES, UInt32(0))
    return c.filled > 0
end

Base.bytesavailable(c::Connection) = c.filled - c.taken
Base.eof(c::Connection) = bytesavailable(c) == 0 && !refill!(c)

function Base.peek(c::Connection, ::Type{UInt8})
    eof(c) && throw(EOFError())
    return @inbounds c.input[c.taken+1]
end

function Base.read(c::Connection, ::Type{UInt8})
    byte = peek(c, UInt8)
    c.taken += 1
    return byte
end

function read_up_to(c::Connection, data::Ptr{UInt8}, size::Int)
    done = 0
    while done < size
        if bytesavailable(c) == 0 && size - done >= BUFFER_BYTES
            return done + read_stream(c, data + done, size - done, FILL)
        end
        eof(c) && break
        count = min(size - done, bytesavailable(c))
        GC.@preserve c unsafe_copyto!(data + done, pointer(c.input) + c.taken, count)
        c.taken += count
        done += count
    end
    return done
end

function Base.unsafe_read(c::Connection, data::Ptr{UInt8}, size::UInt)
    read_up_to(c, data, Int(size)) == size || throw(EOFError())
    return
end

function Base.readbytes!(c::Connection, bytes::Vector{UInt8}, count::Int=length(bytes))
    count <= length(bytes) || return @invoke readbytes!(c::IO, bytes::AbstractArray{UInt8}, count)
    return GC.@preserve bytes read_up_to(c, pointer(bytes), count)
end

# ---- Writing ----

# Returns once the data has left, since the caller may go on to compute without yielding.
function write_stream(c::Connection, data::Ptr{UInt8}, size::Int)
    keep_interrupt() = !c.interrupted && (c.interrupted = true)
    with_operation(c.engine; interruptible=false) do op
        complete_whole(keep_interrupt, op) do
            post!(op) do options, result, request
                @ccall libadverb.adv_stream_write(c.stream::Handle, data::Handle, size::Csize_t,
                    options::Ref{COptions}, result::Ref{CResult}, request::Ref{Handle})::Int32
            end
            hurry(op)
        end
        check(op, c)
    end
    return
end

@noinline function Base.flush(c::Connection)
    size, c.written = c.written, 0
    size > 0 && GC.@preserve c write_stream(c, pointer(c.output), size)
    return
end

function Base.write(c::Connection, byte::UInt8)
    c.written == BUFFER_BYTES && flush(c)
    c.output[c.written+=1] = byte
    return 1
end

function Base.unsafe_write(c::Connection, data::Ptr{UInt8}, size::UInt)
    count = Int(size)
    c.written + count > BUFFER_BYTES && flush(c)
    at = c.written
    if at + count > BUFFER_BYTES
        write_stream(c, data, count)
    else
        GC.@preserve c unsafe_copyto!(pointer(c.output) + at, data, count)
        c.written = at + count
    end
    return count
end

# Distributed holds the lock for the length of a message. After half of one, the peer would read
# later messages as its rest, so interrupts wait until it is whole.
function Base.lock(c::Connection)
    lock(c.write_lock)
    Base.sigatomic_begin()
    return
end

function Base.unlock(c::Connection)
    interrupted, c.interrupted = c.interrupted, false
    unlock(c.write_lock)
    # Any other task may be delivering a result, where Distributed takes an exception for fatal.
    current_task() === Base.roottask || divert_interrupt()
    Base.sigatomic_end()
    interrupted && throw(InterruptException())
    return
end

function divert_interrupt()
    try
        reenable_sigint(Returns(nothing))
    catch error
        error isa InterruptException || rethrow()
        pass_interrupt_on()
    end
    return
end
