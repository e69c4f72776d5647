# Diffusion on a periodic 3D lattice, which is cut into one block for each worker. The blocks
# exchange their faces in place, and the result is checked against the serial one.
#
#     julia lattice.jl [WORKERS [SIDE [STEPS]]]
#
# Without WORKERS it uses the workers that there are, as in lattice.sbatch, or else starts four.

using Adverb, Distributed

argument(index, default) = length(ARGS) >= index ? parse(Int, ARGS[index]) : default
nprocs() == 1 && addprocs(AdverbManager(argument(1, 4)))

@everywhere begin
    using Adverb

    initial(site) = float(mod(site[1] * site[2] + 7 * site[3]^2, 11))

    # `old` and `new` have a halo of one site on every side.
    function diffuse!(new, old)
        for z in 2:size(old, 3)-1, y in 2:size(old, 2)-1, x in 2:size(old, 1)-1
            around = old[x-1, y, z] + old[x+1, y, z] + old[x, y-1, z] + old[x, y+1, z] +
                     old[x, y, z-1] + old[x, y, z+1]
            new[x, y, z] = 0.4 * old[x, y, z] + 0.1 * around
        end
    end

    inside(block) = view(block, map(axis -> 2:length(axis)-1, axes(block))...)

    # Takes `steps` steps on these sites. `fill_halo!` comes before each.
    function evolve(fill_halo!, sites, steps)
        old, new = zeros(size(sites) .+ 2), zeros(size(sites) .+ 2)
        inside(old) .= initial.(sites)
        for _ in 1:steps
            fill_halo!(old)
            diffuse!(new, old)
            old, new = new, old
        end
        return inside(old)
    end

    # `neighbours[axis]` has the worker below and the one above.
    function exchange!(block, neighbours)
        @sync for (axis, (below, above)) in enumerate(neighbours)
            face(index) = selectdim(block, axis, index)
            top, up, down = size(block, axis), 2axis, 2axis + 1
            @async Adverb.send(face(top - 1), above; tag=up)
            @async Adverb.send(face(2), below; tag=down)
            @async Adverb.recv!(face(1), below; tag=up)
            @async Adverb.recv!(face(top), above; tag=down)
        end
    end

    # Leaves the block in the master's array, and returns the sum over the whole lattice.
    function work(sites, neighbours, steps, window, group)
        block = evolve(block -> exchange!(block, neighbours), sites, steps)
        Adverb.put!(view(window, sites.indices...), block)
        return only(Adverb.allreduce!(+, [sum(block)], group))
    end
end

# Three factors of `count` that are as equal as can be.
function grid_shape(count)
    shapes = [(x, y, count ÷ (x * y)) for x in 1:count for y in 1:count÷x if count % (x * y) == 0]
    return argmin(sum, shapes)
end

function in_parallel(side, steps)
    grid = reshape(workers(), grid_shape(nworkers()))
    side >= maximum(size(grid)) || error("a side of $side is too short for $(size(grid)) blocks")
    result = zeros(side, side, side)
    window, group = Adverb.expose(result), Adverb.Group()
    totals = asyncmap(CartesianIndices(grid); ntasks=length(grid)) do place
        share(at, parts) = (at-1)*side÷parts+1:at*side÷parts
        neighbour(axis, by) = circshift(grid, ntuple(each -> each == axis ? -by : 0, 3))[place]
        sites = CartesianIndices(share.(Tuple(place), size(grid)))
        neighbours = [(neighbour(axis, -1), neighbour(axis, 1)) for axis in 1:3]
        remotecall_fetch(work, grid[place], sites, neighbours, steps, window, group)
    end
    close(window)
    close(group)
    return result, only(unique(totals))
end

function serially(side, steps)
    evolve(CartesianIndices((side, side, side)), steps) do block
        for axis in 1:3
            selectdim(block, axis, 1) .= selectdim(block, axis, side + 1)
            selectdim(block, axis, side + 2) .= selectdim(block, axis, 2)
        end
    end
end

let side = argument(2, 64), steps = argument(3, 50)
    result, total = in_parallel(side, steps)
    expected = serially(side, steps)
    result == expected && total ≈ sum(expected) || error("the result differs from the serial one")
    display(Adverb.paths())
    println("\n$(side)³ sites, $steps steps, $(nworkers()) workers: the same as the serial result")
end
