# The extension, with a stand-in for CUDA.jl, on the driver that CUDA_DRIVER names.

using Adverb, Distributed, Test

push!(LOAD_PATH, joinpath(@__DIR__, "stand_in"))
using CUDA

const PEER = only(addprocs(AdverbManager(1)))
@everywhere using Adverb, CUDA

@everywhere numbers(count::Int) = Float32.(1:count)

# An array whose values are still on their way, behind other work on the stream.
@everywhere function late(values::Array)
    source, array = CuArray(values), CuArray(zero(values))
    CUDA.delay(200_000)
    return copyto!(array, source)
end

@testset "CuArray" begin
    @test Base.get_extension(Adverb, :AdverbCUDAExt) !== nothing

    @testset "$count elements follow the stream" for count in (10, 3_000_000)
        received = remotecall(n -> Array(Adverb.recv!(CuArray(zeros(Float32, n)), 1)), PEER, count)
        Adverb.send(late(numbers(count)), PEER)
        @test fetch(received) == numbers(count)
    end

    @testset "views, to and from the host" begin
        matrix = reshape(numbers(12), 3, 4)
        array = late(matrix)
        Adverb.send(view(array, 2, :), PEER)
        remotecall_fetch(() -> Adverb.send(-Adverb.recv!(zeros(Float32, 4), 1), 1), PEER)
        Adverb.recv!(view(array, 3, :), PEER)
        @test Array(array) == [matrix[1:2, :]; -matrix[2:2, :]]
    end

    @testset "windows" begin
        window = remotecall_fetch(() -> Adverb.expose(late(numbers(100_000))), PEER)
        @test Adverb.get!(zeros(Float32, 100_000), window) == numbers(100_000)
        Adverb.put!(view(window, 2:3), late(Float32[7, 8]))
        @test Array(Adverb.get!(CuArray(zeros(Float32, 4)), view(window, 1:4))) == [1, 7, 8, 4]
        close(window)
    end

    @testset "collectives" begin
        group = Adverb.Group(procs())
        for (collective, expected) in ((array -> Adverb.allreduce!(+, array, group), 1 + PEER),
                                       (array -> Adverb.broadcast!(array, group; root=PEER), PEER))
            results = asyncmap(procs()) do pid
                remotecall_fetch(() -> Array(collective(late(myid() .* numbers(50_000)))), pid)
            end
            @test results == fill(expected .* numbers(50_000), 2)
        end
    end
end
