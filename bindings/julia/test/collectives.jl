@everywhere whole_numbers(pid::Int, count::Int) = rand(Xoshiro(pid), 1:3, count)

# Each is checked where it runs, against the same reduction done serially.
@everywhere function wrong_reductions(group)
    wrong = []
    for (op, T, count) in [(+, Float64, 0); (+, Float64, 500_000); (max, Float64, 5); (*, Int8, 70);
                           (min, Float16, 9); (+, ComplexF32, 33); (|, Bool, 40);
                           [(op, Int8, 50) for op in (&, xor)]]
        input(pid) = T === Bool ? whole_numbers(pid, count) .== 1 : Vector{T}(whole_numbers(pid, count))
        expected = mapreduce(input, (a, b) -> map(op, a, b), procs(group))
        Adverb.allreduce!(op, input(myid()), group) == expected || push!(wrong, (op, T, count))
    end
    return wrong
end

@testset "in place" begin
    group = Adverb.Group([C, 1, A])
    members = procs(group)
    @test all(isempty, fetch.([remotecall(wrong_reductions, pid, group) for pid in members]))
    @test on_all(() -> Adverb.reduce!(+, [myid()], group; root=A), members) == [[C], [1], [C + 1 + A]]
    @test on_all(() -> Adverb.broadcast!([(myid(), 'x')], group), members) == fill([(C, 'x')], 3)
    rows = on_all(members) do
        matrix = fill(myid(), 2, 3)
        Adverb.allreduce!(+, view(matrix, 1, :), group)
        Adverb.broadcast!(view(matrix, 2, 1:2), group; root=A)
        matrix
    end
    @test rows == [[fill(C + 1 + A, 1, 3); A A pid] for pid in members]

    @testset "nothing listens beyond loopback" begin
        hosts = listening_hosts.(on_all(getpid, members))
        @test all(!isempty, hosts) && all(is_loopback, reduce(vcat, hosts))
    end

    @testset "bad arguments spare the group" begin
        @test_throws "treereduce" Adverb.allreduce!(hypot, [1.0], group)
        @test_throws "treereduce" Adverb.allreduce!(xor, [1.0], group)
        @test_throws "treereduce" Adverb.allreduce!(*, [1.0im], group)
        @test_throws "treereduce" Adverb.allreduce!(+, [true], group)
        @test_throws "process $B is not in" Adverb.broadcast!([1], group; root=B)
        @test failure(() -> remotecall_fetch(Adverb.allreduce!, B, +, [1], group)) isa ArgumentError
        @test_throws "twice" Adverb.Group([A, A])
        @test_throws "not [99]" Adverb.Group([A, 99])
        @test_throws "at least one" Adverb.Group(Int[])
        @test on_all(() -> Adverb.allreduce!(+, [1], group), members) == fill([3], 3)
    end

    @testset "a disagreement fails all members, and a new group works" begin
        errors = on_all(() -> failure(() -> Adverb.allreduce!(+, ones(Int, myid()), group)), members)
        @test all(error -> error isa AdverbError && occursin("is process", error.msg), errors)
        close(group)
        @test_throws "has been closed" Adverb.allreduce!(+, [1], group)
        again = remotecall_fetch(Adverb.Group, B, members)
        @test on_all(() -> Adverb.allreduce!(+, [1], again), members) == fill([3], 3)
        close(again)
    end
end

@testset "along a tree" begin
    @test Adverb.treereduce(string, *, 1:23) == join(1:23)
    @test Adverb.treereduce(string, *, 1:2) == "12"
    @test Adverb.treereduce(abs2, +, Int[]) == 0
    # Where each value is made and combined. Seven shares give every shape of subtree.
    pids = [A, B, C, 1, A, B, C]
    tree = Adverb.treereduce(_ -> myid(), (left, right) -> Any[myid(), left, right], pids; pids)
    @test tree == [A, [A, [A, A, B], [C, C, 1]], [A, [A, A, B], C]]

    global factor = 3  # It must reach workers that the master does not call.
    total = Adverb.@treereduce (+) for (a, b) in [(1, 2), (3, 4), (5, 6)]
        factor * a * b
    end
    @test total == 132

    error = try
        Adverb.treereduce(item -> item == 3 ? throw(DomainError(item)) : item, +, 1:3)
    catch thrown
        thrown
    end
    @test error isa RemoteException && error.pid == C && error.captured.ex isa DomainError
end
