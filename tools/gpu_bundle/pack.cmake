# cmake -DARCHIVE=/FOLDER/NAME.tar.gz -DSTRIP=strip "-DPROGRAMS=FILE;..." -P pack.cmake
# packs the programs, their libraries and the script `run` into the folder adverb-gpu of an archive.

cmake_minimum_required(VERSION 3.22)

set(stage ${ARCHIVE}.parts)
set(root ${stage}/adverb-gpu)
file(REMOVE_RECURSE ${stage})

function(pack file folder)
  cmake_path(GET file FILENAME name)
  set(copy ${root}/${folder}/${name})
  file(MAKE_DIRECTORY ${root}/${folder})
  file(COPY_FILE ${file} ${copy})
  file(CHMOD ${copy} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                 WORLD_READ WORLD_EXECUTE)
  # The system's libraries come stripped, and never name this machine's folders.
  if(NOT folder MATCHES "^lib/")
    file(RPATH_REMOVE FILE ${copy})
    execute_process(COMMAND ${STRIP} --strip-unneeded ${copy} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endfunction()

foreach(program IN LISTS PROGRAMS)
  pack(${program} bin)
endforeach()

# libcuda must match the kernel's module, so it is always the machine's own.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAMS} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^libcuda\\.so")
foreach(library IN LISTS libraries)
  if(library MATCHES "/(ld[-0-9][^/]*|lib(c|m|dl|rt|pthread)\\.so[^/]*)$")
    pack(${library} lib/libc)
  elseif(library MATCHES "/lib(stdc\\+\\+|gcc_s)\\.so[^/]*$")
    pack(${library} lib/c++)
  else()
    pack(${library} lib)
  endif()
  # libcuda needs these parts of the C library, and all parts must be of one version.
  if(library MATCHES "^(.*)/libc\\.so\\.6$")
    set(folder ${CMAKE_MATCH_1})
    foreach(part IN ITEMS libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1)
      pack(${folder}/${part} lib/libc)
    endforeach()
  endif()
endforeach()

file(COPY ${CMAKE_CURRENT_LIST_DIR}/run ${CMAKE_CURRENT_LIST_DIR}/../../LICENSE DESTINATION ${root})
execute_process(COMMAND ${CMAKE_COMMAND} -E tar czf ${ARCHIVE} adverb-gpu
                WORKING_DIRECTORY ${stage} COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${stage})

file(SIZE ${ARCHIVE} size)
math(EXPR limit "40 << 20")
if(size GREATER_EQUAL limit)
  file(REMOVE ${ARCHIVE})
  message(FATAL_ERROR "The bundle has ${size} bytes, and must stay under 40 MiB.")
endif()
