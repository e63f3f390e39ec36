// Preloaded into every process of a run. It refuses each address beyond loopback and each look-up of a name, and
// logs to $NETWORK_LOG what was tried.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

static bool note(bool allowed, const char* call, const char* target) {
  const int file = open(getenv("NETWORK_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(file, "%s %s %s %s\n", allowed ? "allowed" : "refused", call, target, program_invocation_short_name);
  close(file);
  if (!allowed) errno = ENETUNREACH;
  return allowed;
}

static bool allow(const char* call, const sockaddr* address) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return true;
  char text[INET6_ADDRSTRLEN];
  const void* bytes = &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  if (address->sa_family == AF_INET) bytes = &reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
  inet_ntop(address->sa_family, bytes, text, sizeof text);
  return note(!strncmp(text, "127.", 4) || !strncmp(text, "::ffff:127.", 11) || !strcmp(text, "::1"), call, text);
}

extern "C" {

int connect(int fd, const sockaddr* address, socklen_t size) {
  return allow("connect", address) ? REAL(connect)(fd, address, size) : -1;
}

int listen(int fd, int backlog) noexcept {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return allow("listen", reinterpret_cast<sockaddr*>(&address)) ? REAL(listen)(fd, backlog) : -1;
}

ssize_t sendto(int fd, const void* data, size_t length, int flags, const sockaddr* address, socklen_t size) {
  return allow("sendto", address) ? REAL(sendto)(fd, data, length, flags, address, size) : -1;
}

ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  static const auto real = REAL(sendmsg);
  return allow("sendmsg", static_cast<const sockaddr*>(message->msg_name)) ? real(fd, message, flags) : -1;
}

int getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** found) {
  char bytes[16];
  const bool local =
      !name || !strcmp(name, "localhost") || inet_pton(AF_INET, name, bytes) || inet_pton(AF_INET6, name, bytes);
  return local || note(false, "getaddrinfo", name) ? REAL(getaddrinfo)(name, service, hints, found) : EAI_NONAME;
}

// A reverse look-up may ask a name server.
int getnameinfo(const sockaddr* address, socklen_t size, char* host, socklen_t host_size, char* service,
                socklen_t service_size, int flags) {
  if (host && !(flags & NI_NUMERICHOST)) {
    const auto* mapped = reinterpret_cast<const sockaddr_in6*>(address);
    if (address->sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&mapped->sin6_addr))
      note(false, "getnameinfo", "mapped");
    allow("getnameinfo", address);
  }
  return REAL(getnameinfo)(address, size, host, host_size, service, service_size, flags | NI_NUMERICHOST);
}
}
