adverb_test(scale LABEL scale SOURCES crowds_test.cpp queues_test.cpp
            USES api_support adverb_with_model)
target_compile_options(scale_test PRIVATE -O0)

if(NOT ADVERB_SANITIZE)
  adverb_test(growth LABEL scale SOURCES growth_test.cpp USES adverb)
  set_tests_properties(growth PROPERTIES TIMEOUT 240)
endif()

# The benchmarks that need the model.
if(TARGET adverb_bench AND NOT ADVERB_SANITIZE)
  add_executable(bench_scale_model fabric.cpp ${PROJECT_SOURCE_DIR}/perf/bench/scale.cpp)
  add_executable(bench_memory_model memory.cpp)
  foreach(program IN ITEMS bench_scale_model bench_memory_model)
    target_link_libraries(${program} PRIVATE adverb adverb_with_model)
    add_dependencies(adverb_bench ${program})
  endforeach()
endif()

if(TARGET bench_micro)
  add_test(NAME bench_micro COMMAND bench_micro --benchmark_min_time=0.001)
  # A benchmark that reports an error still exits with 0.
  set_tests_properties(bench_micro PROPERTIES
    LABELS scale TIMEOUT 600 FAIL_REGULAR_EXPRESSION "ERROR OCCURRED")
endif()
if(NOT ADVERB_SANITIZE)
  add_test(NAME bench_scripts COMMAND ${PROJECT_SOURCE_DIR}/scripts/test_bench.py)
  set_tests_properties(bench_scripts PROPERTIES LABELS scripts TIMEOUT 600)
endif()
