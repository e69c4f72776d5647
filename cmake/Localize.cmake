# cmake -DNM=… -DOBJCOPY=… -DINPUT=… -DOUTPUT=… -P Localize.cmake
# makes every definition in an object local, except adv_*. It consumes INPUT.

# objcopy cannot make a GNU unique symbol local, but it can make it weak first.
execute_process(COMMAND ${NM} --defined-only --portability ${INPUT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+ u " unique "${symbols}")
if(unique)
  string(REPLACE " u " "\n" unique ${unique})
  file(WRITE ${INPUT}.unique "${unique}")
  execute_process(COMMAND ${OBJCOPY} --weaken-symbols=${INPUT}.unique ${INPUT}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

# The linker keeps one COMDAT group of each name, even if its symbols are local.
execute_process(COMMAND ${OBJCOPY} --remove-section=.group --wildcard --keep-global-symbol=adv_*
                        ${INPUT} ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${INPUT} ${INPUT}.unique)
