adverb_test(shm LABEL shm
  SOURCES contract.cpp one_process.cpp other_host.cpp parts.cpp two_processes.cpp
  USES adverb_shm adverb_link_suite)
target_link_options(shm_test PRIVATE LINKER:--wrap=process_vm_writev)
