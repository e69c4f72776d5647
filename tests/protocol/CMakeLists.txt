adverb_test(protocol LABEL protocol
  SOURCES failover.cpp memory_link.cpp paces.cpp scenario.cpp sessions.cpp side.cpp simulation.cpp
          world.cpp
  USES adverb_protocol)
