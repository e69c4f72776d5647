if(TARGET adverb_cuda_headers)
  adverb_component(gpudirect
    SOURCES accelerator.cpp copies.cpp driver.cpp exports.cpp gpu.cpp imports.cpp janitor.cpp
            pointer.cpp pools.cpp registrar.cpp slots.cpp ticket.cpp
    USES adverb_memory adverb_topology)
  target_link_libraries(adverb_gpudirect PRIVATE adverb_cuda_headers)
else()
  adverb_component(gpudirect SOURCES absent.cpp USES adverb_memory adverb_topology)
endif()
