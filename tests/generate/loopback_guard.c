/* Preloaded into a process tree: notes every internet address that it connects or sends to and every name that it
   looks up, and refuses those beyond loopback. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int allowed(const char *host) {
    int file = open(NOTES, O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (file >= 0) {
        dprintf(file, "%s\n", host);
        close(file);
    }
    return !strncmp(host, "127.", 4) || !strncmp(host, "::ffff:127.", 11) || !strcmp(host, "::1") ||
           !strcmp(host, "localhost");
}

static int reachable(const struct sockaddr *to) {
    char host[INET6_ADDRSTRLEN];
    if (to && to->sa_family == AF_INET)
        inet_ntop(AF_INET, &((const struct sockaddr_in *)to)->sin_addr, host, sizeof host);
    else if (to && to->sa_family == AF_INET6)
        inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)to)->sin6_addr, host, sizeof host);
    else
        return 1;
    if (allowed(host)) return 1;
    errno = ENETUNREACH;
    return 0;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int connect(int socket, const struct sockaddr *to, socklen_t size) {
    return reachable(to) ? REAL(connect)(socket, to, size) : -1;
}

ssize_t sendto(int socket, const void *data, size_t count, int flags, const struct sockaddr *to, socklen_t size) {
    return reachable(to) ? REAL(sendto)(socket, data, count, flags, to, size) : -1;
}

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    return !host || allowed(host) ? REAL(getaddrinfo)(host, port, hints, found) : EAI_NONAME;
}
