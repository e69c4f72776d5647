# What libadverb is compiled against. rdma-core gives headers only: its libraries load at run time.

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)

find_path(ADVERB_VERBS_INCLUDE_DIR infiniband/verbs.h)
find_path(ADVERB_RDMACM_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT ADVERB_VERBS_INCLUDE_DIR OR NOT ADVERB_RDMACM_INCLUDE_DIR)
  message(FATAL_ERROR "The headers of rdma-core are missing. Install libibverbs-dev and "
                      "librdmacm-dev (Debian, Ubuntu) or rdma-core-devel (Fedora, RHEL).")
endif()
add_library(adverb_rdma_headers INTERFACE)
target_include_directories(adverb_rdma_headers SYSTEM INTERFACE
  ${ADVERB_VERBS_INCLUDE_DIR} ${ADVERB_RDMACM_INCLUDE_DIR})
