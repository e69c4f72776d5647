# Building libadverb where none is installed.

const PACKAGES_TO_INSTALL = """
    The build needs git, make, CMake 3.22, g++ 12, Boost 1.81, fmt 9, libsodium and the headers of rdma-core, \
    or later versions. On Debian 12:
        sudo apt-get install git make cmake g++ libboost1.81-dev libfmt-dev libibverbs-dev \
    librdmacm-dev libsodium-dev
    On Debian 13 and Ubuntu 24.04, take libboost-dev for Boost. Or install Adverb, and set \
    ADVERB_LIBRARY to its $libadverb."""

package_id() = Base.PkgId(@__MODULE__)
package_folder() = pkgdir(@__MODULE__)::String

# Pkg gives each version of the package a folder of its own, so an update builds anew.
function built_library()
    version = string(hash(package_folder()); base=16)
    return joinpath(first(DEPOT_PATH), "scratchspaces", string(package_id().uuid),
                    "$(Sys.ARCH)-$version", libadverb)
end

"""
    Adverb.build() -> path

Compile the C library into the first depot, which takes a few minutes. The first `addprocs` does so
by itself if it finds no library. A process that has loaded one already keeps it.
"""
function build()
    library = built_library()
    absent = filter(isnothing ∘ Sys.which, ["git", "make", "cmake"])
    isempty(absent) || cannot_build("PATH lacks $(join(absent, ", ", " and ")).")
    mkpath(dirname(library))
    log = joinpath(dirname(library), "build.log")
    before = mtime(library)
    mkpidlock(library * ".lock"; stale_age=60) do
        mtime(library) == before || return  # Another process has built it meanwhile.
        @info "Building Adverb's C library, which takes a few minutes." log
        write(log, "")
        mktempdir(dirname(library)) do scratch
            source = fetch_source(scratch, log)
            tree = joinpath(scratch, "build")
            build_step(`cmake -S $source -B $tree -DCMAKE_BUILD_TYPE=Release -DADVERB_BUILD_TESTS=OFF
                        -DADVERB_BUILD_TOOLS=OFF -DADVERB_BUILD_EXAMPLES=OFF`, log)
            jobs = clamp(Sys.total_memory() >> 31, 1, Sys.CPU_THREADS)  # 2 GiB for each compiler.
            build_step(`cmake --build $tree --target adverb --parallel $jobs`, log)
            Base.rename(realpath(joinpath(tree, "lib", libadverb)), library)
        end
    end
    return library
end

cannot_build(cause::String) =
    throw(AdverbError("cannot build $libadverb: $cause\n$PACKAGES_TO_INSTALL"))

function build_step(command::Cmd, log::String)
    open(log, "a") do output
        success(pipeline(command; stdout=output, stderr=output))
    end && return
    ending = join(last(readlines(log), 15), '\n')
    cannot_build("$command failed. $log ends with:\n$ending")
end

# Pkg installs only the package's subfolder, so the rest comes from where that came from.
function fetch_source(scratch::String, log::String)
    checkout = dirname(dirname(package_folder()))
    isfile(joinpath(checkout, "include", "adverb", "adverb.h")) && return checkout
    url, revision = origin()
    source = joinpath(scratch, "source")
    build_step(`git clone --quiet --no-checkout -- $url $source`, log)
    build_step(`git -C $source checkout --quiet $revision --`, log)
    return source
end

function origin()
    for project in filter(isfile, Base.load_path())
        manifest = Base.project_file_manifest_path(project)
        manifest === nothing && continue
        for entry in get(Base.get_deps(Base.parsed_toml(manifest)), "Adverb", ())
            haskey(entry, "repo-url") || continue
            url = entry["repo-url"]::String
            nearby = joinpath(dirname(manifest), url)  # Pkg keeps a path relative to the manifest.
            return isdir(nearby) ? nearby : url, get(entry, "repo-rev", "HEAD")::String
        end
    end
    cannot_build("$(package_folder()) is not in Adverb's source tree, and no manifest has its URL.")
end
