# Reducing with any function, along a tree of remote calls.

"""
    Adverb.treereduce(f, op, items; pids = workers())

`mapreduce(f, op, items)` on the processes `pids`. Each takes a contiguous share of `items`. They
combine their results in pairs and in order, so `op` must be associative but need not commute, and
the caller receives one value where `@distributed` receives one from each worker.

With `items = pids`, `f` runs once on each process.
"""
function treereduce(f, op, items::AbstractArray; pids::AbstractVector{<:Integer}=workers())
    isempty(pids) && throw(ArgumentError("a reduction needs at least one process."))
    isempty(items) && return mapreduce(f, op, items)
    ranges = Distributed.splitrange(Int(firstindex(items)), Int(lastindex(items)), length(pids))
    shares = [Int(pid) => items[range] for (pid, range) in zip(pids, ranges)]
    try
        if Distributed.PGRP.topology === :all_to_all && issubset(pids, members())
            return remotecall_fetch(reduce_subtree, first(shares).first, f, op, shares)
        end
        # These workers cannot reach each other, or lack this package.
        return foldl(op, on_each(((pid, share),) -> remotecall_fetch(mapfoldl, pid, f, op, share), shares))
    catch error
        rethrow(innermost(error))
    end
end

# Runs on the process of the first share, which hands on half of what it has left, again and again.
function reduce_subtree(f, op, shares::Vector{<:Pair{Int}})
    children = Distributed.Future[]
    count = length(shares)
    while count > 1
        kept = cld(count, 2)
        pushfirst!(children, Distributed.remotecall(reduce_subtree, shares[kept+1].first, f, op,
                                                    shares[kept+1:count]))
        count = kept
    end
    own = mapfoldl(f, op, first(shares).second)
    return foldl((value, child) -> op(value, fetch(child)), children; init=own)
end

# Each level of the tree has wrapped the failure once more.
function innermost(error)
    error isa RemoteException || return error
    cause = error.captured.ex
    return cause isa Union{RemoteException,ProcessExitedException} ? innermost(cause) : error
end

"""
    Adverb.@treereduce (op) for item in items
        ...
    end

Stands in for `@distributed (op) for`, with [`treereduce`](@ref).
"""
macro treereduce(op, loop)
    if !Meta.isexpr(loop, :for) || !Meta.isexpr(loop.args[1], :(=))
        throw(ArgumentError("@treereduce takes a function and a `for` loop over one collection."))
    end
    (item, items), body = loop.args[1].args, loop.args[2]
    each = Expr(:->, Expr(:tuple, item), body)
    return :(treereduce($(esc(each)), $(esc(op)), $(esc(items))))
end
