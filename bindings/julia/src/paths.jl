# What each pair of processes uses, and why.

"""
    Adverb.Path

The connection between the processes `from` and `to`, where `from < to`.

- `transport` is `:verbs`, `:shm` or `:tcp`; or `:socket` for one of Distributed's own.
- `device` is such as `"mlx5_0:1"`, and `description` is for people.
- `why` has a line for each better path that was refused.
"""
struct Path
    from::Int
    to::Int
    transport::Symbol
    device::String
    description::String
    why::String
end

struct Paths <: AbstractVector{Path}
    paths::Vector{Path}
    unconnected::Int
end

Base.size(paths::Paths) = size(paths.paths)
Base.getindex(paths::Paths, index::Int) = paths.paths[index]

"""
    Adverb.paths(; connect = false) -> AbstractVector{Path}

The [`Path`](@ref) of each connected pair of processes, but for pairs of two stock workers.
Distributed connects two workers when they first talk; `connect = true` makes it do so now.
"""
function paths(; connect::Bool=false)
    myid() == 1 || return remotecall_fetch(paths, 1; connect)::Paths
    ours, everyone = members(), procs()
    lazy = Distributed.isclusterlazy()
    if connect && lazy
        on_each(pid -> remotecall_fetch(connect_all, pid, everyone), ours)
    end
    found = reduce(vcat, on_each(pid -> remotecall_fetch(own_paths, pid), ours))
    sort!(unique!(path -> (path.from, path.to), found); by=path -> (path.from, path.to))
    stock_workers = length(everyone) - length(ours)
    pairs = binomial(length(everyone), 2) - binomial(stock_workers, 2)
    return Paths(found, lazy ? max(pairs - length(found), 0) : 0)
end

# As `map`, but all at once. It throws the first failure as it is, after all have ended.
function on_each(f::Function, items)
    tasks = [Threads.@spawn(:samepool, f(item)) for item in items]
    waitall(tasks; failfast=false, throw=false)
    return [istaskfailed(task) ? throw(task.exception) : fetch(task) for task in tasks]
end

function connect_all(pids::Vector{Int})
    on_each(pid -> remotecall_fetch(myid, pid), pids)
    return
end

function own_paths()
    found = Path[]
    for worker in copy(Distributed.PGRP.workers)
        worker isa Distributed.Worker || continue
        (@atomic worker.state) === Distributed.W_CONNECTED && isopen(worker.r_stream) || continue
        push!(found, Path(minmax(myid(), worker.id)..., path_of(worker.r_stream, worker)...))
    end
    return found
end

function path_of(c::Connection, ::Distributed.Worker)
    exclusively(c.engine) do
        out = Ref(CPath())
        check(@ccall libadverb.adv_endpoint_path(c.endpoint::Handle, out::Ref{CPath})::Int32)
        (; transport, device, description, why) = out[]
        (Symbol(unsafe_string(transport)), unsafe_string.((device, description, why))...)
    end
end

function path_of(::IO, worker::Distributed.Worker)
    why = worker.config.tunnel === true ? "`tunnel = true` keeps the master's link inside SSH" :
                                          "one of the two was started without AdverbManager"
    return (:socket, "", "Distributed's own socket", why)
end

function Base.show(io::IO, ::MIME"text/plain", paths::Paths)
    print(io, length(paths), length(paths) == 1 ? " connection" : " connections")
    alike(path) = (path.description, path.why)
    for kind in unique(alike, paths)
        pairs = ["$(path.from)-$(path.to)" for path in paths if alike(path) == alike(kind)]
        shown = get(io, :limit, false)::Bool ? first(pairs, 12) : pairs
        print(io, "\n", kind.description, "\n  pairs: ", join(shown, ' '))
        length(shown) < length(pairs) && print(io, " and ", length(pairs) - length(shown), " more")
        foreach(line -> print(io, "\n  why: ", line), eachsplit(kind.why, '\n'; keepempty=false))
    end
    if paths.unconnected > 0
        print(io, "\nPairs that have not talked yet: ", paths.unconnected,
              ". `Adverb.paths(connect = true)` connects them.")
    end
end
