add_library(adverb_api OBJECT call.cpp contexts.cpp endpoints.cpp engines.cpp messages.cpp
                              one_sided.cpp posting.cpp streams.cpp)
target_link_libraries(adverb_api PRIVATE adverb_engine)
target_compile_definitions(adverb_api PRIVATE ADVERB_VERSION="${PROJECT_VERSION}")

add_library(adverb SHARED $<TARGET_OBJECTS:adverb_api>)
add_library(Adverb::adverb ALIAS adverb)
target_include_directories(adverb PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(adverb PRIVATE adverb_engine)
# Fork handlers and thread-local destructors cannot be taken back, so it is never unloaded.
target_link_options(adverb PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                   LINKER:-z,nodelete)
set_target_properties(adverb PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                        LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
