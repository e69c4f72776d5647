# The model takes the driver's name, in a folder that only its users search.
add_library(adverb_cuda_model SHARED
  addresses.cpp block.cpp context.cpp control.cpp copy.cpp device.cpp errors.cpp memory.cpp
  module.cpp pointer.cpp pool.cpp ptx_operations.cpp ptx_parser.cpp ptx_threads.cpp rdma.cpp
  stream.cpp virtual_memory.cpp work.cpp world.cpp)
target_link_libraries(adverb_cuda_model PUBLIC adverb_internal adverb_cuda_headers Threads::Threads
                                               ${CMAKE_DL_LIBS})
# Kernels are interpreted, which takes too long otherwise.
set_source_files_properties(ptx_operations.cpp ptx_threads.cpp PROPERTIES COMPILE_OPTIONS -O2)
# Its threads and the verbs model go on using it after a dlclose.
target_link_options(adverb_cuda_model PRIVATE LINKER:-z,nodelete)
set_target_properties(adverb_cuda_model PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_model)

# A program that links this loads the library at start, so a later dlopen finds it by name.
add_library(adverb_with_cuda_model INTERFACE)
target_link_libraries(adverb_with_cuda_model INTERFACE adverb_cuda_model)
target_link_options(adverb_with_cuda_model INTERFACE LINKER:--no-as-needed)

adverb_test(cuda_model LABEL model SOURCES driver_test.cpp module_test.cpp rdma_test.cpp ../rig.cpp
  USES adverb_with_cuda_model adverb_with_model)
adverb_test(cuda_model_late LABEL model SOURCES late_test.cpp
  USES adverb_cuda_headers ${CMAKE_DL_LIBS})
target_compile_definitions(cuda_model_late_test PRIVATE
  CUDA_MODEL_PATH="$<TARGET_FILE:adverb_cuda_model>")
add_dependencies(cuda_model_late_test adverb_cuda_model)
