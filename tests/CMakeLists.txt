find_package(GTest REQUIRED)

# adverb_test(NAME LABEL folder SOURCES files... [USES targets...]) builds the GoogleTest program
# NAME_test and runs it as one CTest test.
function(adverb_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE adverb_internal GTest::gtest_main ${arg_USES})
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600)
endfunction()

foreach(folder IN ITEMS model lab os topology memory protocol bootstrap link tcp shm verbs engine api
                        settings conformance perf examples package)
  adverb_add_folder(${folder})
endforeach()
