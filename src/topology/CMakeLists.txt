adverb_component(topology
  SOURCES address.cpp numa.cpp pairing.cpp pci.cpp port.cpp selection.cpp
  USES adverb_os)
