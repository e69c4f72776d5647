adverb_component(verbs
  SOURCES api.cpp attempt.cpp contest.cpp device.cpp devices.cpp errors.cpp handshake.cpp hub.cpp
          hub_setup.cpp link.cpp link_fence.cpp link_setup.cpp offer.cpp provider.cpp queue_pair.cpp reaper.cpp receiver.cpp
          send_queue.cpp sizes.cpp thread_domain.cpp transport.cpp
  USES adverb_link adverb_memory adverb_rdmacm adverb_topology adverb_rdma_headers)
