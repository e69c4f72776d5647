adverb_component(bootstrap
  SOURCES address.cpp authentication.cpp connection.cpp countdown.cpp dial.cpp dialler.cpp doors.cpp
          handshake.cpp later.cpp listener.cpp pace.cpp paths.cpp race.cpp reactor.cpp registry.cpp
          relinking.cpp resolver.cpp secret.cpp service.cpp socket.cpp task.cpp tether.cpp wire.cpp
  USES adverb_link adverb_os)
