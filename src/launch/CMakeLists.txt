adverb_component(launch
  SOURCES ancestors.cpp channel.cpp courier.cpp environment.cpp guest.cpp host.cpp job.cpp
          job_ids.cpp meeting.cpp nesting.cpp pmi.cpp pmix.cpp pmix_library.cpp roll.cpp store.cpp
          variables.cpp venue.cpp words.cpp
  USES adverb_engine)
