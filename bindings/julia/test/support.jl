# Shared by the tests, on the master and on the workers.

const MiB = 1 << 20

noise(seed::Integer, dims::Integer...) = rand(Random.Xoshiro(seed), dims...)

function eventually(condition)
    timedwait(condition, 300; pollint=0.01) === :ok || error("the condition never came true")
    return true
end

# What `f` throws, without the wrappers of tasks and remote calls.
function failure(f)
    try
        f()
    catch error
        return cause(error)
    end
    return nothing
end

cause(error) = error
cause(error::CompositeException) = cause(first(error))
cause(error::TaskFailedException) = cause(error.task.exception)
cause(error::RemoteException) = cause(error.captured.ex)

on_all(f, pids) = fetch.([remotecall(f, pid) for pid in pids])

# The fields of /proc/PID/stat from the state on.
stat_fields(ospid::Integer) = split(last(rsplit(read("/proc/$ospid/stat", String), ')'; limit=2)))
cpu_ticks(ospid::Integer) = sum(field -> parse(Int, field), stat_fields(ospid)[12:13])

send_signal(ospid::Integer, signal::Integer) = @ccall kill(ospid::Cint, signal::Cint)::Cint

function signal_when_asleep(ospid::Integer, signal::Integer)
    asleep = 0
    while asleep < 20
        asleep = stat_fields(ospid)[1] == "S" ? asleep + 1 : 0
        Libc.systemsleep(0.005)
    end
    send_signal(ospid, signal)
end

# The local addresses of a process's listening TCP sockets, in the kernel's notation.
function listening_hosts(ospid::Integer)
    links = map(readdir("/proc/$ospid/fd"; join=true)) do path
        try readlink(path) catch; "" end  # It may have been closed since.
    end
    rows = [split(line) for table in filter(isfile, ["/proc/net/tcp", "/proc/net/tcp6"])
            for line in readlines(table)[2:end]]
    return [first(split(row[2], ':')) for row in rows if row[4] == "0A" && "socket:[$(row[10])]" in links]
end

is_loopback(host::AbstractString) = host in ("0100007F", "00000000000000000000000001000000")

pending_transfers() = count(op -> op.interruptible && (@atomic op.pending),
                            reduce(vcat, [engine.operations for engine in Adverb.engines()]))

transports() = Dict((path.from, path.to) => path.transport for path in Adverb.paths())
