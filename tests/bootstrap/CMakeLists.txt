adverb_test(bootstrap LABEL bootstrap
  SOURCES addresses.cpp agreeing.cpp connecting.cpp endings.cpp pace.cpp redialling.cpp
          relinking.cpp resume_door.cpp secrets.cpp strangers.cpp streams.cpp support.cpp
  USES adverb_bootstrap)
set_tests_properties(bootstrap PROPERTIES ENVIRONMENT GTEST_FILTER=-Lab*)

if(NOT ADVERB_SANITIZE)
  adverb_lab_test(NAME bootstrap_lab LABEL bootstrap COMMAND bootstrap_test --gtest_filter=Lab*)
endif()
