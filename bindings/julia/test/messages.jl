@everywhere function echo(count::Int, to::Int; tag::Int=0)
    data = Adverb.recv!(Vector{Float64}(undef, count), to; tag)
    Adverb.send(data, to; tag)
end

function round_trip!(into, from)
    done = remotecall(echo, A, length(from), 1)
    Adverb.send(from, A)
    Adverb.recv!(into, A)
    fetch(done)
    return into
end

@testset "arrays of $count elements" for count in (0, 1, 8191, 8192, 3MiB)
    @test round_trip!(zeros(count), noise(count, count)) == noise(count, count)
end

@testset "views change nothing else" begin
    source = noise(1, 600, 12, 10)
    # Contiguous, long runs, short runs, backwards, and not strided.
    for indices in ((:, :, 2:3), (2:599, 2:11, 2:9), (3, :, :), (600:-7:1, 1:1, 2:2), ([5, 1, 9], 2:3, 1:2))
        target, expected = zeros(size(source)), zeros(size(source))
        expected[indices...] = source[indices...]
        round_trip!(view(target, indices...), view(source, indices...))
        @test target == expected
    end
end

@testset "tags pick messages, which keep their order" begin
    foreach(((value, tag),) -> Adverb.send([value], A; tag), [1 => 7, 2 => typemax(UInt32), 3 => 7])
    received = remotecall_fetch(A) do
        [only(Adverb.recv!([0], 1; tag)) for tag in (typemax(UInt32), 7, 7)]
    end
    @test received == [2, 1, 3]
end

@testset "a process sends to itself" begin
    sending = @async Adverb.send(noise(2, 100_000), 1)
    @test Adverb.recv!(zeros(100_000), 1) == noise(2, 100_000)
    wait(sending)
end

@testset "a wrong array loses nothing" begin
    remotecall_wait(Adverb.send, A, [1.0, 2.0], 1)
    @test_throws "has 16 bytes, and the array has 8" Adverb.recv!(zeros(1), A)
    @test_throws DimensionMismatch Adverb.recv!(zeros(3), A)
    @test_throws CanonicalIndexError Adverb.recv!(1.0:2.0, A)
    @test_throws CanonicalIndexError Adverb.recv!(codeunits("sixteen letters."), A)
    @test Adverb.recv!(zeros(2), A) == [1, 2]
end

@testset "bad arguments" begin
    @test_throws "not plain bits" Adverb.send(["text"], A)
    @test_throws "a tag must be" Adverb.send([1], A; tag=-1)
    @test_throws "a tag must be" Adverb.recv!([1], A; tag=2^32)
    @test_throws "99 is not the id of a process" Adverb.send([1], 99)
    @test_throws "99 is not the id of a process" remotecall_fetch(Adverb.send, A, [1], 99)
    @test sort(remotecall_fetch(procs, A)) == procs()
    @test_throws "not the id of a process" Adverb.recv!([1], 0)
end

@testset "a waiting transfer holds up no other task" begin
    data = noise(3, 4MiB)
    sending = @async Adverb.send(data, A)
    eventually(() -> pending_transfers() == 1)
    @test remotecall_fetch(myid, A) == A
    @test !istaskdone(sending)
    @test remotecall_fetch(() -> Adverb.recv!(zeros(4MiB), 1) == noise(3, 4MiB), A)
    wait(sending)
end

@everywhere function exchange_in_many_tasks(peer::Int)
    tasks = map(1:64) do tag
        count = tag % 4 == 0 ? 200_000 : tag
        sending = Threads.@spawn Adverb.send(noise(tag + myid(), count), peer; tag)
        Threads.@spawn Adverb.recv!(zeros(count), peer; tag) == noise(tag + peer, count) &&
                       fetch(sending) === nothing
    end
    return all(fetch, tasks)
end

@testset "many tasks on several threads" begin
    @test all(fetch, [remotecall(exchange_in_many_tasks, A, B), remotecall(exchange_in_many_tasks, B, A)])
end

@everywhere function bounce(data, peer::Int, rounds::Int)
    for _ in 1:rounds
        myid() < peer && Adverb.send(data, peer)
        Adverb.recv!(data, peer)
        myid() > peer && Adverb.send(data, peer)
    end
end

# The least of several runs, since the count includes what other tasks allocate.
least_allocated(data) = minimum(_ -> @allocated(bounce(data, A, 20)), 1:10)

@testset "nothing is allocated" begin
    block = zeros(600, 40)
    @testset "$(summary(data))" for data in (block, view(block, 2:599, :), view(block, 1, :))
        done = remotecall(bounce, A, zeros(length(data)), 1, 10 * 20)
        @test least_allocated(data) == 0
        fetch(done)
    end
end
