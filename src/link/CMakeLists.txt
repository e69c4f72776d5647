adverb_component(link SOURCES asio.cpp link.cpp USES adverb_memory adverb_os Boost::headers)
target_compile_definitions(adverb_link PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)
