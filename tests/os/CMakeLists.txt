adverb_test(os LABEL os SOURCES os.cpp USES adverb_os)
