@everywhere const GRID = zeros(600, 12, 10)
grid_of(pid) = remotecall_fetch(() -> Main.GRID, pid)

@testset "putting and getting" begin
    window = remotecall_fetch(() -> Adverb.expose(Main.GRID), A)
    @test (size(window), size(window, 2), eltype(window)) == ((600, 12, 10), 12, Float64)
    @test repr(window) == "600×12×10 Adverb.Window of Float64 on process $A"
    expected = noise(1, 600, 12, 10)
    Adverb.put!(window, expected)
    @test grid_of(A) == expected
    @test remotecall_fetch(Adverb.get!, B, zeros(size(window)), window) == expected
    @test remotecall_fetch(Adverb.get!, A, zeros(size(window)), window) == expected

    @testset "the part $indices" for indices in ((:, :, 4), (2:599, 2:11, 3:4), (7, :, :),
                                                 (600:-3:1, 2, 3), (1, 2, 3), (1:0, :, :))
        part = view(window, indices...)
        @test size(part) == size(view(expected, indices...))
        values = noise(2, length(part))
        view(expected, indices...)[:] = values
        Adverb.put!(part, values)
        @test grid_of(A) == expected
        @test Adverb.get!(zeros(length(part)), part) == values
    end

    @testset "runs that end at different places on the two sides" begin
        here = noise(3, 900, 6)
        Adverb.put!(view(window, 1:520, 1:6, 1), view(here, 1:780, 2:5))
        expected[1:520, 1:6, 1] = reshape(here[1:780, 2:5], 520, 6)
        @test grid_of(A) == expected
        back = zeros(900, 6)
        Adverb.get!(view(back, 1:780, 2:5), view(view(window, :, :, 1), 1:520, 1:6))
        @test back[1:780, 2:5] == here[1:780, 2:5] && count(!iszero, back) == 780 * 4
        @test Adverb.get!(zeros(2), @view window[end-1:end, end, begin]) == expected[599:600, 12, 1]
    end

    @testset "nothing is allocated" begin
        face, data = view(window, 1:300, :, 2), zeros(300, 12)
        @test minimum(_ -> @allocated(Adverb.put!(face, Adverb.get!(data, face))), 1:20) == 0
    end

    @testset "bad arguments change nothing" begin
        @test_throws BoundsError view(window, 0:3, 1, 1)
        @test_throws BoundsError view(window, :, 13, 1)
        @test_throws DimensionMismatch Adverb.put!(window, zeros(3))
        @test_throws "holds Float64" Adverb.put!(view(window, 1:2, 1, 1), [1, 2])
        @test_throws "only a contiguous array" Adverb.expose(view(expected, 1, :, :))
        @test_throws "not plain bits" Adverb.expose(Any[1])
        close(window)
        close(window)
        @test_throws AdverbError Adverb.put!(window, zeros(size(window)))
        @test grid_of(A) == expected
    end
end

@testset "a window keeps its array alive, and may be for reading only" begin
    window = remotecall_fetch(() -> Adverb.expose(noise(4, MiB); writable=false), A)
    remotecall_wait(() -> (GC.gc(); fill(1.0, MiB); nothing), A)
    @test_throws AdverbError Adverb.put!(window, zeros(MiB))
    @test Adverb.get!(zeros(MiB), window) == noise(4, MiB)
    close(window)
end
