#include "link/link.hpp"

namespace adverb::link {

adv_status Link::send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                            const void* body, std::size_t size) noexcept {
  build(reserve(kWordsBytes + size), first, second, third, body, size);
  commit(kWordsBytes + size);
  std::ignore = flush();
  return ADV_OK;
}

}  // namespace adverb::link
