# Collectives in place, on the C library's groups.

"""
    Adverb.Group(pids = workers())

Processes that call [`allreduce!`](@ref), [`reduce!`](@ref) and [`broadcast!`](@ref) together. One
process makes the group, and passes it to the members as a plain value. Each member must call the
same collectives in the same order.

A dead member, a disagreement or an interrupt fails the group on all members, for good: make another.
`close(group)` frees it everywhere.
"""
struct Group
    name::String
    pids::Vector{Int}

    function Group(pids::AbstractVector{<:Integer}=workers())
        isempty(pids) && throw(ArgumentError("a group needs at least one process."))
        allunique(pids) || throw(ArgumentError("a group cannot have a process twice: $pids."))
        strangers = setdiff(pids, members())
        isempty(strangers) || throw(ArgumentError(
            "a group takes only running workers of an AdverbManager, and the master: not $strangers."))
        group = new("julia-$(myid())-$(Threads.atomic_add!(GROUPS_MADE, 1))", pids)
        loopback = all(on_each(pid -> remotecall_fetch(is_restricted, pid), group.pids))
        addresses = on_each(pid -> remotecall_fetch(group_address, pid, loopback), group.pids)
        on_each(pid -> remotecall_fetch(enter, pid, group.name, addresses, loopback), group.pids)
        return group
    end
end

mutable struct Membership
    const engine::Engine
    handle::Handle
end

const GROUPS_MADE = Threads.Atomic{Int}(0)
const MEMBERSHIPS = Base.Lockable(Dict{String,Membership}())

Distributed.procs(group::Group) = copy(group.pids)
Base.show(io::IO, group::Group) = print(io, "Adverb.Group(", group.pids, ")")

# A group listens on every interface of its engine, which `restrict = true` forbids.
is_restricted() = myid() == 1 || startswith(Distributed.LPROC.bind_addr, "127.")
group_engine(loopback::Bool) = loopback ? loopback_engine(node()) : node().engine

function group_address(loopback::Bool)
    engine = group_engine(loopback)
    exclusively(engine) do
        text = create() do out
            @ccall libadverb.adv_group_address(engine.handle::Handle, out::Ref{Handle})::Int32
        end
        unsafe_string(Ptr{UInt8}(text))
    end
end

function enter(name::String, addresses::Vector{String}, loopback::Bool)
    engine = group_engine(loopback)
    handle = GC.@preserve name exclusively(engine) do
        options = CGroupOptions(; name=pointer(name))
        create() do out
            @ccall libadverb.adv_group_create(engine.handle::Handle, addresses::Ptr{Cstring},
                length(addresses)::UInt32, options::Ref{CGroupOptions}, out::Ref{Handle})::Int32
        end
    end
    @lock MEMBERSHIPS MEMBERSHIPS[][name] = Membership(engine, handle)
    return
end

function Base.close(group::Group)
    on_each(group.pids) do pid
        try
            remotecall_fetch(leave, pid, group.name)
        catch error
            error isa ProcessExitedException || rethrow()
        end
    end
    return
end

function leave(name::String)
    membership = @lock MEMBERSHIPS pop!(MEMBERSHIPS[], name, nothing)
    membership === nothing && return
    exclusively(membership.engine) do
        @ccall libadverb.adv_group_destroy(membership.handle::Handle)::Cvoid
        membership.handle = C_NULL
    end
    return
end

function rank_of(pid::Integer, group::Group)
    index = findfirst(==(pid), group.pids)
    index === nothing && throw(ArgumentError("process $pid is not in $group."))
    return UInt32(index - 1)
end

"""
    Adverb.allreduce!(op, array, group) -> array

Combine the arrays of all members of a [`Group`](@ref), element by element, and leave the same bits
in each. `op` is `+`, `*`, `min`, `max`, `&`, `|` or `xor`; for any other see [`treereduce`](@ref).
"""
allreduce!(op, array::AbstractArray, group::Group) =
    collective!(array, group, ALLREDUCE, reduction_of(op, eltype(array))..., UInt32(0), true, true)

"""
    Adverb.reduce!(op, array, group; root = first(procs(group))) -> array

As [`allreduce!`](@ref), but only the array of process `root` changes.
"""
reduce!(op, array::AbstractArray, group::Group; root::Integer=first(group.pids)) =
    collective!(array, group, REDUCE, reduction_of(op, eltype(array))..., rank_of(root, group), true,
                root == myid())

"""
    Adverb.broadcast!(array, group; root = first(procs(group))) -> array

Copy the array of process `root` into those of the other members of a [`Group`](@ref).
"""
broadcast!(array::AbstractArray, group::Group; root::Integer=first(group.pids)) =
    collective!(array, group, BROADCAST, UInt8, UInt32(0), rank_of(root, group), root == myid(),
                root != myid())

# Both in the order of adverb.h. `nothing` stands for what Julia has no name for.
const NUMBER_TYPES = (UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64, Float16, nothing,
                      Float32, Float64)
const REDUCTIONS = (+, *, min, max, nothing, &, |, xor)

Base.@assume_effects :foldable code_of(item, items::Tuple) = findfirst(each -> each === item, items)

# The type that the library is to see, and its number for `op`.
function reduction_of(op::F, ::Type{T}) where {F,T}
    number = T === Bool && op !== (+) ? UInt8 : T <: Complex && op === (+) ? real(T) : T
    code = op === nothing ? nothing : code_of(op, REDUCTIONS)
    if code === nothing || code_of(number, NUMBER_TYPES) === nothing ||
       (op in (&, |, xor) && !(number <: Integer))
        throw(ArgumentError("cannot reduce $T with $op in place. `Adverb.treereduce` takes any " *
                            "function and any type."))
    end
    return number, UInt32(code - 1)
end

function collective!(array::AbstractArray, group::Group, operation::UInt32, ::Type{T},
                     reduction::UInt32, root::UInt32, reads::Bool, writes::Bool) where {T}
    rank_of(myid(), group)
    membership = @lock MEMBERSHIPS get(MEMBERSHIPS[], group.name, nothing)
    membership === nothing && throw(ArgumentError("$group has been closed."))
    type = UInt32(code_of(T, NUMBER_TYPES) - 1)
    GC.@preserve array with_operation(membership.engine) do op
        with_segments(op, array; reads, writes, whole=true) do place
            (; data, size) = op.segments[1]
            call = CCollective(; operation, type, reduction, root, input=data, output=data,
                               count=size ÷ sizeof(T))
            complete(() -> cancel(op), op) do
                post!(op; place.memory, place.stream) do options, result, request
                    @ccall libadverb.adv_group_run(membership.handle::Handle, call::Ref{CCollective},
                        options::Ref{COptions}, result::Ref{CResult}, request::Ref{Handle})::Int32
                end
            end
            status(op) == OK || throw_failure(op, group)
        end
    end
    return array
end

@noinline function throw_failure(op::Op, group::Group)
    ranks = unique(parse(Int, found[1]) for found in eachmatch(r"\b[Rr]ank (\d{1,9})", op.error))
    legend = [" Rank $rank is process $(group.pids[rank+1])." for rank in ranks
              if rank < length(group.pids)]
    throw(AdverbError(status(op), op.error * join(legend)))
end
