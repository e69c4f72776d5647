adverb_component(topology SOURCES address.cpp pairing.cpp port.cpp USES adverb_os)
