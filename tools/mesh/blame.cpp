#include "tools/mesh/blame.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "tools/host/words.hpp"

namespace adverb::tools::mesh {
namespace {

using Scope = Blame::Scope;
/// The marks of each subject, as indexes.
using Suspects = std::map<std::string, std::vector<std::size_t>>;

// One bad pair says nothing of which end is at fault.
constexpr std::size_t kFewestParties = 3;

std::string end_name(const Table& table, const End& end) {
  return table.nodes.at(end.node).name + (end.port.empty() ? "" : " " + end.port);
}

class Inquiry {
 public:
  Inquiry(const Table& table, const std::vector<Mark>& marks)
      : table_(table), marks_(marks), explained_(marks.size()) {}

  /// `subject_at` names what an end of a trial belongs to, or gives "".
  template <class Naming>
  void accuse(Scope scope, bool needs_all, Naming subject_at) {
    Suspects suspects;
    for (std::size_t index = 0; index < marks_.size(); ++index) {
      const auto& [one, other] = marks_[index].trial->ends;
      for (const std::string& subject : std::set{subject_at(one), subject_at(other)}) {
        if (!subject.empty()) {
          suspects[subject].push_back(index);
        }
      }
    }
    // The worst comes first, since its pairs also count against its innocent partners.
    std::multimap<double, const Suspects::value_type*, std::greater<>> order;
    for (const auto& suspect : suspects) {
      const auto bad = std::ranges::count_if(suspect.second,
                                             [&](std::size_t index) { return marks_[index].bad; });
      order.emplace(static_cast<double>(bad) / static_cast<double>(suspect.second.size()),
                    &suspect);
    }
    for (const auto& [share, suspect] : order) {
      std::vector<std::size_t> open = suspect->second;
      std::erase_if(open, [&](std::size_t index) { return explained_[index]; });
      if (guilty(scope, needs_all, suspect->first, open)) {
        convict(scope, suspect->first, open);
      }
    }
  }

  [[nodiscard]] std::vector<Blame> finish() {
    for (std::size_t index = 0; index < marks_.size(); ++index) {
      if (marks_[index].bad && !explained_[index]) {
        convict(Scope::kPair, pair_name(table_, *marks_[index].trial), {index});
      }
    }
    std::ranges::sort(blames_, [](const Blame& one, const Blame& other) {
      return one.scope != other.scope ? one.scope < other.scope
                                      : comes_before(one.subject, other.subject);
    });
    return std::move(blames_);
  }

 private:
  [[nodiscard]] bool guilty(Scope scope, bool needs_all, const std::string& subject,
                            const std::vector<std::size_t>& open) const {
    std::set<std::size_t> parties;
    // Bad trials less good ones. A host must be bad on each of its ports, or they are the cause.
    std::map<std::string, int> balance;
    for (const std::size_t index : open) {
      const auto [trial, bad] = marks_[index];
      if (needs_all && !bad) {
        return false;
      }
      std::string port;
      for (const End& end : trial->ends) {
        if (bad) {
          parties.insert(trial->within_host() ? end.rank : end.node);
        }
        if (scope == Scope::kHost && table_.nodes.at(end.node).name == subject) {
          port = end.port;
        }
      }
      balance[port] += bad ? 1 : -1;
    }
    return parties.size() >= kFewestParties &&
           std::ranges::all_of(balance, [](const auto& port) { return port.second > 0; });
  }

  void convict(Scope scope, const std::string& subject, const std::vector<std::size_t>& open) {
    Blame& found = blames_.emplace_back(Blame{scope, subject, {}, open.size()});
    for (const std::size_t index : open) {
      explained_[index] = true;
      if (marks_[index].bad) {
        found.bad.push_back(marks_[index].trial);
      }
    }
  }

  const Table& table_;
  const std::vector<Mark>& marks_;
  std::vector<bool> explained_;
  std::vector<Blame> blames_;
};

}  // namespace

std::string pair_name(const Table& table, const Trial& trial) {
  const auto& [one, other] = trial.ends;
  return trial.within_host()
             ? fmt::format("ranks {} and {} on {}", one.rank, other.rank, end_name(table, one))
             : fmt::format("{} and {}", end_name(table, one), end_name(table, other));
}

std::vector<Blame> blame(const Table& table, const std::vector<Mark>& marks) {
  Inquiry inquiry(table, marks);
  if (std::ranges::none_of(marks, &Mark::bad)) {
    return {};
  }
  if (marks.front().trial->within_host()) {
    if (table.nodes.size() > 1) {
      inquiry.accuse(Scope::kMesh, true,
                     [](const End& /*end*/) { return std::string("within every host"); });
    }
    inquiry.accuse(Scope::kHost, false,
                   [&](const End& end) { return "within " + table.nodes.at(end.node).name; });
    return inquiry.finish();
  }
  inquiry.accuse(Scope::kMesh, true, [](const End& /*end*/) { return std::string("all hosts"); });
  inquiry.accuse(Scope::kHost, false,
                 [&](const End& end) { return table.nodes.at(end.node).name; });
  // A name that only one host has is that host's port.
  std::map<std::string, std::set<std::size_t>> owners;
  for (const Mark& mark : marks) {
    for (const End& end : mark.trial->ends) {
      owners[end.port].insert(end.node);
    }
  }
  inquiry.accuse(Scope::kPort, true, [&](const End& end) {
    return end.port.empty() || owners[end.port].size() < 2 ? "" : end.port + " on every host";
  });
  inquiry.accuse(Scope::kPort, false,
                 [&](const End& end) { return end.port.empty() ? "" : end_name(table, end); });
  return inquiry.finish();
}

}  // namespace adverb::tools::mesh
