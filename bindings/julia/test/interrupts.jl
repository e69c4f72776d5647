# With real signals. Each is sent once its process sleeps, which shows that it is in the transfer.

Base.exit_on_sigint(false)

@everywhere begin
    using Serialization

    function interrupt_when_asleep(ospid::Integer)
        asleep = 0
        while asleep < 20
            asleep = stat_fields(ospid)[1] == "S" ? asleep + 1 : 0
            Libc.systemsleep(0.005)
        end
        @ccall kill(ospid::Cint, Base.SIGINT::Cint)::Cint
    end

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
        interrupt_when_asleep(victim)
        return Tripwire(victim, vcat(start, read(serializer.io, count - MiB)))
    end

    const ARRIVED = Channel{Vector{UInt8}}(1)
    keep_and_hang(wire::Tripwire) = (put!(ARRIVED, wire.bytes); wait(Base.Event()))
    take_arrived() = hash(take!(ARRIVED))

    function interrupt_sender(ospid::Integer)
        # A receive that is too short shows that the message is there, and leaves it.
        failure(() -> Adverb.recv!([0], 1; tag=5)) isa DimensionMismatch || error("no message")
        interrupt_when_asleep(ospid)
    end
end

@testset "a large call goes on to its end" begin
    bytes = rand(Xoshiro(1), UInt8, 64MiB)
    @test_throws InterruptException remotecall_fetch(keep_and_hang, A, Tripwire(getpid(), bytes))
    @test remotecall_fetch(take_arrived, A) == hash(bytes)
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
    interrupt_when_asleep(remotecall_fetch(getpid, A))
    @test failure(() -> fetch(receiving)) isa InterruptException
    Adverb.send([43], A)
    @test remotecall_fetch(Adverb.recv!, A, [0], 1) == [43]
end

@testset "a collective fails its group" begin
    group = Adverb.Group([A, B])
    waiting = remotecall(Adverb.allreduce!, A, +, [1], group)
    eventually(() -> remotecall_fetch(pending_transfers, A) == 1)
    interrupt_when_asleep(remotecall_fetch(getpid, A))
    @test failure(() -> fetch(waiting)) isa InterruptException
    @test failure(() -> remotecall_fetch(Adverb.allreduce!, B, +, [1], group)) isa AdverbError
    close(group)
    @test remotecall_fetch(remotecall_fetch, A, myid, B) == B
end

Base.exit_on_sigint(true)
