# An engine of the C library, and the task that drives it.
#
# No call into the library waits: operations are posted, and their ends come out of its queue.

# One operation at a time, and all that posting it needs. They are reused, so nothing allocates.
mutable struct Operation{E}
    const engine::E
    const number::UInt  # Its place in `engine.operations`.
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
    interruptible::Bool
    @atomic pending::Bool
    @atomic interrupted::Bool
end

mutable struct Engine
    handle::Handle
    const lock::ReentrantLock
    const watcher::FDWatcher
    const operations::Vector{Operation{Engine}}
    const spare::Vector{Operation{Engine}}
    const results::Vector{CResult}
    @atomic active_at::UInt64
    driver::Union{Task,Nothing}
end

const Op = Operation{Engine}
const Settings = Vector{Pair{String,String}}

# Waking from a sleep costs more than a whole remote call, so the driver polls for a while first.
const POLL_NS = 200_000
# Past this, it lets other processes have the core between polls.
const SELFISH_NS = 20_000

function Engine(settings::Settings)
    config = create(out -> @ccall libadverb.adv_config_create(out::Ref{Handle})::Int32)
    context = C_NULL
    try
        for (name, value) in settings
            check(@ccall libadverb.adv_config_set(config::Handle, name::Cstring,
                                                  value::Cstring)::Int32)
        end
        context = create() do out
            @ccall libadverb.adv_context_create(config::Handle, out::Ref{Handle})::Int32
        end
        doubts = unsafe_string(@ccall libadverb.adv_context_warnings(context::Handle)::Cstring)
        isempty(doubts) || @warn doubts
        return Engine(context)
    finally
        @ccall libadverb.adv_context_destroy(context::Handle)::Cvoid
        @ccall libadverb.adv_config_destroy(config::Handle)::Cvoid
    end
end

function Engine(context::Handle)
    handle = create() do out
        @ccall libadverb.adv_engine_create(context::Handle, 0::UInt32, out::Ref{Handle})::Int32
    end
    descriptor = check(@ccall libadverb.adv_engine_descriptor(handle::Handle)::Int32)
    engine = Engine(handle, ReentrantLock(), FDWatcher(RawFD(descriptor), true, false), Op[], Op[],
                    fill(CResult(), 32), time_ns(), nothing)
    start_driver(engine)
    # The exit that a signal causes takes over the current task, and removing workers needs a driver.
    atexit(() -> engine.driver === current_task() && start_driver(engine))
    return finalizer(say_goodbye, engine)
end

# The exit hook keeps an engine alive, so this runs only at exit, after every hook. Unlike
# adv_release, destroying lets peers take what was sent last.
function say_goodbye(engine::Engine)
    (islocked(engine.lock) || !trylock(engine.lock)) && return
    @ccall libadverb.adv_engine_destroy(engine.handle::Handle)::Cvoid
    engine.handle = C_NULL
    unlock(engine.lock)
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
@inline exclusively(f::F, engine::Engine) where {F} = disable_sigint(() -> @lock engine.lock f())

start_driver(engine::Engine) = engine.driver = errormonitor(@async drive(engine))

function drive(engine::Engine)
    while isopen(engine)
        # A block for each turn: waiting for a descriptor leaves interrupts disabled until its end.
        try
            take_turn(engine)
        catch error
            error isa InterruptException ? pass_interrupt_on() : isopen(engine) && rethrow()
        end
    end
end

function take_turn(engine::Engine)
    worked = exclusively(() -> poll!(engine), engine)
    worked && @atomic :monotonic engine.active_at = time_ns()
    idle = (time_ns() - @atomic :monotonic engine.active_at) % Int64
    if idle > POLL_NS && exclusively(() -> arm(engine), engine)
        wait(engine.watcher)
    else
        idle > SELFISH_NS && @ccall sched_yield()::Cint
        yield()
    end
    return
end

arm(engine::Engine) = check(@ccall libadverb.adv_engine_arm(engine.handle::Handle)::Int32) == OK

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
    note_error!(op, @ccall libadverb.adv_request_test(request::Handle,
                                                      op.result::Ref{CResult})::Int32)
    @ccall libadverb.adv_request_destroy(request::Handle)::Cvoid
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
