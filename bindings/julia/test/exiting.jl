# A signal that ends the master runs the exit hooks on whichever task it finds.

# Starts a master with one worker, and sends it SIGTERM once it sleeps in `code`. Returns its later
# output, after both have gone.
function output_after_termination(code::String; last_hook::String="nothing")
    program = """
        using Adverb, Distributed
        atexit(() -> $last_hook)
        const WORKER = only(addprocs(AdverbManager(1)))
        const PROCESS = Distributed.worker_from_id(WORKER).config.process
        ready() = println(getpid(PROCESS))
        $code"""
    output = Pipe()
    master = run(pipeline(`$(Base.julia_cmd()) --startup-file=no -e $program`; stdout=output,
                          stderr=output); wait=false)
    close(output.in)
    try
        worker = parse(Int, readline(output))
        text = @async read(output, String)
        signal_when_asleep(getpid(master), Base.SIGTERM)
        eventually(() -> process_exited(master) && has_exited(worker))
        return fetch(text)
    finally
        kill(master, Base.SIGKILL)
    end
end

function has_exited(ospid::Int)
    try
        return stat_fields(ospid)[1] == "Z"
    catch error
        error isa SystemError || rethrow()
        return true
    end
end

@testset "in the driver, the program's own hook can still call workers" begin
    text = output_after_termination("""
        atexit(() -> println("worker ", remotecall_fetch(myid, WORKER), " has answered"))
        ready()
        remotecall_fetch(myid, WORKER)
        wait(Base.Event())""")
    @test occursin("worker 2 has answered", text)
end

@testset "in the driver, workers leave while a manager waits for them" begin
    text = output_after_termination("ready(); remotecall_fetch(wait, WORKER, Base.Event())";
                                    last_hook="(wait(PROCESS); println(:gone))")
    @test occursin("gone", text)
end

@testset "in the library, nothing enters it again or waits for a lock" begin
    text = output_after_termination("""
        call() = try remote_do(myid, WORKER) catch e; Core.println(e.msg) end
        precompile(call, ())
        remote_do(myid, WORKER)
        atexit(call)
        ready()
        engine = Adverb.node().engine
        Adverb.exclusively(engine) do
            lock(engine.watcher.watcher.notify)
            while true
                Libc.systemsleep(600)
            end
        end""")
    @test occursin("this process is exiting", text)
    @test !occursin("Forcibly", text)
end
