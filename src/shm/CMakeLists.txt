adverb_component(shm
  SOURCES handover.cpp hub.cpp link.cpp process.cpp reads.cpp transport.cpp
  USES adverb_link)
# ThreadSanitizer cannot follow fences, nor need it: each side maps a lane at an address of its own.
target_compile_options(adverb_shm PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
