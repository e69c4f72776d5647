# The master of firewall.py. The arguments are a stand-in for ssh, and the machines.

using Adverb, Distributed, Test

ssh, machines... = ARGS
pids = [only(addprocs(AdverbManager([machine]); ssh, exeflags=`-O0`)) for machine in machines]

@testset "behind a firewall" begin
    paths = Adverb.paths(connect=true)
    @test length(paths) == binomial(nprocs(), 2) && all(path -> path.transport === :tcp, paths)
    data = collect(1.0:1<<17)
    for (from, to) in zip(pids, circshift(pids, 1))
        @test remotecall_fetch(remotecall_fetch, from, identity, to, data) == data
    end

    # A group needs a second port, which the last two machines lack.
    group = Adverb.Group([1; pids[1:2]])
    foreach(pid -> remote_do(Adverb.allreduce!, pid, +, data, group), pids[1:2])
    @test Adverb.allreduce!(+, copy(data), group) == 3data

    config = Distributed.worker_from_id(pids[1]).config
    @test !occursin(config.connect_at.adverb, repr(config))
end

println("running")
flush(stdout)
readline()
@test [remotecall_fetch(myid, pid) for pid in pids] == pids
