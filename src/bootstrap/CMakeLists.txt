adverb_component(bootstrap
  SOURCES address.cpp admission.cpp connection.cpp countdown.cpp dial.cpp dialler.cpp doors.cpp
          handshake.cpp interfaces.cpp later.cpp listener.cpp listener_handshake.cpp pace.cpp
          paths.cpp race.cpp reactor.cpp registry.cpp relinking.cpp resolver.cpp same_user.cpp
          secret.cpp service.cpp socket.cpp task.cpp tether.cpp wire.cpp
  USES adverb_link adverb_os adverb_sodium)
