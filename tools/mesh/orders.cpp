#include "tools/mesh/orders.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "link/message.hpp"
#include "os/text.hpp"
#include "tools/host/words.hpp"
#include "tools/pair/meeting.hpp"

namespace adverb::tools::mesh {
namespace {

[[noreturn]] void refuse_message() {
  throw std::runtime_error("its message is damaged. Run the same adverb on every host.");
}

double figure_in(const std::string& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(value) || value < 0) {
    refuse_message();
  }
  return value;
}

}  // namespace

std::string pack(const Fields& fields) {
  link::Message message;
  for (const std::string& field : fields) {
    message.put_text(field);
  }
  return message.bytes();
}

Fields unpack(std::string bytes, std::size_t count) {
  link::Message message(std::move(bytes));
  Fields fields(count);
  try {
    for (std::string& field : fields) {
      field = message.get_text();
    }
  } catch (const os::Error&) {
    refuse_message();
  }
  return fields;
}

std::string Instruction::bytes() const { return pack({{static_cast<char>(order)}, port, text}); }

Instruction Instruction::from(std::string bytes) {
  const Fields fields = unpack(std::move(bytes), 3);
  if (fields[0].size() != 1 || static_cast<Order>(fields[0][0]) > Order::kEnd) {
    refuse_message();
  }
  return {static_cast<Order>(fields[0][0]), fields[1], fields[2]};
}

std::string Outcome::bytes() const {
  return pack({failure, echo ? "1" : "", address, transport, refused, tcp_demanded ? "1" : "",
               fmt::format("{}", latency), fmt::format("{}", megabits)});
}

Outcome Outcome::from(std::string bytes) {
  Fields fields = unpack(std::move(bytes), 8);
  for (std::string& field : fields) {
    field = os::printable(field);
  }
  return {fields[0],          !fields[1].empty(),   fields[2],           fields[3], fields[4],
          !fields[5].empty(), figure_in(fields[6]), figure_in(fields[7])};
}

Result await_until(Request& request, Clock::time_point deadline) {
  const Clock::time_point start = Clock::now();
  Result result = request.try_wait(kSlice);
  for (; request.pending(); result = request.try_wait(kSlice)) {
    throw_if_interrupted();
    if (Clock::now() >= deadline) {
      throw Error(Errc::timed_out,
                  Clock::now() - start < std::chrono::seconds(1)
                      ? "nothing came in time."
                      : fmt::format("nothing came for {:.0f} s.",
                                    std::chrono::duration<double>(Clock::now() - start).count()));
    }
  }
  if (!result) {
    throw Error(result.status, result.error);
  }
  return result;
}

std::string one_line(std::string_view text) {
  std::string line;
  for (const std::string_view word : split(text)) {
    line.append(line.empty() ? "" : " ").append(word);
  }
  return line;
}

}  // namespace adverb::tools::mesh
