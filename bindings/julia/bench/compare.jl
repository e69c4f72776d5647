# One run for `./dev bench julia`, with the argument "adverb" or "stock". It prints a name and
# seconds on each line.

using Distributed

const ADVERB = only(ARGS) == "adverb"
ADVERB && using Adverb

report(name::String, seconds::Float64) = println(name, " ", seconds)

function median_seconds(f, count::Int)
    foreach(_ -> f(), 1:max(count ÷ 10, 3))
    return sort!([@elapsed(f()) for _ in 1:count])[cld(count, 2)]
end

report("addprocs", @elapsed ADVERB ? addprocs(AdverbManager(2)) : addprocs(2))
report("call", median_seconds(() -> remotecall_fetch(myid, 2), 20_000))

@everywhere const SOURCE = collect(1.0:8<<20)
@everywhere source() = SOURCE
const TARGET = zero(SOURCE)

function report_transfer(transfer, name::String)
    report(name, median_seconds(transfer, 21))
    fill!(TARGET, 0)
    transfer() == SOURCE || error("$name has moved the wrong data")
end

report_transfer(() -> fetch(remotecall(source, 2)), "fetch")

if ADVERB
    @everywhere using Adverb
    @everywhere send_source() = Adverb.send(SOURCE, 1)
    const WINDOW = remotecall_fetch(Adverb.expose ∘ source, 2)
    report_transfer(() -> (remote_do(send_source, 2); Adverb.recv!(TARGET, 2)), "recv")
    report_transfer(() -> Adverb.get!(TARGET, WINDOW), "get")
end
