/* The listening socket. Accepted sockets inherit its options. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "http/connection.h"

static bool set_option(int descriptor, int level, int name, int value) {
    return setsockopt(descriptor, level, name, &value, sizeof value) == 0;
}

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in version_4;
    struct sockaddr_in6 version_6;
} socket_address;

static bool read_address(int descriptor, socket_address *address) {
    socklen_t length = sizeof *address;
    *address = (socket_address){.version_6 = {0}};
    return getsockname(descriptor, &address->any, &length) == 0;
}

bool http_is_loopback(int listener) {
    socket_address address;
    if (!read_address(listener, &address)) {
        return false;
    }
    if (address.any.sa_family == AF_INET) {
        return ntohl(address.version_4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    const struct in6_addr *bytes = &address.version_6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(bytes) ||
           (IN6_IS_ADDR_V4MAPPED(bytes) && bytes->s6_addr[12] == IN_LOOPBACKNET);
}

static bool read_port(int descriptor, uint16_t *port) {
    socket_address address;
    if (!read_address(descriptor, &address)) {
        return false;
    }
    *port = ntohs(address.any.sa_family == AF_INET6 ? address.version_6.sin6_port
                                                    : address.version_4.sin_port);
    return true;
}

static int listen_at(const struct addrinfo *address, uint16_t *port) {
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        return -1;
    }
    /* Left to size its own buffers, the kernel takes megabytes for a client that never reads. */
    if (set_option(descriptor, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES) &&
        set_option(descriptor, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES) &&
        set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1) &&
        set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1) &&
        bind(descriptor, address->ai_addr, address->ai_addrlen) == 0 &&
        listen(descriptor, SOMAXCONN) == 0 && read_port(descriptor, port)) {
        return descriptor;
    }
    int cause = errno;
    (void)close(descriptor);
    errno = cause;
    return -1;
}

int http_listen(const char *host, uint16_t *port, plim_error *error) {
    char service[8];
    (void)snprintf(service, sizeof service, "%u", *port);
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    int result = getaddrinfo(host, service, &wanted, &addresses);
    if (result != 0) {
        error_describe(error, PLIM_ERROR_SYSTEM, "host", "cannot listen on %s: %s", host,
                       gai_strerror(result));
        return -1;
    }
    int descriptor = -1;
    for (const struct addrinfo *address = addresses; address != NULL; address = address->ai_next) {
        descriptor = listen_at(address, port);
        /* Another address of the same name would leave clients with two servers behind it. */
        if (descriptor >= 0 || errno == EADDRINUSE) {
            break;
        }
    }
    if (descriptor < 0) {
        error_describe_errno(error, PLIM_ERROR_SYSTEM, "cannot listen on %s, port %s", host,
                             service);
    }
    freeaddrinfo(addresses);
    return descriptor;
}
