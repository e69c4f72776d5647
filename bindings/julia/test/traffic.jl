# `sender` makes no progress until `receiver` has waited for longer than Distributed would.
function receive_from_a_late_stranger(receiver::Int, sender::Int)
    gate = joinpath(mktempdir(), "gate")
    remote_do(sender) do
        while !isfile(gate)
            Libc.systemsleep(0.01)
        end
        foreach(tag -> Adverb.send([tag], receiver; tag), 1:8)
    end
    received = remotecall_fetch(receiver) do
        withenv("JULIA_WORKER_TIMEOUT" => "0.01") do
            tasks = [Threads.@spawn only(Adverb.recv!([0], sender; tag)) for tag in 1:8]
            timedwait(() -> any(istaskdone, tasks), 2)
            touch(gate)
            tasks
        end .|> fetch
    end
    @test received == 1:8
end

@testset "every pair that talks uses Adverb" begin
    @test transports() == Dict((1, pid) => :shm for pid in (A, B, C))
    @test occursin("have not talked yet: 3", repr("text/plain", Adverb.paths()))
    # A lower id reaches a higher one by way of the master, and a higher one dials.
    @test remotecall_fetch(remotecall_fetch, A, myid, B) == B
    @test remotecall_fetch(remotecall_fetch, C, myid, B) == B
    @test length(Adverb.paths()) == 5
    receive_from_a_late_stranger(A, C)
    paths = Adverb.paths(connect=true)
    @test [(path.from, path.to) for path in paths] == [(1, A), (1, B), (1, C), (A, B), (A, C), (B, C)]
    @test all(path -> path.transport === :shm, paths)
    @test remotecall_fetch(Adverb.paths, B) == paths
    @test !occursin("talked", repr("text/plain", paths))
end

@testset "values of every length arrive whole" begin
    edge = Adverb.BUFFER_BYTES
    for size in [0; 1; edge-120:7:edge+8; 2edge - 1; 2edge; MiB + 1; 9MiB]
        bytes = rand(Xoshiro(size), UInt8, size)
        @test remotecall_fetch(identity, A, bytes) == bytes
    end
    words = [randstring(Xoshiro(seed), seed % 97) for seed in 1:20_000]
    @test remotecall_fetch(identity, A, words) == words
    @test pmap(abs2, 1:50) == abs2.(1:50)
end

@testset "a message that cannot be read spares the connection" begin
    @eval struct OnlyOnMaster end
    unknown = @eval OnlyOnMaster()
    @test failure(() -> remotecall_fetch(identity, A, (unknown, noise(1, 100_000)))) isa UndefVarError
    @test remotecall_fetch(myid, A) == A
end

@everywhere function call_from_many_tasks(pids)
    tasks = map(1:96) do seed
        Threads.@spawn begin
            data = noise(seed, seed % 8 == 0 ? 300_000 : seed)
            all(_ -> remotecall_fetch(identity, pids[mod1(seed, end)], data) == data, 1:4)
        end
    end
    return all(fetch, tasks)
end

@testset "many tasks call at once, in both directions and from several threads" begin
    @test remotecall_fetch(Threads.nthreads, A) == 2
    others = [remotecall(call_from_many_tasks, pid, setdiff([1, A, B], pid)) for pid in (A, B)]
    @test call_from_many_tasks([A, B])
    @test all(fetch, others)
end

@testset "a call has left by the time that it returns" begin
    mktempdir() do folder
        files = [joinpath(folder, string(number)) for number in 1:50]
        foreach(file -> remote_do(touch, A, file), files)
        deadline = time() + 300
        while !all(isfile, files) && time() < deadline
            Libc.systemsleep(0.01)  # No other task runs meanwhile.
        end
        @test all(isfile, files)
    end
end

@testset "local workers share arrays" begin
    @test procs(1) == procs(A) == [1, A, B, C]
    @test check_same_host(procs())
    shared = SharedArray{Int}(3)
    @test procs(shared) == [A, B, C]
    remotecall_wait(setindex!, C, shared, 7, 2)
    @test shared == [0, 7, 0]
end

@testset "idle workers sleep" begin
    ospids = on_all(getpid, workers())
    @test eventually() do
        before = cpu_ticks.(ospids)
        sleep(0.5)
        cpu_ticks.(ospids) == before
    end
end

@testset "only the cookie opens a worker's port" begin
    address = Distributed.worker_from_id(A).config.connect_at.adverb
    stranger = Adverb.Engine(Adverb.secret_of("another cookie"))
    error = failure(() -> Adverb.dial(stranger, address, A))
    @test error isa AdverbError && occursin("secret", error.msg)
    close(stranger)
end

@testset "workers that run together agree" begin
    @test_throws "remove those workers first" addprocs(AdverbManager(1; transport=:tcp))
    cookie = cluster_cookie()
    cluster_cookie("changed")
    @test_throws "cookie has changed" addprocs(AdverbManager(1))
    cluster_cookie(cookie)
end
