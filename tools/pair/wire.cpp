#include "tools/pair/wire.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "link/message.hpp"
#include "os/text.hpp"

namespace adverb::tools {
namespace {

// With these, the longest report fits in a message.
constexpr std::size_t kLongestName = 64;
constexpr std::size_t kLongestText = 1024;
constexpr std::size_t kMostFindings = 64;
constexpr std::size_t kMostCommands = 8;
constexpr std::size_t kMostEntries = 256;

class Writer {
 public:
  template <class Value>
  void plain(const Value& value) {
    message_.put(value);
  }
  template <class Value>
  void up_to(const Value& value, Value /*last*/) {
    plain(static_cast<std::uint8_t>(value));
  }
  void bytes(const std::string& value, std::size_t longest) {
    message_.put_text(std::string_view(value).substr(0, longest));
  }
  void text(const std::string& value, std::size_t longest) { bytes(value, longest); }
  template <class Item>
  void length(std::vector<Item>& items, std::size_t most) {
    items.resize(std::min(items.size(), most));
    plain(static_cast<std::uint32_t>(items.size()));
  }
  void demand(bool /*holds*/) {}

  [[nodiscard]] const std::string& result() const { return message_.bytes(); }

 private:
  link::Message message_;
};

class Reader {
 public:
  explicit Reader(std::string bytes) : message_(std::move(bytes)) {}

  template <class Value>
  void plain(Value& value) {
    value = message_.get<Value>();
  }
  template <class Value>
  void up_to(Value& value, Value last) {
    const auto number = message_.get<std::uint8_t>();
    demand(number <= static_cast<std::uint8_t>(last));
    value = static_cast<Value>(number);
  }
  void bytes(std::string& value, std::size_t longest) {
    value = message_.get_text();
    demand(value.size() <= longest);
  }
  void text(std::string& value, std::size_t longest) {
    bytes(value, longest);
    value = os::printable(value);
  }
  template <class Item>
  void length(std::vector<Item>& items, std::size_t most) {
    const auto count = message_.get<std::uint32_t>();
    demand(count <= most);
    items.resize(count);
  }
  void demand(bool holds) {
    if (!holds) {
      throw os::Error(ADV_ERR_PROTOCOL, "a value is out of range");
    }
  }

 private:
  link::Message message_;
};

struct Lists {
  std::vector<Finding> findings;
  std::vector<NotChecked> not_checked;
};

// Each `carry` lists a message's fields once, for a Writer and a Reader.

template <class Wire>
void carry(Wire& wire, std::optional<std::uint8_t>& value) {
  bool present = value.has_value();
  std::uint8_t number = value.value_or(0);
  wire.up_to(present, true);
  wire.plain(number);
  value = present ? std::optional(number) : std::nullopt;
}

template <class Wire>
void carry(Wire& wire, std::vector<std::string>& texts, std::size_t most, std::size_t longest) {
  wire.length(texts, most);
  for (std::string& text : texts) {
    wire.text(text, longest);
  }
}

template <class Wire>
void carry_mtu(Wire& wire, std::uint32_t& mtu) {
  wire.plain(mtu);
  wire.demand(mtu == 0 || (std::has_single_bit(mtu) && mtu >= 256 && mtu <= 4096));
}

template <class Wire>
void carry(Wire& wire, PortSummary& port) {
  for (std::string* name : {&port.device, &port.model, &port.interface}) {
    wire.text(*name, kLongestName);
  }
  wire.plain(port.number);
  wire.up_to(port.fabric, topology::Fabric::kIwarp);
  wire.plain(port.megabits);
  carry_mtu(wire, port.mtu);
  for (bool* flag : {&port.emulated, &port.roce_v1, &port.roce_v2}) {
    wire.up_to(*flag, true);
  }
  wire.length(port.gids, kMostEntries);
  for (topology::Address& gid : port.gids) {
    wire.plain(gid);
  }
  wire.length(port.pkeys, kMostEntries);
  for (std::uint16_t& pkey : port.pkeys) {
    wire.plain(pkey);
  }
  carry(wire, port.forced_class);
}

template <class Wire>
void carry(Wire& wire, Summary& summary) {
  wire.text(summary.name, kLongestName);
  wire.text(summary.boot_id, kLongestName);
  wire.length(summary.ports, kMostPorts);
  for (PortSummary& port : summary.ports) {
    carry(wire, port);
  }
  wire.plain(summary.ports_left_out);
  wire.text(summary.why_no_port, kLongestText);
  carry_mtu(wire, summary.demanded_mtu);
  wire.plain(summary.lanes);
  wire.demand(summary.lanes >= 1 && summary.lanes <= kMostLanes);
  carry(wire, summary.addresses, kMostEntries, kLongestName);
  carry(wire, summary.ipoib, kMostPorts, kLongestName);
  for (std::optional<std::uint8_t>& value : summary.classes) {
    carry(wire, value);
  }
}

template <class Wire>
void carry(Wire& wire, Lists& lists) {
  wire.length(lists.findings, kMostFindings);
  for (Finding& finding : lists.findings) {
    wire.text(finding.id, kLongestName);
    wire.up_to(finding.severity, Severity::kInfo);
    for (std::string* text : {&finding.subject, &finding.evidence, &finding.fix}) {
      wire.text(*text, kLongestText);
    }
    // A command that was cut short could do harm.
    std::erase_if(finding.commands,
                  [](const std::string& command) { return command.size() > kLongestText; });
    carry(wire, finding.commands, kMostCommands, kLongestText);
    wire.up_to(finding.live, true);
  }
  wire.length(lists.not_checked, kMostFindings);
  for (NotChecked& check : lists.not_checked) {
    wire.text(check.id, kLongestName);
    wire.text(check.why, kLongestText);
  }
}

template <class Wire>
void carry(Wire& wire, Note& note) {
  wire.up_to(note.ending, Note::Ending::kAbandoned);
  wire.text(note.reason, kLongestText);
  wire.plain(note.engine);
  wire.plain(note.port);
  wire.plain(note.bytes);
  wire.plain(note.bits_per_second);
  wire.bytes(note.key, kLongestText);
}

template <class Value>
std::string written(Value value) {
  Writer writer;
  carry(writer, value);
  return writer.result();
}

template <class Value>
Value read(std::string bytes, const char* what) {
  try {
    Reader reader(std::move(bytes));
    Value value;
    carry(reader, value);
    return value;
  } catch (const os::Error&) {
    throw std::runtime_error(
        fmt::format("the peer's {} is damaged. Run the same adverb on both hosts.", what));
  }
}

}  // namespace

std::string objection_to(std::string_view greeting) {
  if (greeting == kGreeting) {
    return "";
  }
  if (greeting.starts_with("adverb doctor ")) {
    return fmt::format("speaks \"{}\", and this side \"{}\". Run the same adverb on both hosts.",
                       os::printable(greeting.substr(0, kLongestName)), kGreeting);
  }
  return fmt::format("{}. Run `adverb doctor` on both hosts, with the same port (-p).",
                     greeting.starts_with("adverb measuring")
                         ? "runs a measuring command"
                         : "uses Adverb, but is not its doctor");
}

std::string encode(const Summary& summary) { return written(summary); }

std::string encode(const Report& report) {
  Lists lists{report.findings()};
  if (lists.findings.size() > kMostFindings) {
    lists.not_checked.push_back({lists.findings[kMostFindings].id,
                                 fmt::format("{} more findings were not sent; see that host",
                                             lists.findings.size() - kMostFindings)});
  }
  std::ranges::copy(report.not_checked(), std::back_inserter(lists.not_checked));
  return written(std::move(lists));
}

std::string encode(const Note& note) { return written(note); }

Summary decode_summary(std::string bytes) { return read<Summary>(std::move(bytes), "summary"); }

Report decode_report(std::string bytes) {
  const auto lists = read<Lists>(std::move(bytes), "report");
  Report report;
  for (const Finding& finding : lists.findings) {
    report.add(finding);
  }
  for (const NotChecked& check : lists.not_checked) {
    report.skip(check.id, check.why);
  }
  return report;
}

Note decode_note(std::string bytes) { return read<Note>(std::move(bytes), "note on a trial"); }

}  // namespace adverb::tools
