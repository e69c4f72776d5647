# With real signals. Each is sent once its process sleeps, which shows that it is in the transfer.

Base.exit_on_sigint(false)

@everywhere begin
    using Serialization

    # Interrupts the process `victim` when the first MiB of `bytes` has arrived.
    struct Tripwire
        victim::Int
        bytes::Vector{UInt8}
    end

    function Serialization.serialize(serializer::AbstractSerializer, wire::Tripwire)
        Serialization.serialize_type(serializer, Tripwire)
        write(serializer.io, wire.victim, length(wire.bytes))
        write(serializer.io, wire.bytes)
    end

    function Serialization.deserialize(serializer::AbstractSerializer, ::Type{Tripwire})
        victim, count = read(serializer.io, Int), read(serializer.io, Int)
        start = read(serializer.io, MiB)
        signal_when_asleep(victim, Base.SIGINT)
        return Tripwire(victim, vcat(start, read(serializer.io, count - MiB)))
    end

    const ARRIVED = Channel{Vector{UInt8}}(1)
    keep_and_hang(wire::Tripwire) = (put!(ARRIVED, wire.bytes); wait(Base.Event()))
    take_arrived() = hash(take!(ARRIVED))

    # Interrupts the process `victim` in the midst of writing this value, or of reading it.
    struct Snag
        victim::Int
    end

    function interrupt_if_victim(snag::Snag)
        getpid() == snag.victim || return
        send_signal(snag.victim, Base.SIGINT)
        for _ in 1:20  # Time for the signal to strike here, if it can.
            Libc.systemsleep(0.005)
            GC.safepoint()
        end
    end

    function Serialization.serialize(serializer::AbstractSerializer, snag::Snag)
        Serialization.serialize_type(serializer, Snag)
        interrupt_if_victim(snag)
        write(serializer.io, snag.victim)
    end

    function Serialization.deserialize(serializer::AbstractSerializer, ::Type{Snag})
        snag = Snag(read(serializer.io, Int))
        interrupt_if_victim(snag)
        return snag
    end

    keep_and_hang(::Snag, bytes::Vector{UInt8}) = keep_and_hang(Tripwire(0, bytes))

    function put_for_ever(window)
        data = ones(size(window))
        while true
            Adverb.put!(window, data)
        end
    end

    function interrupt_sender(ospid::Integer)
        # A receive that is too short shows that the message is there, and leaves it.
        failure(() -> Adverb.recv!([0], 1; tag=5)) isa DimensionMismatch || error("no message")
        signal_when_asleep(ospid, Base.SIGINT)
    end
end

# Is interrupted while a message that has arrived is being copied into it.
struct Interrupting <: AbstractVector{Float64}
    values::Vector{Float64}
end

Base.size(array::Interrupting) = size(array.values)
Base.getindex(array::Interrupting, index::Int) = array.values[index]
Base.setindex!(array::Interrupting, value, index::Int) =
    index == 1 ? setindex!(array.values, value, index) : throw(InterruptException())

@testset "a large call goes on to its end" begin
    bytes = rand(Xoshiro(1), UInt8, 64MiB)
    @test_throws InterruptException remotecall_fetch(keep_and_hang, A, Tripwire(getpid(), bytes))
    @test remotecall_fetch(take_arrived, A) == hash(bytes)
end

@testset "so does a call that is being serialized" begin
    bytes = rand(Xoshiro(2), UInt8, 100_000)
    @test_throws InterruptException remotecall_fetch(keep_and_hang, A, Snag(getpid()), bytes)
    @test remotecall_fetch(take_arrived, A) == hash(bytes)
end

@testset "a worker goes on reading a call, and writing its result" begin
    snag = Snag(remotecall_fetch(getpid, B))
    @test remotecall_fetch(identity, B, snag) == snag
end

@testset "a worker stops in a series of transfers" begin
    target = zeros(100)
    window = Adverb.expose(target)
    putting = remotecall(put_for_ever, C, window)
    eventually(() -> target[end] == 1)
    interrupt(C)
    @test failure(() -> fetch(putting)) isa InterruptException
    close(window)
end

@testset "a large send that nobody receives is withdrawn" begin
    data = zeros(8MiB)
    remote_do(interrupt_sender, A, getpid())
    @test_throws InterruptException Adverb.send(data, A; tag=5)
    @test pending_transfers() == 0
    Adverb.send([42], A; tag=5)
    @test remotecall_fetch(() -> Adverb.recv!([0], 1; tag=5), A) == [42]
end

@testset "a worker that waits in a receive takes no message afterwards" begin
    receiving = remotecall(Adverb.recv!, A, [0], 1)
    eventually(() -> remotecall_fetch(pending_transfers, A) == 1)
    signal_when_asleep(remotecall_fetch(getpid, A), Base.SIGINT)
    @test failure(() -> fetch(receiving)) isa InterruptException
    Adverb.send([43], A)
    @test remotecall_fetch(Adverb.recv!, A, [0], 1) == [43]
end

@testset "nor does one that is interrupted with its message in hand" begin
    for count in (10, MiB)
        data = noise(3, count)
        sending = @async (Adverb.send(data, 1; tag=6); Adverb.send([1.0], 1; tag=6))
        @test_throws InterruptException Adverb.recv!(Interrupting(zeros(count)), 1; tag=6)
        wait(sending)
        @test Adverb.recv!(zeros(count), 1; tag=6) == data
        @test Adverb.recv!([0.0], 1; tag=6) == [1.0]
    end
end

@testset "a collective fails its group" begin
    group = Adverb.Group([A, B])
    waiting = remotecall(Adverb.allreduce!, A, +, [1], group)
    eventually(() -> remotecall_fetch(pending_transfers, A) == 1)
    signal_when_asleep(remotecall_fetch(getpid, A), Base.SIGINT)
    @test failure(() -> fetch(waiting)) isa InterruptException
    @test failure(() -> remotecall_fetch(Adverb.allreduce!, B, +, [1], group)) isa AdverbError
    close(group)
    @test remotecall_fetch(remotecall_fetch, A, myid, B) == B
end

Base.exit_on_sigint(true)
