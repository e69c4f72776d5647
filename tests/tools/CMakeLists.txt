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
foreach(part IN ITEMS faults fragments machines snapshot two_hosts watch)
  tools_test(tools_${part} test_${part}.py)
endforeach()
tools_test(tools_mesh test_mesh.py Loopback)

adverb_test(tools_model LABEL tools SOURCES mesh_test.cpp on_model.cpp wire.cpp
            USES adverb_tools adverb_with_model)
if(TARGET adverb_cuda_model)
  target_sources(tools_model_test PRIVATE on_cuda_model.cpp)
  target_link_libraries(tools_model_test PRIVATE adverb_with_cuda_model)
endif()

if(NOT ADVERB_SANITIZE)
  find_program(ADVERB_MPIRUN mpirun)
  if(ADVERB_MPIRUN)
    tools_test(tools_mesh_mpirun test_mesh.py Mpirun)
  endif()
  tools_test(tools_mesh_namespaces test_mesh.py Namespaces)
  set(lab ${CMAKE_CURRENT_SOURCE_DIR}/test_lab.py $<TARGET_FILE:adverb_program>)
  adverb_lab_test(NAME tools_one_guest LABEL tools COMMAND ${lab} OneGuest)
  adverb_lab_test(NAME tools_two_guests LABEL tools GUESTS 2 OPTIONS --rails 2 --extra-interface
                  COMMAND ${lab} TwoGuests)
endif()
