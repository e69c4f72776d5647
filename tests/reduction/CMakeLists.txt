adverb_test(reduction LABEL reduction SOURCES combine_test.cpp reference.cpp USES adverb_reduction)
