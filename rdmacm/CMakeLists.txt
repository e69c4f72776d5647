adverb_component(rdmacm SOURCES api.cpp channel.cpp connection.cpp
  USES adverb_topology adverb_rdma_headers)
