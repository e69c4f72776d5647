adverb_component(launch
  SOURCES channel.cpp courier.cpp environment.cpp guest.cpp host.cpp job.cpp meeting.cpp pmi.cpp
          pmix.cpp pmix_library.cpp roll.cpp store.cpp words.cpp
  USES adverb_engine)
