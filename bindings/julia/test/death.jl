@testset "a killed worker fails what waits for it, and the others go on" begin
    Adverb.paths(connect=true)
    group = Adverb.Group([A, B, C])
    window = remotecall_fetch(Adverb.expose, C, [1])
    call = @async failure(() -> remotecall_fetch(() -> wait(Base.Event()), C))
    sending = @async failure(() -> Adverb.send(zeros(MiB), C))
    receiving = remotecall(() -> failure(() -> Adverb.recv!([0], C)), A)
    reducing = [remotecall(() -> failure(() -> Adverb.allreduce!(+, [1], group)), pid) for pid in (A, B)]
    eventually(() -> on_all(pending_transfers, [1, A, B]) == [1, 2, 1])

    kill(Distributed.worker_from_id(C).config.process, Base.SIGKILL)
    @test fetch(call) == fetch(sending) == fetch(receiving) == ProcessExitedException(C)
    @test all(error -> error isa AdverbError && occursin("is process $C.", error.msg), fetch.(reducing))
    @test_throws ProcessExitedException(C) Adverb.get!([0], window)
    @test_throws ProcessExitedException(C) Adverb.treereduce(identity, +, 1:3; pids=[A, B, C])
    close(window)
    close(group)

    @test workers() == [A, B]
    @test remotecall_fetch(remotecall_fetch, A, myid, B) == B
    @test keys(transports()) == Set([(1, A), (1, B), (A, B)])
    survivors = Adverb.Group()
    @test on_all(() -> Adverb.allreduce!(+, [1], survivors), [A, B]) == [[2], [2]]
    close(survivors)
end

@everywhere function interrupt_twice(ospid::Integer, pid::Int)
    signal_when_asleep(ospid, Base.SIGINT)
    eventually(() -> remotecall_fetch(() -> Adverb.connection_to(pid).interrupted, 1))
    signal_when_asleep(ospid, Base.SIGINT)
end

@testset "a second interrupt gives up on a worker that is stopped" begin
    process = Distributed.worker_from_id(B).config.process
    SIGSTOP = 19
    kill(process, SIGSTOP)
    eventually(() -> stat_fields(getpid(process))[1] == "T")
    Base.exit_on_sigint(false)
    remote_do(interrupt_twice, A, getpid(), B)
    @test_throws InterruptException remotecall_fetch(length, B, zeros(MiB))
    Base.exit_on_sigint(true)
    @test eventually(() -> workers() == [A])
    @test remotecall_fetch(myid, A) == A
    kill(process, Base.SIGKILL)
end
