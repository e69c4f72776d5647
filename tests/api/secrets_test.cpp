#include <unistd.h>

#include <fstream>

#include "tests/api/support.hpp"

namespace adverb::test {
namespace {

constexpr const char* kSecret = "0123456789abcdef-sesame";

class SecretFile {
 public:
  explicit SecretFile(const std::string& text) { std::ofstream(path) << text; }
  ~SecretFile() { unlink(path.c_str()); }

  const std::string path = testing::TempDir() + "adverb secret " + std::to_string(getpid());
};

std::string refusal_of(const Config& config) {
  try {
    const Context context(config);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Errc::bad_setting);
    return error.what();
  }
  return "accepted";
}

class Secrets : public OnEachTransport {};
ON_EACH_TRANSPORT(Secrets);

TEST_P(Secrets, FileAndSettingAgreeAndStrangersAreDenied) {
  const SecretFile file(std::string(kSecret) + "\r\n");
  const Engine server(Config{{"TRANSPORT", GetParam()}, {"SECRET_FILE", file.path}});
  const Engine client(Config{{"TRANSPORT", GetParam()}, {"SECRET", kSecret}});
  const Listener listener = server.listen(kLoopback);
  EXPECT_EQ(engine().connect(listener.address()).try_wait().status, Errc::access);
  const Endpoint near = client.connect(listener.address()).wait();
  const Endpoint far = listener.accept().wait();
  EXPECT_EQ(far.peer_id(), client.id());
  near.send(kTag, std::string_view("open")).wait();
  std::array<char, 8> text{};
  EXPECT_EQ(far.recv(kTag, text).wait().size, 4U);
}

TEST_P(Secrets, AddressAdmitsOnlyWithItsTokenAndSameUserNeedsNone) {
  const Engine server = engine();
  const Listener listener = server.listen(kLoopback);
  std::string forged = listener.address();
  const std::size_t token = forged.rfind('/') - 32;
  forged[token] = forged[token] == '0' ? '1' : '0';
  try {
    (void)engine().connect(forged).wait();
    ADD_FAILURE() << "a wrong token was admitted";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Errc::access);
    EXPECT_EQ(std::string(error.what()).find(forged.substr(token + 1, 31)), std::string::npos);
  }
  for (const std::string& address :
       {std::string(listener.address()), ":" + std::to_string(listener.port())}) {
    const Engine client = engine();
    const Endpoint near = client.connect(address).wait();
    EXPECT_EQ(listener.accept().wait().peer_id(), client.id());
  }
}

TEST(Secret, BadSecretIsRefusedWithoutBeingShown) {
  const auto says = [](const std::string& message, const char* words) {
    EXPECT_NE(message.find(words), std::string::npos) << message;
    EXPECT_EQ(message.find("sesame"), std::string::npos) << message;
  };
  const SecretFile empty("\n");
  says(refusal_of({{"SECRET", "sesame"}, {"LOG", "off"}}), "16 to 4096 bytes");
  says(refusal_of({{"SECRET", kSecret}, {"SECRET_FILE", empty.path}}), "only one");
  says(refusal_of(Config().set("SECRET_FILE", empty.path)), "16 to 4096 bytes");
  says(refusal_of(Config().set("SECRET_FILE", "/dev/zero")), "16 to 4096 bytes");
  says(refusal_of(Config().set("SECRET_FILE", "/")), "Is a directory");
  says(refusal_of(Config().set("SECRET_FILE", empty.path + "?")), "No such file");
  says(Config().set("SECRET", kSecret).get("SECRET"), "hidden");
}

}  // namespace
}  // namespace adverb::test
