adverb_component(memory SOURCES region.cpp USES adverb_os)
