# Sending into existing arrays.
#
# The low half of a message's tag is the user's. The high half numbers the message, so that its
# sender can have it discarded: cancelling it here would abort Distributed's connection.

const SERIAL_BITS = 0xffff_ffff_0000_0000
const MESSAGES_SENT = Threads.Atomic{UInt64}(0)

function user_tag(tag::Integer)
    0 <= tag <= typemax(UInt32) && return UInt64(tag)
    throw(ArgumentError("a tag must be from 0 to $(typemax(UInt32)), and this is $tag."))
end

"""
    Adverb.send(array, pid; tag = 0)

Send the elements of an array or a view to process `pid`, which calls [`recv!`](@ref). It returns
when the array may be changed again; from 64 KiB on, that waits for the receiver. Other tasks run
meanwhile. Messages with one tag arrive in order.
"""
function send(array::AbstractArray, pid::Integer; tag::Integer=0)
    full_tag = user_tag(tag) | Threads.atomic_add!(MESSAGES_SENT, UInt64(1)) << 32
    c = connection_to(Int(pid))
    withdraw() = c.open && remote_do(discard, pid, myid(), full_tag)
    GC.@preserve array with_operation(c.engine) do op
        with_segments(op, array; reads=true) do place
            complete(withdraw, op) do
                post_segments!(op, place) do data, size, options, result, request
                    @ccall libadverb.adv_send(c.endpoint::Handle, full_tag::UInt64, data::Handle,
                        size::Csize_t, options::Ref{COptions}, result::Ref{CResult},
                        request::Ref{Handle})::Int32
                end
            end
            check(op, c)
        end
    end
    return
end

"""
    Adverb.recv!(array, pid; tag = 0) -> array

Fill an array or a view with what process `pid` has passed to [`send`](@ref) with this tag. Other
tasks run meanwhile. If the two differ in their number of bytes it throws a `DimensionMismatch`, and
the message stays for another call. So does the message of a call that is interrupted.
"""
function recv!(array::AbstractArray, pid::Integer; tag::Integer=0)
    wanted, bytes = user_tag(tag), byte_count(array)
    c = connection_from(Int(pid))
    GC.@preserve array with_operation(c.engine) do op
        try
            with_segments(op, array; writes=true) do place
                # A message of another length must stay, so the receive follows a probe.
                while !receive_waiting(op, c, wanted, bytes, place)
                    complete(() -> probe!(op, c, wanted, SERIAL_BITS), () -> cancel(op), op)
                    check(op, c)
                end
            end
        catch
            undo(op)
            rethrow()
        end
    end
    return array
end

function probe!(op::Op, c::Connection, tag::UInt64, ignore::UInt64)
    post!(op; ignore) do options, result, request
        @ccall libadverb.adv_probe(c.endpoint::Handle, tag::UInt64, options::Ref{COptions},
                                   result::Ref{CResult}, request::Ref{Handle})::Int32
    end
end

# The oldest matching message that has arrived, or nothing. The caller holds the engine.
function look(op::Op, c::Connection, tag::UInt64, ignore::UInt64)
    op.options[] = COptions(; ignore)
    status = @ccall libadverb.adv_probe(c.endpoint::Handle, tag::UInt64, op.options::Ref{COptions},
                                        op.result::Ref{CResult}, C_NULL::Handle)::Int32
    return status == OK ? op.result[] : nothing
end

# Receives a message if one has arrived, and says whether.
function receive_waiting(op::Op, c::Connection, tag::UInt64, bytes::Int, place::Place)
    op.posted = false
    complete(() -> undo(op), op) do
        exclusively(c.engine) do
            message = look(op, c, tag, SERIAL_BITS)
            message === nothing && return
            message.size == bytes || throw(DimensionMismatch(
                "the message with tag $tag has $(message.size) bytes, and the array has $bytes."))
            post_segments!(op, place, UNDOABLE) do data, size, options, result, request
                @ccall libadverb.adv_recv(c.endpoint::Handle, message.tag::UInt64, data::Handle,
                    size::Csize_t, options::Ref{COptions}, result::Ref{CResult},
                    request::Ref{Handle})::Int32
            end
            return
        end
    end
    op.posted && check(op, c)
    return op.posted
end

# Drops a message unless it has been received. A receive into nothing ends the send.
function discard(pid::Int, tag::UInt64)
    c = connection_from(pid)
    with_operation(c.engine) do op
        exclusively(c.engine) do
            look(op, c, tag, UInt64(0)) === nothing && return
            @ccall libadverb.adv_recv(c.endpoint::Handle, tag::UInt64, C_NULL::Handle, 0::Csize_t,
                                      C_NULL::Handle, C_NULL::Handle, C_NULL::Handle)::Int32
            return
        end
    end
end
