#include "tools/snapshot/archive.hpp"

#include <fmt/core.h>
#include <tar.h>

#define ZLIB_CONST
#include <zlib.h>

#include <stdexcept>

namespace adverb::tools {
namespace {

constexpr std::size_t kBlock = 512;
constexpr std::size_t kNameField = 100;
constexpr char kExtendedType = 'x';

// Where the fields of a ustar header start.
enum Field : std::size_t {
  kName = 0,
  kMode = 100,
  kUser = 108,
  kGroup = 116,
  kSize = 124,
  kTime = 136,
  kChecksum = 148,
  kType = 156,
  kTarget = 157,
  kMagic = 257,
  kVersion = 263,
};

struct Member {
  char type;
  std::string_view name;
  std::string_view target;
  std::string_view data;
};

void append(const Member& member, std::time_t time, std::string& archive) {
  std::string header(kBlock, '\0');
  const auto put = [&](Field field, std::string_view text) {
    text.copy(&header[field], kNameField);
  };
  put(kName, member.name);
  put(kMode, member.type == DIRTYPE ? "0000755" : "0000644");
  put(kUser, "0000000");
  put(kGroup, "0000000");
  put(kSize, fmt::format("{:011o}", member.data.size()));
  put(kTime, fmt::format("{:011o}", time));
  put(kChecksum, "        ");
  put(kType, {&member.type, 1});
  put(kTarget, member.target);
  put(kMagic, TMAGIC);
  put(kVersion, TVERSION);
  unsigned sum = 0;
  for (const char byte : header) {
    sum += byte & 0xff;
  }
  put(kChecksum, fmt::format("{:06o}", sum) + '\0');
  archive.append(header).append(member.data);
  archive.append((kBlock - archive.size() % kBlock) % kBlock, '\0');
}

// Paths in sysfs outgrow the header, and go into pax records. Their length counts its own digits.
std::string record_if_long(std::string_view key, std::string_view value) {
  if (value.size() <= kNameField) {
    return "";
  }
  const std::string rest = fmt::format(" {}={}\n", key, value);
  std::size_t length = rest.size();
  while (length != rest.size() + std::to_string(length).size()) {
    ++length;
  }
  return std::to_string(length) + rest;
}

void append_entry(const std::string& name, const Entry& entry, std::time_t time,
                  std::string& archive) {
  const Member member = entry.kind == Entry::Kind::kFolder ? Member{DIRTYPE, name}
                        : entry.kind == Entry::Kind::kLink
                            ? Member{SYMTYPE, name, entry.content}
                            : Member{REGTYPE, name, "", entry.content};
  const std::string records =
      record_if_long("path", name) + record_if_long("linkpath", member.target);
  if (!records.empty()) {
    append({kExtendedType, "PaxHeader", "", records}, time, archive);
  }
  append(member, time, archive);
}

}  // namespace

std::string tar(const Entries& entries, const std::string& top, std::time_t time) {
  std::string archive;
  append_entry(top, {Entry::Kind::kFolder}, time, archive);
  for (const auto& [path, entry] : entries) {
    append_entry(top + path, entry, time, archive);
  }
  return archive.append(2 * kBlock, '\0');
}

std::string gzip(std::string_view bytes) {
  constexpr int kWithGzipHeader = MAX_WBITS + 16;
  constexpr int kDefaultMemory = 8;
  z_stream stream{};
  std::string packed;
  int status = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kWithGzipHeader,
                            kDefaultMemory, Z_DEFAULT_STRATEGY);
  if (status == Z_OK) {
    packed.resize(deflateBound(&stream, bytes.size()));
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = static_cast<uInt>(bytes.size());
    stream.next_out = reinterpret_cast<Bytef*>(packed.data());
    stream.avail_out = static_cast<uInt>(packed.size());
    status = deflate(&stream, Z_FINISH);
    deflateEnd(&stream);
  }
  if (status != Z_STREAM_END || stream.total_in != bytes.size()) {
    throw std::runtime_error(
        fmt::format("cannot compress the snapshot: {}. Save it as a folder.", zError(status)));
  }
  packed.resize(stream.total_out);
  return packed;
}

}  // namespace adverb::tools
