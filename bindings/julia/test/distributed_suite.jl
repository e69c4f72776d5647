# Runs the tests that Julia ships for Distributed, with their workers on Adverb:
#
#     julia --project=bindings/julia --check-bounds=yes --depwarn=error \
#         bindings/julia/test/distributed_suite.jl

using Adverb, Distributed, Test

const SUITE = joinpath(pkgdir(Distributed), "test")
include(joinpath(Sys.BINDIR, "..", "share", "julia", "test", "testenv.jl"))

# Top-level statements that are left out, by a piece of their text.
const LEFT_OUT = [
    "reuseport_tests() skip" => "it reads the port numbers of TCP sockets",
    "RetainStdioTester(close_stdin, stderr_to_stdout))" =>
        "its workers call `start_worker`, which is the TCP worker, with a command line of their own",
    "Distributed.addprocs(1)" => "it starts another master, which has no AdverbManager",
    "shipped_depots" => "it starts other masters with `julia -p`, which have no AdverbManager",
]
const SKIPPED = String[]
const STARTED = Int[]
const CONNECTIONS = Set{NTuple{2,Int}}()

function leave_out(statement)
    text = string(statement)
    at = findfirst(((piece, _),) -> occursin(piece, text), LEFT_OUT)
    at === nothing && return statement
    push!(SKIPPED, LEFT_OUT[at].first)
    return nothing
end

function witness()
    for path in Adverb.paths()
        path.transport === :socket && error("$path is not on Adverb")
        push!(CONNECTIONS, (path.from, path.to))
    end
end

function add_on_adverb(manager::ClusterManager; keywords...)
    witness()
    pids = addprocs(AdverbManager(manager); keywords...)
    witness()
    append!(STARTED, pids)
    return pids
end

Distributed.addprocs(manager::Union{Distributed.LocalManager,Distributed.SSHManager}; keywords...) =
    add_on_adverb(manager; keywords...)

addprocs_with_testenv(manager::ClusterManager; keywords...) =
    add_on_adverb(manager; exename=test_exename, exeflags=test_exeflags, keywords...)

@testset "Distributed's suite over Adverb" begin
    include(leave_out, joinpath(SUITE, "distributed_exec.jl"))
    include(joinpath(SUITE, "managers.jl"))
    witness()
    @test sort(SKIPPED) == sort(first.(LEFT_OUT))
    @test all(pid -> (1, pid) in CONNECTIONS, STARTED)
    println(length(STARTED), " workers and ", length(CONNECTIONS), " connections were seen on Adverb.")
    foreach(((piece, why),) -> println("Left out: `", piece, "`, because ", why, "."), LEFT_OUT)
end
