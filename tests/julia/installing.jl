# Adds the package from a git URL, and checks how it finds or builds its library.
# The argument is a built libadverb.so.0. A stand-in for CMake copies it, in place of compiling.

using Test

const LIBRARY = abspath(only(ARGS))
const SOURCE = normpath(@__DIR__, "..", "..")
const SCRATCH = mktempdir()
const REPOSITORY, DEPOT, PROJECT, TOOLS = mkpath.(joinpath.(SCRATCH, ["adverb", "depot", "project", "bin"]))

mkpath(joinpath(REPOSITORY, "bindings"))
cp(joinpath(SOURCE, "bindings", "julia"), joinpath(REPOSITORY, "bindings", "julia"))
cp(joinpath(SOURCE, "CMakeLists.txt"), joinpath(REPOSITORY, "CMakeLists.txt"))
let git = `git -C $REPOSITORY -c user.name=Test -c user.email=test@localhost -c commit.gpgsign=false`
    run(`$git init --quiet --initial-branch=main`)
    run(`$git add .`)
    run(`$git commit --quiet --message=Test`)
end

# Without a registry in the depot, Pkg would download one.
write(joinpath(mkpath(joinpath(DEPOT, "registries", "Empty")), "Registry.toml"),
      "name = \"Empty\"\nuuid = \"$(Base.UUID(1))\"\n[packages]\n")

function julia(code::String, variables::Pair...; flags::Cmd=`--compiled-modules=existing --compile=min`)
    command = addenv(`$(Base.julia_cmd()) --startup-file=no --project=$PROJECT $flags -e $code`,
                     "JULIA_DEPOT_PATH" => "$DEPOT:", "JULIA_PKG_OFFLINE" => "true",
                     "JULIA_PKG_SERVER" => "", "JULIA_PKG_PRECOMPILE_AUTO" => "0",
                     "ADVERB_LIBRARY" => nothing, "LD_LIBRARY_PATH" => nothing, variables...)
    output = IOBuffer()
    run(pipeline(ignorestatus(command); stdout=output, stderr=output))
    return String(take!(output))
end

function fake_cmake(script::String)
    write(joinpath(TOOLS, "cmake"), "#!/bin/sh\nset -e\n$script\n")
    chmod(joinpath(TOOLS, "cmake"), 0o700)
    return "PATH" => "$TOOLS:$(ENV["PATH"])"
end

# Runs each piece of code in one process, and gives what it returns or throws.
function attempts(pieces::Vector{String}, variables::Pair...)
    tries = ["print(try $piece catch error; sprint(showerror, error) end, '\\0')" for piece in pieces]
    return split(julia(join(["using Adverb"; tries], '\n'), variables...), '\0')
end

load(library::String) = "withenv(Adverb.load_library, \"ADVERB_LIBRARY\" => $(repr(library)))"

@testset "installing" begin
    added = julia("import Pkg; Pkg.add(url = $(repr("file://$REPOSITORY")), subdir = \"bindings/julia\")";
                  flags=``)
    @test occursin("+ Adverb v", added)

    absent, other, no_tools, failed, named = attempts(
        [load("/absent/libadverb.so.0"), load("libm.so.6"), "withenv(Adverb.build, \"PATH\" => \"\")",
         "Adverb.build()", load(LIBRARY)], fake_cmake("echo Could NOT find fmt; exit 1"))
    @test occursin("/absent/libadverb.so.0", absent) && occursin("ADVERB_LIBRARY must name", absent)
    @test occursin("is not Adverb's library", other)
    @test occursin("PATH lacks git, make and cmake", no_tools) && occursin("apt-get install", no_tools)
    @test occursin("Could NOT find fmt", failed) && occursin("libfmt-dev", failed)
    @test named == LIBRARY

    # It is given the repository's root as the source, and builds only once.
    cmake = fake_cmake("""
        if [ "\$1" = -S ]; then test -f "\$2/CMakeLists.txt"; exit; fi
        mkdir -p "\$2/lib"; cp $(Base.shell_escape_posixly(LIBRARY)) "\$2/lib/libadverb.so.0" """)
    built = first(attempts(["Adverb.load_library()"], cmake))
    @test occursin("Building Adverb's C library", built) && endswith(built, "/libadverb.so.0")
    again = first(attempts(["Adverb.load_library()"], fake_cmake("exit 1")))
    @test startswith(again, DEPOT) && endswith(built, again)

    @test first(attempts(["Adverb.load_library()"], "LD_LIBRARY_PATH" => dirname(LIBRARY))) == LIBRARY
end
