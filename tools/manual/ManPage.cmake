# Writes the man page OUTPUT from what PROGRAM says of itself, so that the two cannot differ.

function(ask result)
  execute_process(COMMAND ${PROGRAM} ${ARGN} OUTPUT_VARIABLE text
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Plain hyphens and quotes, so that what is copied from the page runs.
function(to_roff result text)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REPLACE "'" "\\(aq" text "${text}")
  string(REPLACE "`" "\\(ga" text "${text}")
  string(REPLACE "^" "\\(ha" text "${text}")
  string(REPLACE "\n." "\n\\&." text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

ask(version --version)
string(REPLACE "adverb " "" version "${version}")
ask(help --help)
string(REGEX MATCH "Commands.*\n\n" overview "${help}")
string(STRIP "${overview}" overview)
to_roff(overview "${overview}")

string(REGEX MATCHALL "\n  [a-z_]+  " names "${help}")
set(commands "")
foreach(name IN LISTS names)
  string(STRIP "${name}" name)
  set(title ${name})
  # The commands that measure share their options.
  if(name STREQUAL write_bw)
    set(title "write_bw, and the other commands that measure")
  elseif(name MATCHES "_(lat|bw)$")
    continue()
  endif()
  ask(text ${name} --help)
  to_roff(text "${text}")
  # The help is laid out for 80 columns, so it gets the whole line.
  string(APPEND commands ".SS ${title}\n.in 0\n.nf\n${text}\n.fi\n.in\n")
endforeach()
string(STRIP "${commands}" commands)

configure_file(${CMAKE_CURRENT_LIST_DIR}/adverb.1.in ${OUTPUT} @ONLY)
file(TOUCH ${OUTPUT})
