# How every target of the project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-missing-field-initializers
                    -Wno-sign-conversion)
if(ADVERB_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_UNITY_BUILD)
  # GCC takes an included source for a header, in which private types would be a fault.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(ADVERB_SANITIZE)
  add_compile_options(-fsanitize=${ADVERB_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ADVERB_SANITIZE})
  # GCC warns of every fence, which ThreadSanitizer does not model.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

# Gives access to the internal headers.
add_library(adverb_internal INTERFACE)
target_include_directories(adverb_internal INTERFACE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# Packing neighbouring fields into vectors makes the paths of short messages longer.
set(adverb_scalar_options -fno-tree-slp-vectorize)

# adverb_component(NAME SOURCES files... [USES targets...]) makes adverb_NAME, one part of libadverb.
function(adverb_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(adverb_${name} STATIC ${arg_SOURCES})
  target_link_libraries(adverb_${name} PUBLIC adverb_internal ${arg_USES})
  target_compile_options(adverb_${name} PRIVATE ${adverb_scalar_options})
  set_property(GLOBAL APPEND PROPERTY ADVERB_COMPONENTS adverb_${name})
endfunction()
