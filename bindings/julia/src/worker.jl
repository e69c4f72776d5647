# The life of a worker.

struct WorkerManager <: ClusterManager end

function Sockets.connect(::WorkerManager, pid::Int, config::WorkerConfig)
    address = config.connect_at
    address isa PeerAddress || return Sockets.connect(Distributed.DefaultClusterManager(), pid, config)
    connection = dial(node().engine, address.text, pid)
    return (connection, connection)
end

# Reads the options that the inner manager has put after `exeflags`, which Julia has left alone.
function read_arguments(arguments::Vector{String})
    cookie = bind_to = nothing
    while !isempty(arguments)
        argument = popfirst!(arguments)
        if startswith(argument, "--worker=")
            cookie = String(chopprefix(argument, "--worker="))
        elseif startswith(argument, "--bind-to=")
            bind_to = String(chopprefix(argument, "--bind-to="))
        elseif argument == "--bind-to" && !isempty(arguments)
            bind_to = popfirst!(arguments)
        elseif argument != "--worker"
            throw(ArgumentError("the cluster manager passes $(repr(argument)) after `exeflags`, " *
                                "where it has no effect under Adverb. Pass it in `exeflags`."))
        end
    end
    return cookie, bind_to
end

# Stands in for `julia --worker`, and never returns.
function run_worker()
    cookie, bind_to = read_arguments(ARGS)
    Distributed.init_worker(cookie === nothing ? readline(stdin) : cookie, WorkerManager())
    Core.eval(Base.MainInclude, :(Distributed = $Distributed))
    Core.eval(Main, :(using Base.MainInclude.Distributed))
    redirect_stdin(devnull)
    redirect_stderr(stdout)

    process = Distributed.LPROC
    if bind_to !== nothing
        parts = split(bind_to, ':')
        process.bind_addr = parts[1]
        process.bind_port = length(parts) > 1 ? parse(UInt16, parts[2]) : 0
    end
    given = process.bind_port != 0
    server = open_socket()
    GIVEN_SOCKET[] = given ? server : nothing
    print(stdout, "julia_worker:$(process.bind_port)#$(process.bind_addr)\n")
    flush(stdout)
    Distributed.check_master_connect()
    while true
        try
            wait()
        catch error
            error isa InterruptException ? pass_interrupt_on() : rethrow()
        end
    end
end

# The socket on the port that `--bind-to` has named, if it has.
const GIVEN_SOCKET = Ref{Union{Sockets.TCPServer,Nothing}}(nothing)
# Stock workers take the first free port from one between 9000 and 9999 on, so that is where
# firewalls let them through. Distributed's manual names 9009 as the first.
const STOCK_PORTS = "9009-65535"

# The socket of a stock worker: the master greets on it, and stock workers connect to it.
function open_socket()
    process = Distributed.LPROC
    host = Sockets.IPv4(process.bind_addr)
    if process.bind_port == 0
        process.bind_port, server = Sockets.listenany(host, 9000 + getpid() % 1000)
    else
        server = Sockets.listen(host, process.bind_port)
    end
    errormonitor(@async accept_sockets(server))
    return server
end

function accept_sockets(server::Sockets.TCPServer)
    while isopen(server)
        socket = try
            Sockets.accept(server)
        catch
            isopen(server) ? rethrow() : return
        end
        errormonitor(@async answer(socket))
    end
end

# Starts the engine, and returns its address. Unless the user has chosen Adverb's ports, it listens
# where a firewall that was set up for stock workers lets peers through.
function join_cluster(masters_library::String, settings::Settings)
    load_library(() -> masters_library)
    process, given = Distributed.LPROC, GIVEN_SOCKET[]
    if setting("ports", settings) != setting("ports", ["ports" => ""])
        listener = Listener(start_node(settings).engine, process.bind_addr)
    elseif given === nothing
        listener = Listener(start_node([settings; "ports" => STOCK_PORTS]).engine, process.bind_addr)
    else
        # The given port may be the only open one. Its neighbours may be those of other workers.
        engine = start_node(settings).engine
        close(given)
        listener = Listener(engine, process.bind_addr, Int(process.bind_port))
        process.bind_port = 0
        open_socket()
    end
    errormonitor(@async disable_sigint(() -> accept_peers(listener)))
    return listener.address
end

function accept_peers(listener::Listener)
    while isopen(listener.engine)
        try
            connection = accept(listener)
            Distributed.process_messages(connection, connection, true)
        catch error
            # The peer has got the same error, and reports it.
            error isa AdverbError || rethrow()
            yield()
        end
    end
end
