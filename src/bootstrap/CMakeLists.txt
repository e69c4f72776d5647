adverb_component(bootstrap
  SOURCES address.cpp authentication.cpp connection.cpp dialler.cpp doors.cpp handshake.cpp
          listener.cpp paths.cpp race.cpp reactor.cpp resolver.cpp secret.cpp service.cpp socket.cpp
          task.cpp wire.cpp
  USES adverb_link adverb_os)
