# Makes the CTest test NAME, which boots the lab and needs up to `seconds` once it is up.
function(adverb_uses_lab name seconds labels)
  # The first test also fetches a kernel, and a loaded machine boots slowly.
  math(EXPR limit "${seconds} + 600")
  set_tests_properties(${name} PROPERTIES
    LABELS "${labels}" TIMEOUT ${limit} SKIP_RETURN_CODE 77 RESOURCE_LOCK lab PROCESSORS 2)
endfunction()

# adverb_lab_test(NAME name [GUESTS 2] [TIMEOUT seconds] [LABEL folder] [OPTIONS runner-options...]
#                 COMMAND program-or-target arguments...)
# runs a command in the lab as one CTest test, which is skipped where the lab cannot run.
function(adverb_lab_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;GUESTS;TIMEOUT;LABEL" "OPTIONS;COMMAND")
  if(NOT arg_NAME OR NOT arg_COMMAND OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "adverb_lab_test takes NAME and COMMAND; see docs/lab.md")
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  if(arg_GUESTS GREATER 1)
    list(APPEND arg_OPTIONS --guests ${arg_GUESTS} --prefix)
  endif()
  list(GET arg_COMMAND 0 program)
  if(TARGET "${program}")
    # As text, because list() would lose the escapes of semicolons within arguments.
    string(LENGTH "${program}" length)
    string(SUBSTRING "${arg_COMMAND}" ${length} -1 arguments)
    set(arg_COMMAND "$<TARGET_FILE:${program}>${arguments}")
  endif()
  add_test(NAME ${arg_NAME} COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run
           --timeout ${arg_TIMEOUT} ${arg_OPTIONS} -- ${arg_COMMAND})
  set(labels lab ${arg_LABEL})
  adverb_uses_lab(${arg_NAME} ${arg_TIMEOUT} "${labels}")
endfunction()

# The tests of the runner and of ./dev do not depend on how the project is compiled, so one build
# runs them.
if(NOT ADVERB_SANITIZE)
  add_test(NAME lab_runner COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_runner.py)
  adverb_uses_lab(lab_runner 600 lab)
  adverb_lab_test(NAME lab_two_guests GUESTS 2 TIMEOUT 180 OPTIONS --rails 2 --extra-interface
                  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_guests.sh)
  add_test(NAME dev_scripts COMMAND ${PROJECT_SOURCE_DIR}/scripts/test_scripts.py)
  set_tests_properties(dev_scripts PROPERTIES LABELS scripts TIMEOUT 600)
endif()
