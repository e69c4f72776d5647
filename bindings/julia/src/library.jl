# Finding libadverb.

const LIBRARY_LOCK = ReentrantLock()
const LIBRARY_PATH = Ref("")
# The newest function that the package calls.
const NEWEST_SYMBOL = :adv_request_undo

# Loads the library once, and returns its path. `missing` gives a path if there is none to be found.
function load_library(missing::Function=build)
    @lock LIBRARY_LOCK begin
        isempty(LIBRARY_PATH[]) || return LIBRARY_PATH[]
        chosen = get(ENV, "ADVERB_LIBRARY", "")
        LIBRARY_PATH[] = if !isempty(chosen)
            open_library(chosen, "ADVERB_LIBRARY must name the file $libadverb, or be unset.")
        elseif dlopen(libadverb; throw_error=false) !== nothing
            open_library(libadverb, "Upgrade it, or name another in ADVERB_LIBRARY.")
        else
            path = isfile(built_library()) ? built_library() : missing()::String
            open_library(path, "Run `Adverb.build()` on this host, or set ADVERB_LIBRARY.")
        end
    end
end

function open_library(path::String, remedy::String)
    handle = try
        dlopen(path)
    catch error
        error isa ErrorException || rethrow()
        throw(AdverbError("$(replace(error.msg, '\n' => ": ")). $remedy"))
    end
    if dlsym(handle, NEWEST_SYMBOL; throw_error=false) === nothing
        throw(AdverbError("$(dlpath(handle)) is too old, or is not Adverb's library. $remedy"))
    end
    return abspath(dlpath(handle))
end
