#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>

#include "engine/endpoint.hpp"
#include "engine/mailbox.hpp"

namespace adverb::engine {

/// Pairs incoming peers with accepts.
class Listener final : public adv_listener, private Agent {
 public:
  Listener(Engine& owner, std::uint64_t id, std::unique_ptr<bootstrap::Listening> listening);

  void accept(Request& request) noexcept;
  void on_peer(Endpoint& endpoint);
  void on_refusal(const os::Error& error) noexcept;
  /// Bounds the peers that have died without being accepted.
  void forget_dead_peers() noexcept;
  /// Stops listening, ends the accepts, and abandons the peers that none has taken.
  void close() noexcept;

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }
  [[nodiscard]] const std::string& address() const noexcept { return address_; }

 private:
  void cancel(Request& request) noexcept override;
  void give_back(Request& request) override;
  void serve() noexcept;

  std::uint64_t id_;
  std::unique_ptr<bootstrap::Listening> listening_;
  std::uint16_t port_;
  std::string address_;
  protocol::Queue accepts_;
  UndoableRequests undoable_;
  std::deque<Endpoint*> peers_;
  std::ptrdiff_t arrivals_ = 0;
  protocol::SharedError refusal_;  // The latest that no accept has reported.
};

/// Makes an engine's endpoints, from connects and listeners, and owns them.
class Connector final : private Agent {
 public:
  Connector(Engine& engine, std::shared_ptr<Mailbox> mailbox,
            std::shared_ptr<const bootstrap::Profile> profile);

  /// These two throw an os::Error for a bad address.
  [[nodiscard]] Listener& listen(const std::string& address);
  void connect(const std::string& address, Request& request,
               bootstrap::Patience patience = bootstrap::Patience::kTimeout);

  void on_letter(Mailbox::Letter letter) noexcept;
  void erase(Listener& listener) noexcept;
  void erase(Endpoint& endpoint) noexcept { endpoints_.erase(endpoint.id()); }

  /// Stops listening and connecting, and disconnects every endpoint.
  void close() noexcept;
  [[nodiscard]] bool all_stopped() const noexcept;

 private:
  struct Dial {
    Request* request;
    std::unique_ptr<bootstrap::Activity> activity;
  };

  void cancel(Request& request) noexcept override;
  void end_dial(Request& request, protocol::SharedError error) noexcept;
  void on_news(std::uint64_t id, bootstrap::Established made);
  void on_news(std::uint64_t id, bootstrap::Relinked made);
  void on_news(std::uint64_t id, const os::Error& error) noexcept;
  [[nodiscard]] Endpoint& adopt(bootstrap::Established made);

  Engine& engine_;
  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<const bootstrap::Profile> profile_;  // Null once closed.
  // Resumable connections keep the profile after `close`, while their endpoints still deliver.
  std::weak_ptr<const bootstrap::Profile> resume_profile_ = profile_;
  std::uint64_t last_id_ = 0;
  std::unordered_map<std::uint64_t, std::unique_ptr<Endpoint>> endpoints_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Listener>> listeners_;
  std::unordered_map<std::uint64_t, Dial> dials_;
};

}  // namespace adverb::engine
