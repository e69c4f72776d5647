# This process's part in the cluster.

mutable struct Node
    const cookie::String
    const settings::Settings
    const engine::Engine
    const lock::ReentrantLock
    # On the master: the workers that an AdverbManager has started.
    const members::Set{Int}
    # For the groups of a cluster that must not listen beyond loopback.
    loopback_engine::Union{Engine,Nothing}
    # Both ends of a connection to this process itself.
    mirror::Union{NTuple{2,Connection},Nothing}
end

const NODE = Ref{Union{Node,Nothing}}(nothing)

# A cookie may be mostly spaces, which a setting would lose.
secret_of(cookie::String) = ["secret_file" => "", "secret" => "julia-" * bytes2hex(codeunits(cookie))]

function start_node(settings::Settings)
    cookie = Distributed.cluster_cookie()
    engine = Engine(vcat(settings, secret_of(cookie)))
    foreach(close, engines())
    return NODE[] = Node(cookie, settings, engine, ReentrantLock(), Set{Int}(), nothing, nothing)
end

function node()
    current = NODE[]
    current === nothing || return current
    throw(ArgumentError("process $(myid()) is not part of an Adverb cluster. Start the workers " *
                        "with `addprocs(AdverbManager(...))`."))
end

function engines()
    current = NODE[]
    current === nothing && return Engine[]
    return Engine[each for each in (current.engine, current.loopback_engine) if each !== nothing]
end

function loopback_engine(self::Node)
    @lock self.lock begin
        if self.loopback_engine === nothing
            self.loopback_engine = Engine(vcat(self.settings, secret_of(self.cookie),
                                               "interface" => "lo"))
        end
        return self.loopback_engine::Engine
    end
end

function mirror(self::Node)
    @lock self.lock begin
        if self.mirror === nothing
            listener = Listener(self.engine, "127.0.0.1")
            try
                self.mirror = (dial(self.engine, listener.address, myid()), accept(listener))
            finally
                close(listener)
            end
        end
        return self.mirror::NTuple{2,Connection}
    end
end

# The processes that run Adverb, the master among them.
function members()
    myid() == 1 || return remotecall_fetch(members, 1)::Vector{Int}
    current = NODE[]
    current === nothing && return [1]
    return @lock current.lock filter(pid -> pid == 1 || pid in current.members, procs())
end

# Distributed's connection with a process, which is made now if it is lazy.
function connection_to(pid::Int)
    pid == myid() && return mirror(node())[1]
    pid > 0 || throw(ArgumentError("$pid is not the id of a process."))
    worker = Distributed.worker_from_id(pid)::Distributed.Worker
    Distributed.check_worker_state(worker)
    stream = worker.r_stream
    stream isa Connection && return stream
    throw(ArgumentError("processes $(myid()) and $pid are not connected by Adverb. " *
                        "`Adverb.paths()` tells why."))
end

connection_from(pid::Int) = pid == myid() ? mirror(node())[2] : connection_to(pid)
