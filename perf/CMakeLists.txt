add_subdirectory(bench)
add_subdirectory(peers)

find_package(CLI11 2.1 CONFIG QUIET)
find_package(nlohmann_json 3.9 CONFIG QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Building the library alone: the adverb program needs CLI11 and nlohmann-json "
                 "(libcli11-dev and nlohmann-json3-dev on Debian and Ubuntu)")
  return()
endif()

# The parts that do not call the library.
add_library(adverb_perf_basics STATIC
  options.cpp pattern.cpp sizes.cpp statistics.cpp terms.cpp text.cpp)
target_include_directories(adverb_perf_basics PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(adverb_perf_basics PUBLIC fmt::fmt PRIVATE CLI11::CLI11)

add_library(adverb_perf STATIC
  buffers.cpp command.cpp json_report.cpp local.cpp meter.cpp one_sided.cpp ping_pong.cpp round.cpp
  session.cpp sides.cpp stream.cpp table_report.cpp)
target_link_libraries(adverb_perf
  PUBLIC adverb_perf_basics adverb PRIVATE nlohmann_json::nlohmann_json)
