# What the Python wheel carries beside the package: the library, and the program that uses it.

if(NOT TARGET adverb_program)
  message(FATAL_ERROR "The wheel carries the adverb program, which needs CLI11, nlohmann-json and "
                      "zlib. Install libcli11-dev, nlohmann-json3-dev and zlib1g-dev (Debian, "
                      "Ubuntu) or cli11-devel, json-devel and zlib-devel (Fedora, RHEL).")
endif()

# A wheel cannot hold symbolic links, so the file itself has the name that the loader looks for.
set_target_properties(adverb PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS adverb LIBRARY DESTINATION adverb/lib NAMELINK_SKIP)

set_property(TARGET adverb_program APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS adverb_program RUNTIME DESTINATION adverb/bin)
