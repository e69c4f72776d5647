if(NOT TARGET adverb_perf)
  return()
endif()

add_executable(adverb_program main.cpp)
set_target_properties(adverb_program PROPERTIES OUTPUT_NAME adverb)
target_link_libraries(adverb_program PRIVATE adverb_perf)
