adverb_component(protocol
  SOURCES backlog.cpp counters.cpp exposures.cpp hub.cpp matcher.cpp message_index.cpp
          operation.cpp pace.cpp payload.cpp rails.cpp remote_key.cpp session.cpp
          session_access.cpp session_answering.cpp session_pressure.cpp
          session_arrivals.cpp session_borrowing.cpp session_closing.cpp session_fetching.cpp
          session_frames.cpp session_gpus.cpp session_lending.cpp session_receiving.cpp
          session_resuming.cpp session_sending.cpp session_transfers.cpp session_undoing.cpp
          tuner.cpp wire.cpp
  USES adverb_link adverb_memory Boost::headers)
