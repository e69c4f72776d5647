# The end of the process.

# The exit that a signal causes takes over the current task, wherever that is, and runs the exit
# hooks on it.
is_in_library(engine::Engine) = (@atomic engine.lock.locked_by) === current_task()
is_driver(engine::Engine) = engine.driver === current_task()
is_taken_over(engine::Engine) = is_in_library(engine) || is_driver(engine)

# For each operation: the program's own hooks come before the package's, and may call workers.
@noinline function survive_takeover(engine::Engine)
    free_watcher(engine)
    is_in_library(engine) ? abandon(engine) : start_driver(engine)
    return
end

# Removing the workers one by one would resume the program's tasks amid the exit.
exit_hook(engine::Engine) = (free_watcher(engine) || is_taken_over(engine)) && abandon(engine)

# The watcher holds a spin lock across system calls, where signals tend to strike, and its finalizer
# would wait for that for ever. An owner that is alive keeps it for microseconds.
function free_watcher(engine::Engine)
    (; lock) = engine.watcher.watcher.notify
    for _ in 1:100
        islocked(lock) || return false
        Libc.systemsleep(0.001)
    end
    unlock(lock)
    return true
end

const LONGEST_EXIT_SECONDS = 20

# Nothing uses the engine again. Workers exit when they lose the master, unless they are busy.
function abandon(engine::Engine)
    engine.abandoned && return
    engine.abandoned = true
    # The lock is taken for good, which stops the other tasks.
    if !is_in_library(engine) && trylock(engine.lock)
        @ccall libadverb.adv_engine_destroy(engine.handle::Handle)::Cvoid
    else
        # Only this process's end can tell the workers, and a cluster manager may wait for theirs.
        @ccall alarm(LONGEST_EXIT_SECONDS::Cuint)::Cuint
    end
    cut_off = Int[]
    for worker in Distributed.PGRP.workers
        worker isa Distributed.Worker && isdefined(worker, :r_stream) || continue
        worker.r_stream isa Connection && worker.r_stream.engine === engine || continue
        Distributed.set_worker_state(worker, Distributed.W_TERMINATED)
        push!(cut_off, worker.id)
    end
    union!(Distributed.map_del_wrkr, cut_off)
    myid() == 1 && Distributed.interrupt(cut_off)
    return
end

# The exit hook keeps an engine alive, so this finalizer runs only at exit, after every hook. Unlike
# adv_release, destroying lets peers take what was sent last.
function say_goodbye(engine::Engine)
    (islocked(engine.lock) || !trylock(engine.lock)) && return
    @ccall libadverb.adv_engine_destroy(engine.handle::Handle)::Cvoid
    engine.handle = C_NULL
    unlock(engine.lock)
end
