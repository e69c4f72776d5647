# `Pkg.test` runs every part. With arguments, this runs those parts; the order here is kept.

using Adverb, Distributed, Random, SharedArrays, Test

include("support.jl")

const SHARING_WORKERS = ["traffic", "messages", "windows", "collectives", "interrupts", "death"]
const PARTS = ["quality"; SHARING_WORKERS; "managers"; "exiting"]
issubset(ARGS, PARTS) || error("the parts are: ", join(PARTS, ", "))
const CHOSEN = isempty(ARGS) ? PARTS : intersect(PARTS, ARGS)

if !isdisjoint(CHOSEN, SHARING_WORKERS)
    const A, B, C = addprocs(AdverbManager(3); exeflags=`--threads=2,1`)
    @everywhere workers() begin
        using Adverb, Random, SharedArrays
        include($(joinpath(@__DIR__, "support.jl")))
    end
end

@testset "Adverb" verbose=true begin
    @testset "$part" for part in CHOSEN
        include("$part.jl")
    end
end
