adverb_test(scale LABEL scale SOURCES crowds_test.cpp queues_test.cpp
            USES api_support adverb_with_model)
target_compile_options(scale_test PRIVATE -O0)

# The benchmarks that need the model.
if(TARGET adverb_bench AND NOT ADVERB_SANITIZE)
  add_executable(bench_scale_model fabric.cpp ${PROJECT_SOURCE_DIR}/perf/bench/scale.cpp)
  add_executable(bench_memory_model memory.cpp)
  foreach(program IN ITEMS bench_scale_model bench_memory_model)
    target_link_libraries(${program} PRIVATE adverb adverb_with_model)
    add_dependencies(adverb_bench ${program})
  endforeach()
endif()
