# Runs the lattice example on workers that srun starts, with a custom topology.

using Adverb, Distributed, Test

struct SrunManager <: ClusterManager
    tasks::Int
end

function Distributed.launch(manager::SrunManager, params::Dict, launched::Array, added::Condition)
    julia = `$(params[:exename]) $(params[:exeflags]) --bind-to=127.0.0.1 --worker`
    srun = open(`srun --ntasks=$(manager.tasks) --chdir=$(params[:dir]) $julia`, "r+")
    Distributed.write_cookie(srun)  # Every task gets a copy of the input.
    for index in 1:manager.tasks
        config = WorkerConfig()
        config.host, config.port = Distributed.read_worker_host_port(srun.out)
        config.ident, config.connect_idents = index, collect(1:index-1)
        push!(launched, config)
    end
    Distributed.redirect_worker_output("srun", srun.out)
    notify(added)
end

Distributed.manage(::SrunManager, ::Integer, ::WorkerConfig, ::Symbol) = nothing

addprocs(AdverbManager(SrunManager(3)); topology=:custom)
append!(ARGS, ["3", "20", "10"])
include(joinpath(@__DIR__, "..", "..", "examples", "lattice.jl"))

@testset "workers that srun starts" begin
    @test sort([remotecall_fetch(() -> ENV["SLURM_PROCID"], pid) for pid in workers()]) == ["0", "1", "2"]
    @test [path.transport for path in Adverb.paths()] == fill(:shm, 6)
    # Blocks of unequal lengths.
    @test first(in_parallel(7, 3)) == serially(7, 3)
    @test grid_shape(12) == (2, 2, 3)
end
