# An engine of the C library, and the task that drives it.
#
# No call into the library waits: operations are posted, and their ends come out of its queue.

# One operation at a time, and all that posting it needs. They are reused, so nothing allocates.
mutable struct Operation{E}
    const engine::E
    const number::UInt  # Its place in `engine.operations`.
    const interruptible::Bool  # It serves the program's own transfers, and not Distributed.
    const options::Base.RefValue{COptions}
    const result::Base.RefValue{CResult}
    const request::Base.RefValue{Handle}
    const wake::Base.Event
    const segments::Vector{CSegment}
    const ranges::Vector{CRange}
    packed::Vector{UInt64}
    temporary::Any  # A device's array that is in use as a buffer.
    error::String
    posted::Bool
    undoable::Bool  # Its request outlives its end, so that it can still give its message back.
    @atomic pending::Bool
    @atomic interrupted::Bool
end

mutable struct Engine
    handle::Handle
    const lock::ReentrantLock
    const watcher::FDWatcher
    const operations::Vector{Operation{Engine}}
    # Kept apart, so that buffers for packing do not spread over the readers of all connections.
    const spare_transfers::Vector{Operation{Engine}}
    const spare_others::Vector{Operation{Engine}}
    const results::Vector{CResult}
    @atomic active_at::UInt64
    yielded_at::UInt64
    driver::Union{Task,Nothing}
    asleep::Bool
    abandoned::Bool  # By an exit that a signal has caused.
end

const Op = Operation{Engine}
const Settings = Vector{Pair{String,String}}

# Waking from a sleep costs more than a whole remote call, so the driver polls for a while first.
const POLL_NS = 200_000
# Past this, it lets other processes have the core between polls.
const SELFISH_NS = 20_000
# Under steady traffic, it lets Julia look for timers and other I/O this often.
const EVENTS_NS = 100_000

function with_config(f::F, settings::Settings) where {F}
    config = create(out -> @ccall libadverb.adv_config_create(out::Ref{Handle})::Int32)
    try
        for (name, value) in settings
            check(@ccall libadverb.adv_config_set(config::Handle, name::Cstring,
                                                  value::Cstring)::Int32)
        end
        return f(config)
    finally
        @ccall libadverb.adv_config_destroy(config::Handle)::Cvoid
    end
end

# The value that an engine would use, which may come from the environment.
function setting(name::String, settings::Settings)
    with_config(settings) do config
        text = create() do out
            @ccall libadverb.adv_config_get(config::Handle, name::Cstring, out::Ref{Handle})::Int32
        end
        unsafe_string(Ptr{UInt8}(text))
    end
end

function Engine(settings::Settings)
    context = with_config(settings) do config
        create(out -> @ccall libadverb.adv_context_create(config::Handle, out::Ref{Handle})::Int32)
    end
    try
        doubts = unsafe_string(@ccall libadverb.adv_context_warnings(context::Handle)::Cstring)
        isempty(doubts) || @warn doubts
        return Engine(context)
    finally
        @ccall libadverb.adv_context_destroy(context::Handle)::Cvoid
    end
end

function Engine(context::Handle)
    handle = create() do out
        @ccall libadverb.adv_engine_create(context::Handle, 0::UInt32, out::Ref{Handle})::Int32
    end
    descriptor = check(@ccall libadverb.adv_engine_descriptor(handle::Handle)::Int32)
    engine = Engine(handle, ReentrantLock(), FDWatcher(RawFD(descriptor), true, false), Op[], Op[],
                    Op[], fill(CResult(), 32), time_ns(), 0, nothing, false, false)
    start_driver(engine)
    atexit(() -> exit_hook(engine))
    return finalizer(say_goodbye, engine)
end

Base.isopen(engine::Engine) = engine.handle != C_NULL

function Base.close(engine::Engine)
    exclusively(engine) do
        close(engine.watcher)
        @ccall libadverb.adv_engine_destroy(engine.handle::Handle)::Cvoid
        engine.handle = C_NULL
        foreach(op -> (@atomic op.pending) && collect_result!(op), engine.operations)
    end
end

# Every call into the library is inside this: one caller at a time, and never cut short.
@inline function exclusively(f::F, engine::Engine) where {F}
    disable_sigint() do
        @lock engine.lock engine.abandoned ? throw(AdverbError("this process is exiting.")) : f()
    end
end

start_driver(engine::Engine) = engine.driver = errormonitor(@async drive(engine))

function drive(engine::Engine)
    interrupted = false
    while isopen(engine)
        try
            if interrupted
                pass_interrupt_on()
                interrupted = false
                yield()  # What it has woken must run before this sleeps. See `rouse`.
            end
            while isopen(engine)
                take_turn(engine)
            end
        catch error
            interrupted = error isa InterruptException
            interrupted || isopen(engine) && rethrow()
        end
    end
end

function take_turn(engine::Engine)
    worked = exclusively(engine) do
        engine.asleep = false
        poll!(engine)
    end
    worked && @atomic :monotonic engine.active_at = time_ns()
    now = time_ns()
    idle = (now - @atomic :monotonic engine.active_at) % Int64
    if idle > POLL_NS && exclusively(() -> arm(engine), engine)
        # Waiting for a descriptor leaves interrupts disabled until the end of such a block.
        try
            wait(engine.watcher)
        catch
            rethrow()
        end
    elseif idle > SELFISH_NS || now - engine.yielded_at > EVENTS_NS
        idle > SELFISH_NS && @ccall sched_yield()::Cint
        engine.yielded_at = now
        yield()
    else
        yield_to_waiting()
    end
    return
end

# As `yield`, but without the system call that looks for timers and other I/O.
function yield_to_waiting()
    queue = Base.workqueue_for(Threads.threadid())
    isempty(queue) && return
    try
        Base.enq_work(current_task())
        Base.poptask(queue)
        Base.try_yieldto(Base.ensure_rescheduled)
    catch
        Base.list_deletefirst!(queue, current_task())
        rethrow()
    end
    return
end

function arm(engine::Engine)
    return engine.asleep = check(@ccall libadverb.adv_engine_arm(engine.handle::Handle)::Int32) == OK
end

# Makes the driver poll for a while. So it is also the last task to run before the thread sleeps,
# and gets the interrupts that a task in mid-message would hold back. The caller holds the engine.
function rouse(engine::Engine)
    @atomic :monotonic engine.active_at = time_ns()
    engine.asleep && @ccall libadverb.adv_engine_wake(engine.handle::Handle)::Cvoid
    engine.asleep = false
    return
end

# Makes progress, and wakes the tasks whose operations have ended. True if anything happened.
function poll!(engine::Engine)
    (; handle, results) = engine
    # It may copy megabytes, which must not hold up a collection that another thread wants.
    worked = check(@ccall gc_safe=true libadverb.adv_engine_progress(handle::Handle)::Int32) > 0
    count = check(@ccall gc_safe=true libadverb.adv_engine_poll(
        handle::Handle, results::Ptr{CResult}, length(results)::Csize_t)::Int32)
    for index in 1:count
        collect_result!(engine.operations[results[index].user_data])
    end
    return worked || count > 0
end

function collect_result!(op::Op)
    request = op.request[]
    if op.undoable
        # Taking the result would make it final.
        op.result[] = CResult()
        note_error!(op, @ccall libadverb.adv_request_test(request::Handle, C_NULL::Handle)::Int32)
    else
        note_error!(op, @ccall libadverb.adv_request_test(request::Handle,
                                                          op.result::Ref{CResult})::Int32)
        @ccall libadverb.adv_request_destroy(request::Handle)::Cvoid
    end
    @atomic op.pending = false
    notify(op.wake)
    return
end

function note_error!(op::Op, status::Int32)
    status < 0 || return
    op.error = unsafe_string(@ccall libadverb.adv_last_error()::Cstring)
    op.result[] = CResult(; status, op.result[].value)
    return
end
