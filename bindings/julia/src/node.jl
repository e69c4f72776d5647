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

# The cookie is the cluster's secret.
Base.show(io::IO, ::Node) = print(io, "Adverb.Node()")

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
    # On a worker, Distributed would take any id for that of a new process.
    haskey(Distributed.map_pid_wrkr, pid) || pid in Distributed.map_del_wrkr ||
        pid in remotecall_fetch(procs, 1) || throw(ArgumentError("$pid is not the id of a process."))
    worker = Distributed.worker_from_id(pid)::Distributed.Worker
    is_unconnected(worker) && await_connection(worker)
    stream = worker.r_stream
    stream isa Connection && return stream
    throw(ArgumentError("processes $(myid()) and $pid are not connected by Adverb. " *
                        "`Adverb.paths()` tells why."))
end

is_unconnected(worker::Distributed.Worker) = (@atomic worker.state) === Distributed.W_CREATED

# The higher id dials, once it is free. Distributed would give it a minute and overlook its death,
# but a receive may wait for a peer that computes for hours.
@noinline function await_connection(worker::Distributed.Worker)
    myid() != 1 && Distributed.isclusterlazy() || return Distributed.check_worker_state(worker)
    asking = on_first_thread() do
        myid() > worker.id && return Distributed.check_worker_state(worker)
        remotecall_fetch(remotecall_fetch, 1, Distributed.exec_conn_func, worker.id, myid())
        worker.ct_time = time()
        Distributed.wait_for_conn(worker)
    end
    timedwait(() -> !is_unconnected(worker) || istaskdone(asking), Inf; pollint=0.02)
    is_unconnected(worker) && throw(innermost(asking.exception))
    return
end

# Distributed's dialling takes no lock, and its reader stays on the thread that has dialled.
function on_first_thread(f::Function)
    task = Task(f)
    @ccall jl_set_task_tid(task::Any, 0::Cint)::Cint
    return schedule(task)
end

connection_from(pid::Int) = pid == myid() ? mirror(node())[2] : connection_to(pid)
