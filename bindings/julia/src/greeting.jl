# What the master and a new worker say on the socket that the inner manager has made.
#
#   Master: the cookie, GREETING, and the texts: its library's path, then each setting's name and value
#   Worker: the texts "ok", its address and the port for stock workers, or "error" and why
#   Master: USE_ADVERB or USE_SOCKET. If it hangs up instead, the worker exits.
#
# Texts are a UInt32 count and, for each, a UInt32 length and the bytes.

# It stands where a stock peer sends its version of Julia. The number is this exchange's version.
const GREETING = "adverb-julia/2  "
const GREETING_PREFIX = "adverb-julia/"
const USE_ADVERB = UInt8('A')
const USE_SOCKET = UInt8('S')

function write_texts(io::IO, texts::Vector{String})
    buffer = IOBuffer()
    write(buffer, UInt32(length(texts)))
    for text in texts
        write(buffer, UInt32(sizeof(text)))
        write(buffer, text)
    end
    write(io, take!(buffer))
    flush(io)
end

read_texts(io::IO) = String[String(read(io, read(io, UInt32))) for _ in 1:read(io, UInt32)]

# Returns the address of the worker's engine, and the port on which it now serves stock workers.
function greet(input::IO, output::IO, pid::Int, settings::Settings)
    texts = [LIBRARY_PATH[]]
    foreach(pair -> push!(texts, pair...), settings)
    verdict, text, rest... = try
        write(output, Distributed.cluster_cookie() * GREETING)
        write_texts(output, texts)
        read_texts(input)
    catch error
        error isa Union{EOFError,Base.IOError} || rethrow()
        throw(AdverbError("worker $pid hung up on Adverb's greeting. Its cluster manager must " *
                          "pass `exeflags` on to Julia, and give it this cluster's cookie."))
    end
    verdict == "ok" || throw(AdverbError("worker $pid cannot start Adverb: $text"))
    return text, parse(Int, only(rest))
end

# Serves a new socket of a worker, whether from an AdverbManager or from a stock worker.
function answer(socket::Sockets.TCPSocket)
    cookie = Distributed.cluster_cookie()
    mark(socket)
    opening = String(read(socket, sizeof(cookie) + sizeof(GREETING)))
    if NODE[] !== nothing || !startswith(opening, cookie * GREETING_PREFIX)
        reset(socket)
        Distributed.process_messages(socket, socket, true)
        return
    end
    unmark(socket)
    reply = try
        endswith(opening, GREETING) ||
            throw(AdverbError("it has another version of the package than the master."))
        texts = read_texts(socket)
        address = join_cluster(texts[1], [texts[at] => texts[at+1] for at in 2:2:length(texts)])
        ["ok", address, string(Distributed.LPROC.bind_port)]
    catch error
        ["error", error isa AdverbError ? error.msg : sprint(showerror, error)]
    end
    write_texts(socket, reply)
    eof(socket) && exit(1)
    read(socket, UInt8) == USE_SOCKET ? Distributed.process_messages(socket, socket, true) :
                                        close(socket)
    return
end
