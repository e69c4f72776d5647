adverb_component(tcp SOURCES hub.cpp link.cpp reader.cpp route.cpp transport.cpp writer.cpp
                 USES adverb_link adverb_os)
