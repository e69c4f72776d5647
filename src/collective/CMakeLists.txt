adverb_component(plans SOURCES call.cpp layout.cpp patterns.cpp plan.cpp planner.cpp USES adverb_os)
adverb_component(collective
  SOURCES group.cpp group_failing.cpp groups.cpp mesh.cpp messenger.cpp roster.cpp run.cpp
          scratch.cpp
  USES adverb_plans adverb_reduction adverb_engine)
