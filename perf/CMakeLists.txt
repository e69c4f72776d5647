# Messages and the memory that holds them, which the peers share with the commands.
add_library(adverb_perf_memory STATIC pattern.cpp sizes.cpp)
target_include_directories(adverb_perf_memory PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(adverb_perf_memory PUBLIC fmt::fmt)
if(TARGET adverb_cuda_headers)
  target_sources(adverb_perf_memory PRIVATE gpu_cuda.cpp)
  # A test links gpu_absent.cpp in its place.
  set_source_files_properties(gpu_cuda.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(adverb_perf_memory PRIVATE adverb_cuda_headers ${CMAKE_DL_LIBS})
else()
  target_sources(adverb_perf_memory PRIVATE gpu_absent.cpp)
endif()

add_subdirectory(bench)
add_subdirectory(peers)

find_package(CLI11 2.1 CONFIG QUIET)
find_package(nlohmann_json 3.9 CONFIG QUIET)
find_package(ZLIB QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND OR NOT ZLIB_FOUND)
  message(STATUS "Building the library alone: the adverb program needs CLI11, nlohmann-json and "
                 "zlib (libcli11-dev, nlohmann-json3-dev and zlib1g-dev on Debian and Ubuntu)")
  return()
endif()

# What every command of the program shares.
add_library(adverb_manners STATIC interrupt.cpp text.cpp)
target_include_directories(adverb_manners PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(adverb_manners PUBLIC fmt::fmt)

# The parts that do not call the library.
add_library(adverb_perf_basics STATIC
  columns.cpp command_line.cpp files.cpp option_table.cpp options.cpp plot.cpp statistics.cpp
  terms.cpp coll/plan.cpp coll/reference.cpp)
target_link_libraries(adverb_perf_basics PUBLIC adverb_manners adverb_perf_memory)
# For the constants of the C header.
target_include_directories(adverb_perf_basics PUBLIC ${PROJECT_SOURCE_DIR}/include)

add_library(adverb_perf STATIC
  buffers.cpp command.cpp json_report.cpp local.cpp meeting.cpp meter.cpp one_sided.cpp
  ping_pong.cpp plot_report.cpp progress_report.cpp report.cpp round.cpp session.cpp sides.cpp
  stream.cpp table_report.cpp watch.cpp
  coll/coll.cpp coll/local_ranks.cpp coll/printer.cpp coll/rank.cpp)
target_link_libraries(adverb_perf
  PUBLIC adverb_perf_basics adverb PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
