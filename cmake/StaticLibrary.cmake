# libadverb.a holds one object, in which only adv_* is global. So a program may have its own Asio or
# fmt, of any version, and its own functions with our internal names.

# What a C compiler must be told to link, for code in C++.
set(adverb_runtime_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM adverb_runtime_libraries ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(APPEND adverb_runtime_libraries pthread ${CMAKE_DL_LIBS})
list(REMOVE_DUPLICATES adverb_runtime_libraries)

# adverb_static_library(NAME OBJECT-LIBRARIES...) makes it from those and the components they use.
function(adverb_static_library name)
  get_property(components GLOBAL PROPERTY ADVERB_COMPONENTS)
  list(TRANSFORM components REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # With link-time optimization, objcopy still needs machine code.
    list(APPEND flags -flinker-output=nolto-rel)
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/prelinked/$<CONFIG>)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Localize.cmake)
  add_custom_command(OUTPUT ${folder}/adverb.o
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${CMAKE_CXX_COMPILER} ${flags} -r -nostdlib -o ${folder}/whole.o ${objects}
            -Wl,--start-group ${archives} -Wl,--end-group
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
            -DINPUT=${folder}/whole.o -DOUTPUT=${folder}/adverb.o -P ${script}
    DEPENDS ${ARGN} ${objects} ${components} ${script}
    COMMENT "Prelinking libadverb.a"
    COMMAND_EXPAND_LISTS VERBATIM)

  add_library(${name} STATIC ${folder}/adverb.o)
  # As C, because a project that has not enabled C++ cannot link with the C++ driver.
  set_target_properties(${name} PROPERTIES OUTPUT_NAME adverb LINKER_LANGUAGE C)
  target_link_libraries(${name} INTERFACE $<BUILD_INTERFACE:${ADVERB_SODIUM_LIBRARY}>
                                          $<INSTALL_INTERFACE:sodium> ${adverb_runtime_libraries})
endfunction()
