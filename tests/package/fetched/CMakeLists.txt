# A user's project in C alone, which fetches Adverb and checks that it leaves no trace.
cmake_minimum_required(VERSION 3.22)
project(Fetched LANGUAGES C)
include(FetchContent)

function(describe_this_project out)
  get_property(names DIRECTORY PROPERTY CACHE_VARIABLES)
  # Enabling C++ adds to CMAKE_*, so only some of those can be compared.
  list(FILTER names EXCLUDE REGEX "^(ADVERB|Adverb|FETCHCONTENT|FIND_PACKAGE|GIT|_?CMAKE)_")
  set(facts ${names})
  foreach(name IN ITEMS BUILD_TYPE C_FLAGS C_STANDARD CXX_STANDARD INSTALL_LIBDIR PROJECT_VERSION
                        POSITION_INDEPENDENT_CODE LIBRARY_OUTPUT_DIRECTORY RUNTIME_OUTPUT_DIRECTORY)
    list(APPEND facts "CMAKE_${name}=${CMAKE_${name}}")
  endforeach()
  set(${out} "${facts}" PARENT_SCOPE)
endfunction()

describe_this_project(before)
FetchContent_Declare(Adverb GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(Adverb)
describe_this_project(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "Adverb changed its parent project from\n${before}\nto\n${after}")
endif()

get_property(folders DIRECTORY ${adverb_SOURCE_DIR} PROPERTY SUBDIRECTORIES)
list(FILTER folders INCLUDE REGEX "/(tests|tools|perf|examples)$")
if(folders)
  message(FATAL_ERROR "Adverb builds more than the library: ${folders}")
endif()

add_executable(hello_shared ../hello.c)
target_link_libraries(hello_shared PRIVATE Adverb::adverb)
add_executable(hello_static ../hello.c)
target_link_libraries(hello_static PRIVATE Adverb::adverb_static)
