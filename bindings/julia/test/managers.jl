remove_workers() = nprocs() > 1 && rmprocs(workers())
remove_workers()

# Starts local workers whose connections look as if they went through SSH.
struct TunnelManager <: ClusterManager end
Distributed.launch(::TunnelManager, params::Dict, launched::Array, added::Condition) =
    launch(Distributed.LocalManager(1, true), params, launched, added)
Distributed.manage(::TunnelManager, ::Integer, ::WorkerConfig, ::Symbol) = nothing
function Distributed.connect(::TunnelManager, pid::Int, config::WorkerConfig)
    streams = Distributed.connect(Distributed.DefaultClusterManager(), pid, config)
    config.tunnel = true
    return streams
end

@testset "bad settings" begin
    @test_throws "It takes auto, shm, verbs or tcp" addprocs(AdverbManager(1; transport=:myrinet))
    @test_throws "TRANSPORT" addprocs(AdverbManager(1; transprot=:tcp))
end

children() = split(read("/proc/self/task/$(getpid())/children", String))
leaves_no_process() = timedwait(isempty ∘ children, Distributed.worker_timeout() / 2) === :ok

@testset "a transport that does not work is refused, and leaves no process" begin
    eventually(isempty ∘ children)
    error = failure(() -> addprocs(AdverbManager(1; transport=:verbs, device="absent_0")))
    @test error isa AdverbError && occursin("verbs", error.msg)
    @test procs() == [1]
    @test leaves_no_process()
end

@testset "a tunnel is refused if the environment demands a transport" begin
    withenv("ADVERB_TRANSPORT" => "shm") do
        error = failure(() -> addprocs(AdverbManager(TunnelManager(); timeout="40s")))
        @test error isa AdverbError && occursin("SSH tunnel", error.msg)
        @test leaves_no_process()
    end
end

function stand_in_for_ssh()
    ssh = joinpath(mktempdir(), "ssh")
    write(ssh, "#!/bin/sh\nfor last; do :; done\nunset JULIA_PROJECT JULIA_LOAD_PATH\nexec sh -c \"\$last\"\n")
    chmod(ssh, 0o700)
    return ssh
end

@testset "a stock worker reaches one that has handed its given port to Adverb" begin
    port, server = Adverb.Sockets.listenany(Adverb.Sockets.localhost, 29000)
    close(server)
    ours = only(addprocs(AdverbManager(["localhost 127.0.0.1:$port"]); ssh=stand_in_for_ssh()))
    stock = only(addprocs(1))
    @test Distributed.worker_from_id(ours).config.connect_at.stock[2] != port
    @test remotecall_fetch(remotecall_fetch, stock, myid, ours) == ours
    remove_workers()
end

@testset "over SSH, with a short cookie, eagerly, and beside other workers" begin
    cluster_cookie(" x")
    ssh = stand_in_for_ssh()
    early = only(addprocs(1; lazy=false))
    # The first worker of a host starts the second. Neither has the package in its environment.
    first, second = addprocs(AdverbManager([("localhost 127.0.0.1", 2)]);
                             ssh, cmdline_cookie=true, lazy=false, dir=dirname(ssh))
    tunnelled = only(addprocs(AdverbManager(TunnelManager()); lazy=false))
    late = only(addprocs(1; lazy=false))

    found = transports()
    @test length(found) == binomial(6, 2) - 1
    @test Set(findall(==(:shm), found)) ==
          Set([(1, first), (1, second), (first, second), (first, tunnelled), (second, tunnelled)])
    @test all(in((:shm, :socket)), values(found))
    @test remotecall_fetch(remotecall_fetch, late, myid, first) == first
    @test remotecall_fetch(remotecall_fetch, first, myid, early) == early
    @test procs(1) == [1, early, late]
    shown = repr("text/plain", Adverb.paths())
    @test occursin("started without AdverbManager", shown) && occursin("inside SSH", shown)
    @test_throws "not connected by Adverb" Adverb.send([1], early)
    @test_throws "not [$early]" Adverb.Group([first, early])
    @test Adverb.treereduce(string, *, 1:5; pids=[first, early]) == "12345"
    remove_workers()
end

@testset "over TCP, with workers that reach only the master" begin
    first, second = addprocs(AdverbManager(2; transport=:tcp); topology=:master_worker, restrict=true)
    @test transports() == Dict((1, first) => :tcp, (1, second) => :tcp)
    @test occursin("why: ", repr("text/plain", Adverb.paths()))
    data = noise(1, MiB)
    @test remotecall_fetch(identity, first, data) == data
    @test_throws "is not connected" remotecall_fetch(Adverb.send, second, [1], first)
    @test Adverb.treereduce(string, *, 1:5) == "12345"
    @test all(is_loopback, reduce(vcat, listening_hosts.(on_all(getpid, procs()))))
    remove_workers()
end
