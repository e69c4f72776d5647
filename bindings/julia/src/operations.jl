# Posting an operation and waiting for it, as a task that may be interrupted at any time.

function new_operation(engine::Engine, interruptible::Bool)
    op = Op(engine, length(engine.operations) + 1, interruptible, Ref(COptions()), Ref(CResult()),
            Ref(C_NULL), Base.Event(true), CSegment[], CRange[], UInt64[], nothing, "", false,
            false, false, false)
    push!(engine.operations, op)
    return op
end

# A buffer or a list that is longer than this is not kept for the next operation.
const MOST_KEPT_BYTES = 16 << 20

# Lends `f` an operation. However `f` ends, the library has let go of its buffers afterwards.
function with_operation(f::F, engine::Engine; interruptible::Bool=true) where {F}
    is_taken_over(engine) && survive_takeover(engine)
    spare = interruptible ? engine.spare_transfers : engine.spare_others
    op = exclusively(engine) do
        taken = isempty(spare) ? new_operation(engine, interruptible) : pop!(spare)
        taken.posted = false
        @atomic taken.interrupted = false
        taken
    end
    try
        return f(op)
    finally
        exclusively(engine) do
            if op.undoable || @atomic op.pending
                # This aborts the endpoint if the peer is at work on the buffer.
                @ccall gc_safe=true libadverb.adv_request_destroy(op.request[]::Handle)::Cvoid
                @atomic op.pending = false
                op.undoable = false
            end
            sizeof(op.packed) > MOST_KEPT_BYTES && (op.packed = UInt64[])
            sizeof(op.ranges) > MOST_KEPT_BYTES && sizehint!(empty!(op.ranges), 0)
            op.temporary = nothing
            push!(spare, op)
        end
    end
end

# `call` takes the last three arguments of a posting function. True if the operation has ended.
function post!(call::F, op::Op; flags::UInt32=UInt32(0), ignore::UInt64=UInt64(0),
               memory::UInt32=MEMORY_HOST, stream::Handle=C_NULL) where {F}
    exclusively(op.engine) do
        op.options[] = COptions(; flags=flags | QUEUE, user_data=op.number, ignore, memory, stream)
        status = call(op.options, op.result, op.request)::Int32
        note_error!(op, status)
        op.posted = true
        op.undoable = status == PENDING && flags & UNDOABLE != 0
        @atomic op.pending = status == PENDING
        rouse(op.engine)
        return status != PENDING
    end
end

# Often one round of progress ends what was just posted, which saves two task switches.
function hurry(op::Op)
    (@atomic op.pending) && exclusively(() -> isopen(op.engine) && poll!(op.engine), op.engine)
    return
end

function Base.wait(op::Op)
    while true
        # Also if it has ended: an interrupt often arrives in the call that ends it.
        (@atomicswap op.interrupted = false) && throw(InterruptException())
        (@atomic op.pending) || return
        wait(op.wake)
    end
end

# Runs `post`, which posts `op`, and waits. After an interrupt, `withdraw` makes the operation end
# soon without harm to its connection. Only a second interrupt does not wait for that.
function complete(post::F, withdraw::W, op::Op) where {F,W}
    try
        post()
        hurry(op)
        wait(op)
    catch
        (@atomic op.pending) && withdraw()
        wait(op)
        rethrow()
    end
end

function cancel(op::Op)
    exclusively(op.engine) do
        (@atomic op.pending) && @ccall libadverb.adv_request_cancel(op.request[]::Handle)::Int32
    end
    return
end

# Makes a receive end soon as cancelled, and leaves its message for the next, even if it has ended.
function undo(op::Op)
    exclusively(op.engine) do
        op.undoable || return
        @ccall gc_safe=true libadverb.adv_request_undo(op.request[]::Handle)::Int32
        rouse(op.engine)
    end
    return
end

status(op::Op) = op.result[].status
has_lost_peer(op::Op) = status(op) in (ERR_CLOSED, ERR_PEER_LOST)
check(op::Op) = status(op) == OK ? op.result[] : throw(AdverbError(status(op), op.error))

# Julia throws an interrupt into whichever task ran last, and that is often one of this package's.
# On the master it is meant for the main program, and on a worker for what waits in a transfer.
function pass_interrupt_on()
    if myid() == 1
        schedule(Base.roottask, InterruptException(); error=true)
        return
    end
    for engine in engines()
        exclusively(engine) do
            for op in engine.operations
                op.interruptible || continue
                @atomic op.interrupted = true
                notify(op.wake)
            end
        end
    end
end

# Posts and waits on behalf of Distributed, which does not survive an exception in mid-message.
# `keep` says whether the caller will throw an interrupt later that was meant for this task.
function complete_whole(post::F, keep::K, op::Op) where {F,K}
    while true
        try
            op.posted || post()
            wait(op)
            return
        catch error
            error isa InterruptException || rethrow()
            current_task() === Base.roottask ? keep() || rethrow() : pass_interrupt_on()
        end
    end
end
