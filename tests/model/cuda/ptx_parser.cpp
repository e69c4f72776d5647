#include <algorithm>
#include <array>
#include <charconv>
#include <stdexcept>

#include "tests/model/cuda/ptx.hpp"

namespace adverb::model::cuda::ptx {
namespace {

constexpr uint64_t kRubbish = 0xa5a5'a5a5'a5a5'a5a5;
constexpr std::array kRegisterTypes{".pred", ".b16", ".b32", ".b64", ".f32", ".f64"};

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { next(); }

  Module read_module() {
    Module parsed;
    expect(".version");
    const std::string_view version = next();
    require(version.size() == 3 && version[1] == '.', version);
    parsed.version =
        static_cast<int>(number(version.substr(0, 1)) * 10 + number(version.substr(2)));
    expect(".target");
    require(token_.starts_with("sm_"), token_);
    parsed.target = static_cast<int>(number(next().substr(3)));
    expect(".address_size");
    expect("64");
    while (!token_.empty()) {
      expect(".visible");
      expect(".entry");
      const std::string_view name = next();
      require(parsed.kernels.emplace(name, read_kernel()).second, name);
    }
    return parsed;
  }

 private:
  using Names = std::map<std::string_view, uint32_t>;

  static void require(bool sound, std::string_view token) {
    if (!sound) {
      throw std::invalid_argument("the model cannot take \"" + std::string(token) + "\" there");
    }
  }

  static uint64_t number(std::string_view token) {
    const bool hex = token.starts_with("0x");
    const std::string_view digits = token.substr(hex ? 2 : 0);
    const char* const end = digits.data() + digits.size();
    uint64_t value = 0;
    const auto read = std::from_chars(end - digits.size(), end, value, hex ? 16 : 10);
    // A leading zero means octal, or a float.
    require(read.ec == std::errc() && read.ptr == end && (hex || token[0] != '0' || token == "0"),
            token);
    return value;
  }

  static uint32_t look_up(const Names& names, std::string_view name) {
    require(names.contains(name), name);
    return names.at(name);
  }

  // Gives the current token, and moves on.
  std::string_view next() {
    const std::string_view current = token_;
    const auto skip = [this](size_t size) { rest_.remove_prefix(std::min(size, rest_.size())); };
    for (skip(rest_.find_first_not_of(" \t\n")); rest_.starts_with("//");) {
      skip(rest_.find('\n'));
      skip(rest_.find_first_not_of(" \t\n"));
    }
    token_ = rest_.substr(0, std::max<size_t>(rest_.find_first_of(" \t\n,;:(){}[]@!"), 1));
    skip(token_.size());
    return current;
  }

  bool accept(std::string_view token) { return token_ == token && !next().empty(); }
  void expect(std::string_view token) { require(accept(token), token_); }

  uint32_t add_slot(uint64_t value) {
    kernel_.slots.push_back(value);
    return static_cast<uint32_t>(kernel_.slots.size() - 1);
  }
  void declare(Names& names, std::string_view name) {
    require(names.emplace(name, add_slot(kRubbish)).second, name);
  }

  Kernel read_kernel() {
    kernel_ = {.slots = std::vector<uint64_t>(kFirstParameter, 1)};
    registers_ = {
        {"%tid.x", kThread}, {"%ntid.x", kThreads}, {"%ctaid.x", kBlock}, {"%nctaid.x", kBlocks}};
    parameters_.clear();
    jumps_.clear();
    expect("(");
    for (bool more = token_ != ")"; more; more = accept(",")) {
      expect(".param");
      require(token_ == ".u32" || token_ == ".u64", token_);
      kernel_.parameter_sizes.push_back(next() == ".u32" ? 4 : 8);
      declare(parameters_, next());
    }
    expect(")");
    expect("{");
    Names labels;
    while (!accept("}")) {
      if (accept(".reg")) {
        read_registers();
      } else if (rest_.starts_with(':')) {
        const std::string_view label = next();
        require(labels.emplace(label, kernel_.code.size()).second, label);
        next();
      } else {
        read_instruction();
      }
    }
    kernel_.code.push_back({*find_operation("ret")});
    for (const auto& [index, label] : jumps_) {
      kernel_.code[index].first = look_up(labels, label);
    }
    return kernel_;
  }

  void read_registers() {
    require(std::ranges::count(kRegisterTypes, token_) == 1, token_);
    next();
    for (bool more = true; more; more = accept(",")) {
      declare(registers_, next());
    }
    expect(";");
  }

  void read_instruction() {
    Instruction made{};
    if (accept("@")) {
      made.wanted = accept("!") ? 0 : 1;
      made.guard = look_up(registers_, next());
    }
    const std::string_view name = next();
    const Operation* const operation = find_operation(name);
    require(operation != nullptr, name);
    made.operation = *operation;
    const std::array operands{&made.first, &made.second, &made.third, &made.fourth};
    for (size_t index = 0; index < made.operation.operands; ++index) {
      require(index == 0 || accept(","), token_);
      *operands.at(index) = read_operand(name, made.operation.kind, index);
    }
    expect(";");
    kernel_.code.push_back(made);
  }

  uint32_t read_operand(std::string_view name, Operation::Kind kind, size_t index) {
    if (kind == Operation::Kind::branch) {
      jumps_[kernel_.code.size()] = next();
      return 0;
    }
    if (name.starts_with("ld.") ? index == 1 : name.starts_with("st.") && index == 0) {
      expect("[");
      const uint32_t slot =
          look_up(name.starts_with("ld.param") ? parameters_ : registers_, next());
      expect("]");
      return slot;
    }
    const bool constant = index > 0 && !token_.empty() && token_[0] >= '0' && token_[0] <= '9';
    return constant ? add_slot(number(next())) : look_up(registers_, next());
  }

  std::string_view rest_;
  std::string_view token_;
  Kernel kernel_;
  Names registers_;
  Names parameters_;
  std::map<size_t, std::string_view> jumps_;
};

}  // namespace

Module parse(std::string_view text) { return Parser(text).read_module(); }

}  // namespace adverb::model::cuda::ptx
