adverb_component(protocol
  SOURCES counters.cpp exposures.cpp hub.cpp matcher.cpp operation.cpp payload.cpp remote_key.cpp
          session.cpp session_access.cpp session_answering.cpp session_closing.cpp
          session_fetching.cpp session_frames.cpp session_receiving.cpp session_sending.cpp wire.cpp
  USES adverb_memory Boost::headers)
