if(NOT ADVERB_BUILD_EXAMPLES)
  return()
endif()

foreach(transport IN ITEMS shm tcp)
  add_test(NAME examples_${transport} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py
           $<TARGET_FILE_DIR:example_hello> ${transport})
  set_tests_properties(examples_${transport} PROPERTIES LABELS examples TIMEOUT 600)
endforeach()
