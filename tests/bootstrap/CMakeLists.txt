adverb_test(bootstrap LABEL bootstrap
  SOURCES addresses.cpp agreeing.cpp connecting.cpp endings.cpp pace.cpp relinking.cpp
          resume_door.cpp secrets.cpp strangers.cpp support.cpp
  USES adverb_bootstrap)
