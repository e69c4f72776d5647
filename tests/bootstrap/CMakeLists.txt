adverb_test(bootstrap LABEL bootstrap
  SOURCES addresses.cpp agreeing.cpp connecting.cpp endings.cpp pace.cpp redialling.cpp
          relinking.cpp resume_door.cpp secrets.cpp strangers.cpp streams.cpp support.cpp
  USES adverb_bootstrap)
