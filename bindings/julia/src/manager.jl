# The master's side of starting workers.

"""
    AdverbManager(count = Sys.CPU_THREADS; settings...)
    AdverbManager(machines::AbstractVector; settings...)
    AdverbManager(manager::ClusterManager; settings...)

Start workers as `addprocs(count)`, `addprocs(machines)` or `addprocs(manager)` would, and carry
Distributed's traffic over Adverb. `addprocs` takes its usual keywords.

`settings` are Adverb's, for the master and the workers: `transport = :verbs`, for one, makes
`addprocs` fail unless RDMA works. All workers that run together must have the same.

```julia
addprocs(AdverbManager(SlurmManager(); transport = :verbs, device = "mlx5_0:1"))
```
"""
struct AdverbManager <: ClusterManager
    inner::ClusterManager
    settings::Settings

    function AdverbManager(inner::ClusterManager; settings...)
        inner isa AdverbManager && throw(ArgumentError("an AdverbManager cannot wrap another."))
        texts = Pair{String,String}[chopprefix(lowercase(string(name)), "adverb_") => string(value)
                                    for (name, value) in settings]
        if any(text -> text.first in ("secret", "secret_file"), texts)
            throw(ArgumentError("the secret is the cluster's cookie. Set it with `cluster_cookie`."))
        end
        return new(inner, sort!(texts))
    end
end

function AdverbManager(count::Integer=Sys.CPU_THREADS; settings...)
    count >= 0 || throw(ArgumentError("cannot start $count workers."))
    return AdverbManager(Distributed.LocalManager(count, true); settings...)
end

AdverbManager(machines::AbstractVector; settings...) =
    AdverbManager(Distributed.SSHManager(machines); settings...)

function Distributed.addprocs(manager::AdverbManager; keywords...)
    (; inner, settings) = manager
    if inner isa Distributed.LocalManager && haskey(keywords, :restrict)
        inner = Distributed.LocalManager(inner.np, keywords[:restrict])
        named = (Symbol(name) => value for (name, value) in settings)
        rest = Base.structdiff(values(keywords), (; restrict=nothing))
        return Distributed.addprocs(AdverbManager(inner; named...); rest...)
    end
    if inner isa Union{Distributed.LocalManager,Distributed.SSHManager}
        Distributed.check_addprocs_args(inner, keywords)
    end
    Distributed.cluster_mgmt_from_master_check()
    @lock Distributed.worker_lock begin
        prepare_master(settings)
        return @invoke Distributed.addprocs(manager::ClusterManager; keywords...)
    end
end

function prepare_master(settings::Settings)
    load_library()
    current = NODE[]
    if current !== nothing && length(members()) > 1
        current.cookie == Distributed.cluster_cookie() || throw(ArgumentError(
            "the cluster's cookie has changed while Adverb's workers run. Remove them first."))
        current.settings == settings || throw(ArgumentError(
            "the running workers have the settings ($(describe(current.settings))), and these " *
            "would have ($(describe(settings))). Give the same, or remove those workers first."))
    elseif current === nothing || current.cookie != Distributed.cluster_cookie() ||
           current.settings != settings
        start_node(settings)
    end
    return
end

describe(settings::Settings) = join(("$name = $value" for (name, value) in settings), ", ")

Distributed.default_addprocs_params(manager::AdverbManager) =
    Distributed.default_addprocs_params(manager.inner)

# A worker whose environment lacks the package takes the master's copy, as on a shared file system.
function worker_program()
    return """
        let id = Base.PkgId(Base.UUID("$(package_id().uuid)"), "Adverb"); \
        Base.locate_package(id) === nothing && push!(LOAD_PATH, $(repr(package_folder()))); \
        invokelatest(invokelatest(getglobal, Base.require(id), :run_worker)) end"""
end

function Distributed.launch(manager::AdverbManager, params::Dict, launched::Array, added::Condition)
    params = copy(params)
    # `--worker` would start a stock worker at once. After `--`, it is an argument of our program.
    params[:exeflags] = `$(params[:exeflags]) --startup-file=no -e $(worker_program()) --`
    return Distributed.launch(manager.inner, params, launched, added)
end

# Where later workers reach a worker. Stock ones get only what the inner manager made of it.
struct Addresses
    stock::Any
    adverb::String
end

struct PeerAddress
    text::String
end

# Adverb's addresses have a token that admits whoever shows it.
Base.show(io::IO, addresses::Addresses) = print(io, "Adverb.Addresses(", addresses.stock, ")")
Base.show(io::IO, ::PeerAddress) = print(io, "Adverb.PeerAddress()")

# A worker that has handed its port over to Adverb serves stock workers on another.
function stock_address(config::WorkerConfig, port::Int)
    address = something(config.connect_at, ())
    return address isa Tuple{String,Int} && address[2] == config.port ? (address[1], port) : address
end

function Serialization.serialize(serializer::Distributed.ClusterSerializer, addresses::Addresses)
    self = node()
    ours = @lock self.lock Distributed.worker_id_from_socket(serializer.io) in self.members
    Serialization.serialize(serializer, ours ? PeerAddress(addresses.adverb) : addresses.stock)
end

function Sockets.connect(manager::AdverbManager, pid::Int, config::WorkerConfig)
    self = node()
    input, output = Sockets.connect(manager.inner, pid, config)::Tuple{IO,IO}
    # Whoever asks for a tunnel cannot reach the worker otherwise, or wants SSH's encryption.
    tunnelled = config.tunnel === true
    try
        # First, so that a refused worker exits.
        address, stock_port = greet(input, output, pid, self.settings)
        tunnelled && setting("transport", self.settings) != "auto" && throw(AdverbError(
            "worker $pid is reached through an SSH tunnel, which `transport` rules out."))
        connection = tunnelled ? nothing : dial(self.engine, address, pid)
        write(output, tunnelled ? USE_SOCKET : USE_ADVERB)
        flush(output)
        config.connect_at = Addresses(stock_address(config, stock_port), address)
        @lock self.lock push!(self.members, pid)
        connection === nothing && return (input, output)
        close(input)
        close(output)
        return (connection, connection)
    catch
        close(input)
        close(output)
        rethrow()
    end
end

function Distributed.manage(manager::AdverbManager, pid::Integer, config::WorkerConfig, event::Symbol)
    if event === :register
        # `procs(pid)` and SharedArrays know a local worker by the type of its manager.
        worker = get(Distributed.map_pid_wrkr, pid, nothing)
        worker isa Distributed.Worker && (worker.manager = manager.inner)
    end
    return Distributed.manage(manager.inner, pid, config, event)
end

Base.kill(manager::AdverbManager, pid::Int, config::WorkerConfig) = kill(manager.inner, pid, config)
