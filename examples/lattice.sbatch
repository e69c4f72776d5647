#!/bin/sh
#SBATCH --job-name=lattice
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=10
#
# Runs lattice.jl with a worker for each task. Submit it from the folder of lattice.jl, with Adverb
# and SlurmClusterManager in Julia's environment.
#
# With ADVERB_TRANSPORT=verbs in the environment, the job fails unless every pair uses RDMA.

exec julia -e '
    using Adverb, Distributed, SlurmClusterManager
    addprocs(AdverbManager(SlurmManager()))
    include("lattice.jl")'
