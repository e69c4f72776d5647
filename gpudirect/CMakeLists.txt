adverb_component(gpudirect SOURCES absent.cpp USES adverb_memory adverb_topology)
