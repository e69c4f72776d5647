adverb_test(memory LABEL memory SOURCES cache.cpp regions.cpp watching.cpp USES adverb_memory)
