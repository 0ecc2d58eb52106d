#include "transport/lane_protocol.h"

#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"

namespace sherwood {
namespace {

constexpr int kLaneSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Binds or connects to an abstract name, which is in no file system and goes
// with its socket.
bool UseName(int (*call)(int, const sockaddr*, socklen_t), int descriptor,
             uint64_t name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  const std::string text = absl::StrCat("sherwood-", absl::Hex(name));
  text.copy(address.sun_path + 1, text.size());
  return call(descriptor, reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + text.size()) == 0;
}

// An Enclosure is the ancillary data that passes one file.
struct alignas(cmsghdr) Enclosure {
  void AttachTo(msghdr& header) {
    header.msg_control = bytes.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  std::array<char, CMSG_SPACE(sizeof(int))> bytes = {};
};

}  // namespace

std::optional<uint32_t> LaneMethodOf(std::string_view path) {
  for (uint32_t i = 0; i < kLaneMethods.size(); ++i) {
    if (path == kLaneMethods[i]) return i;
  }
  return std::nullopt;
}

const std::string& LanePlace() {
  static const std::string& place = *new std::string([] {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    const FileId network = FileId::Of("/proc/self/ns/net");
    return boot.empty() || network == FileId()
               ? std::string()
               : absl::StrCat("1/", boot, "/", network.inode);
  }());
  return place;
}

FileId FileId::Of(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) return {};
  return {file.st_dev, file.st_ino};
}

LaneSocket LaneSocket::Listen(uint64_t name) {
  LaneSocket made(socket(AF_UNIX, SOCK_SEQPACKET | kLaneSocketFlags, 0));
  if (!made.is_open() || !UseName(bind, made.descriptor(), name) ||
      listen(made.descriptor(), kBacklog) != 0)
    return {};
  return made;
}

LaneSocket LaneSocket::Connect(uint64_t name) {
  LaneSocket made(socket(AF_UNIX, SOCK_SEQPACKET | kLaneSocketFlags, 0));
  if (!made.is_open() || !UseName(connect, made.descriptor(), name)) return {};
  return made;
}

LaneSocket LaneSocket::Accept() const {
  return LaneSocket(accept4(descriptor(), nullptr, nullptr, kLaneSocketFlags));
}

bool LaneSocket::Send(std::span<const std::byte> message,
                      const Descriptor& file) const {
  iovec data = {const_cast<std::byte*>(message.data()), message.size()};
  msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
  Enclosure enclosure;
  if (file.is_open()) {
    enclosure.AttachTo(header);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int number = file.get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
  }
  return sendmsg(descriptor(), &header, MSG_NOSIGNAL) >= 0;
}

std::optional<size_t> LaneSocket::Receive(std::span<std::byte> message,
                                          Descriptor* file) const {
  iovec data = {message.data(), message.size()};
  msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
  Enclosure enclosure;
  if (file != nullptr) enclosure.AttachTo(header);
  const ssize_t size =
      recvmsg(descriptor(), &header, MSG_TRUNC | MSG_CMSG_CLOEXEC);
  if (size < 0)
    return errno == EAGAIN ? std::nullopt : std::optional<size_t>(0);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&header);
      file != nullptr && rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    *file = Descriptor(number);
  }
  return static_cast<size_t>(size);
}

}  // namespace sherwood
