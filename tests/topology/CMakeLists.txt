adverb_test(topology LABEL topology SOURCES choices.cpp USES adverb_topology)
