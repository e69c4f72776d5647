adverb_test(tcp LABEL tcp SOURCES contract.cpp stream.cpp USES adverb_tcp adverb_link_suite)
