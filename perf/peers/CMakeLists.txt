# What `./dev bench` compares. A program that needs another package exists only where that is
# found, and is built only on request.

set(ADVERB_UCX_ROOT "" CACHE PATH "The prefix of the UCX to compare with")

function(adverb_peer name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
endfunction()

if(ADVERB_UCX_ROOT AND EXISTS ${ADVERB_UCX_ROOT}/lib/libucp.so)
  add_library(adverb_ucx INTERFACE)
  target_include_directories(adverb_ucx SYSTEM INTERFACE ${ADVERB_UCX_ROOT}/include)
  target_link_libraries(adverb_ucx INTERFACE
    ${ADVERB_UCX_ROOT}/lib/libucp.so ${ADVERB_UCX_ROOT}/lib/libucs.so)
endif()

find_file(ADVERB_CALLGRIND_HEADER valgrind/callgrind.h)
if(ADVERB_CALLGRIND_HEADER)
  adverb_peer(adverb_instructions adverb)
  if(TARGET adverb_ucx)
    adverb_peer(ucx_instructions adverb_ucx)
  endif()
endif()
