"""
Distributed.jl over InfiniBand, RoCE and shared memory: `addprocs(AdverbManager(4))`.

Beyond that, [`paths`](@ref) shows the network; [`send`](@ref), [`recv!`](@ref) and
[`expose`](@ref) move arrays in place; and [`Group`](@ref) and [`treereduce`](@ref) combine them.
"""
module Adverb

using Distributed: Distributed, ClusterManager, ProcessExitedException, RemoteException,
                   WorkerConfig, myid, procs, remote_do, remotecall_fetch, workers
using FileWatching: FDWatcher, mkpidlock
using Libdl: dlopen, dlpath, dlsym
using Serialization: Serialization
using Sockets: Sockets

export AdverbManager, AdverbError
public paths, Path, build
public send, recv!, expose, Window, put!, get!
public Group, allreduce!, reduce!, broadcast!, treereduce, @treereduce

include("capi.jl")
include("library.jl")
include("build.jl")
include("engine.jl")
include("operations.jl")
include("connection.jl")
include("exiting.jl")
include("node.jl")
include("greeting.jl")
include("manager.jl")
include("worker.jl")
include("paths.jl")
include("buffers.jl")
include("messages.jl")
include("windows.jl")
include("groups.jl")
include("tree.jl")
Base.generating_output() && include("precompile.jl")

end
