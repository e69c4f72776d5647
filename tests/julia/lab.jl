# Runs in the lab. The device's own counter shows that Distributed's traffic goes through it.

using Adverb, Distributed

sent_packets() = parse(Int, read("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts", String))
expect(holds::Bool, what::String) = holds || error("expected $what")

# The emulator compiles slowly, so this keeps to what the package has precompiled.
pid = only(addprocs(AdverbManager(1; transport=:verbs); exeflags=`-O0`))
path = only(Adverb.paths())
println(path.description)
expect(path.transport === :verbs && path.device == "rxe0:1", "verbs on rxe0:1")

data = collect(1:1<<19)
before = sent_packets()
expect(remotecall_fetch(identity, pid, data) == data, "the same data back")
packets = sent_packets() - before
println(packets, " packets")
largest_payload = 4096
expect(packets >= 2 * sizeof(data) ÷ largest_payload, "all data to go through rxe0, both ways")

numbers = collect(1.0:1<<16)
window = remotecall_fetch(Adverb.expose, pid, numbers)
expect(Adverb.get!(zero(numbers), window) == numbers, "a window to be read")
group = Adverb.Group([1, pid])
remote_do(Adverb.allreduce!, pid, +, numbers, group)
expect(Adverb.allreduce!(+, copy(numbers), group) == numbers + numbers, "a sum over the group")
