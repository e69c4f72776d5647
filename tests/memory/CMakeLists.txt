adverb_test(memory LABEL memory SOURCES regions.cpp USES adverb_memory)
