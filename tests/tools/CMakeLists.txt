if(NOT TARGET adverb_program)
  return()
endif()

# tools_test(NAME FILE [ARGUMENTS...]) runs a Python test file, which is given the program first.
function(tools_test name file)
  add_test(NAME ${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${file} $<TARGET_FILE:adverb_program> ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS tools TIMEOUT 600)
endfunction()

tools_test(tools_manners test_manners.py ${PROJECT_BINARY_DIR}/tools/adverb.1)
