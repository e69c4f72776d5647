adverb_component(reduction SOURCES baseline.cpp combine.cpp USES adverb_memory)
# Every rank must get the same bits. The loops are vectors already, and their tails are short.
target_compile_options(adverb_reduction PRIVATE -fno-fast-math -ffp-contract=off -fno-tree-vectorize)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  target_sources(adverb_reduction PRIVATE avx2.cpp)
  set_source_files_properties(avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mf16c" SKIP_UNITY_BUILD_INCLUSION ON)
endif()
