# Distributed ships with little compiled, and nothing for this package's IO type. These are the
# calls that inference cannot see from the entry points; `julia --trace-compile` finds more.

# Compiles the closures in `home` that take no arguments, such as the bodies of tasks, if `captured`
# gives the type of each variable that they capture.
function precompile_closures(home::Module, captured::NamedTuple)
    for name in names(home; all=true)
        startswith(string(name), '#') && isdefined(home, name) || continue
        closure = getglobal(home, name)
        closure isa Type && closure <: Function || continue
        body = Base.unwrap_unionall(closure)
        # A variable that shadows another has a name such as #97#wconfig.
        variables = [Symbol(last(split(string(each.name), '#'))) for each in body.parameters]
        all(in(keys(captured)), variables) || continue
        types = map(variable -> captured[variable], variables)
        precompile(Tuple{isempty(types) ? closure : closure{types...}})
    end
end

let D = Distributed, Serializer = Distributed.ClusterSerializer{Connection},
    NoKeywords = typeof(pairs((;))), Socket = Sockets.TCPSocket

    precompile(run_worker, ())
    foreach(f -> precompile(f, (Engine,)), (exit_hook, say_goodbye))
    precompile(Base._atexit, (Cint,))  # A new method of `lock` invalidates it.
    precompile(AdverbManager, (Int,))
    precompile(D.addprocs, (AdverbManager,))
    precompile(D.connect_to_peer, (WorkerManager, Int, WorkerConfig))
    precompile(D.process_messages, (Connection, Connection, Bool))
    precompile(D.ClusterSerializer, (Connection,))
    precompile(D.serialize_hdr_raw, (Connection, D.MsgHeader))
    precompile(Core.kwcall, (@NamedTuple{version::VersionNumber}, Type{D.Worker}, Int, Connection,
                             Connection, WorkerManager))
    precompile(Serialization.deserialize, (Serializer, Type{DataType}))
    precompile(Serialization.deserialize, (Serializer, DataType))
    precompile(Serialization.deserialize_fillarray!, (Vector{Any}, Serializer))
    foreach(f -> precompile(f, (Connection,)), (lock, unlock, flush, close))
    foreach(T -> precompile(write, (Connection, T)), (String, Vector{UInt8}))

    for inner in (D.LocalManager, D.SSHManager)
        precompile(D.launch, (inner, Dict{Symbol,Any}, Vector{WorkerConfig}, Condition))
        precompile(Sockets.connect, (inner, Int, WorkerConfig))
        precompile(kill, (inner, Int, WorkerConfig))
    end
    precompile(greet, (Socket, Socket, Int, Settings))
    precompile(D.read_worker_host_port, (Base.PipeEndpoint,))
    precompile(D.parse_connection_info, (String,))
    precompile(D.redirect_worker_output, (Int, Base.PipeEndpoint))
    precompile(D.bind_client_port, (Socket, Type{Sockets.IPv4}))
    precompile(Base.julia_cmd, (String,))
    precompile(repeat, (Char, Int))
    precompile(Base.put!, (Channel{Any}, WeakRef))
    precompile(D.interrupt, (Int,))
    precompile(D.set_valid_processes, (Vector{Int},))
    precompile(D.del_clients, (Vector{Any},))
    precompile(D.fetch_ref, (D.RRID,))
    precompile(D.rmprocs, (Vector{Int},))
    foreach(f -> precompile(f, (Int,)), (D.deregister_worker, D.exec_conn_func))
    foreach(f -> precompile(f, ()), (D.terminate_all_workers, D.flush_gc_msgs, D.def_rv_channel,
                                     workers, paths, own_paths, members))
    precompile(D.RemoteValue, (Channel{Any},))
    foreach(f -> precompile(f, (Channel{Any},)), (take!, fetch))
    precompile(fetch, (D.Future,))
    foreach(T -> precompile(D.finalize_ref, (T,)), (D.Future, D.RemoteChannel{Channel{Any}}))

    for message in D.msgtypes
        precompile(D.serialize_msg, (Serializer, message))
        precompile(D.handle_msg, (message, D.MsgHeader, Connection, Connection, VersionNumber))
    end
    for T in (Nothing, Bool, Int, Float64, Symbol, String, Vector{Int}, Vector{Float64}, Vector{Any})
        precompile(Serialization.serialize, (Serializer, T))
        precompile(Serialization.serialize, (Serializer, Tuple{T}))
        precompile(D.deliver_result, (Connection, Symbol, D.RRID, T))
        precompile(Base.put!, (D.RemoteValue, T))
        precompile(Base.put!, (Channel{Any}, T))
    end
    for T in (Any, Core.TypeofBottom, Tuple{}, Tuple{Int,Int}, Tuple{D.RRID}, Tuple{D.RRID,Int},
              Tuple{Addresses,Int}, NoKeywords, D.Future, Expr, Module, Core.TypeName, Method,
              GlobalRef, Vector{UInt32})
        precompile(Serialization.serialize, (Serializer, T))
    end
    for f in (remotecall_fetch, D.remotecall, D.remotecall_wait, remote_do)
        precompile(f, (Function, Int))
    end
    for T in (Float64, Float32, Int, UInt8)
        precompile(read!, (Connection, Vector{T}))
        precompile(send, (Vector{T}, Int))
        precompile(recv!, (Vector{T}, Int))
    end
    precompile(put!, (Window{Float64,1}, Vector{Float64}))
    precompile(get!, (Vector{Float64}, Window{Float64,1}))
    precompile(Group, (Vector{Int},))
    precompile(enter, (String, Vector{String}, Bool))
    precompile(group_address, (Bool,))
    precompile(allreduce!, (typeof(+), Vector{Float64}, Group))

    precompile_closures(@__MODULE__, (engine=Engine, listener=Listener, server=Sockets.TCPServer,
                                      socket=Socket, input=Connection, output=Connection,
                                      incoming=Bool))
    for msg in D.msgtypes
        precompile_closures(D, (; msg, header=D.MsgHeader, r_stream=Connection, w_stream=Connection,
                                incoming=Bool, manager=AdverbManager, params=Dict{Symbol,Any},
                                launched=Vector{WorkerConfig}, launch_ntfy=Condition,
                                launched_q=Vector{Int}, wconfig=WorkerConfig, rpid=Int, w=D.Worker,
                                ident=Int, stream=Base.PipeEndpoint, io=Base.PipeEndpoint))
    end
end
