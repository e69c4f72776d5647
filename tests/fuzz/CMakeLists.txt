add_library(fuzz_main OBJECT main.cpp)
target_link_libraries(fuzz_main PUBLIC adverb_os)
target_link_options(fuzz_main PUBLIC -fsanitize=fuzzer)
add_custom_target(adverb_fuzz)

# fuzz_target(NAME RUNS USES...) builds fuzz_NAME. Its test tries RUNS inputs: a few seconds' worth.
function(fuzz_target name runs)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_main ${ARGN})
  add_dependencies(adverb_fuzz fuzz_${name})
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} -seed=1 -runs=${runs} -len_control=20 -timeout=60 -verbosity=0)
  set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz TIMEOUT 600)
endfunction()

fuzz_target(addresses 20000 adverb_bootstrap)
fuzz_target(frames 6000 adverb_protocol)
fuzz_target(handshake 2500 adverb_bootstrap)
fuzz_target(keys 50000 adverb_protocol)
fuzz_target(offers 50000 adverb_topology adverb_rdma_headers)
fuzz_target(settings 4000 adverb_settings)

target_link_options(fuzz_handshake PRIVATE LINKER:--wrap=connect,--wrap=listen)
# Building the rest of verbs for this one file would be slow.
target_sources(fuzz_offers PRIVATE ${PROJECT_SOURCE_DIR}/verbs/offer.cpp)
