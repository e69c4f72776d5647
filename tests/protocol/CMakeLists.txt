adverb_test(protocol LABEL protocol
  SOURCES memory_link.cpp scenario.cpp sessions.cpp simulation.cpp world.cpp
  USES adverb_protocol)
