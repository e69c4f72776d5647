adverb_component(shm
  SOURCES doorbell.cpp guard.cpp handover.cpp hub.cpp link.cpp process.cpp reads.cpp transport.cpp
  USES adverb_link)
