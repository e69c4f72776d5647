add_library(watched_library MODULE plug_in.cpp)
add_library(plug_in MODULE plug_in.cpp)
adverb_test(load_watch LABEL gpudirect SOURCES load_watch.cpp USES adverb_os ${CMAKE_DL_LIBS})
target_compile_definitions(load_watch_test PRIVATE
  WATCHED_LIBRARY="$<TARGET_FILE:watched_library>" PLUG_IN="$<TARGET_FILE:plug_in>")
add_dependencies(load_watch_test watched_library plug_in)

if(NOT TARGET adverb_with_cuda_model)
  return()
endif()
adverb_test(accelerator LABEL gpudirect
  SOURCES accelerator_cards.cpp accelerator_copies.cpp accelerator_sharing.cpp
  USES adverb_gpudirect adverb_verbs adverb_with_cuda_model adverb_with_model)
