/* Preloaded, it lets no file under $FULL_DISK grow while $FULL_DISK/full exists, and notes a refusal as
 * $FULL_DISK/refused. A small file system would do the same, but only root can mount one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static bool would_grow(const char *disk, int file, off_t offset, size_t length) {
    char link[64], path[PATH_MAX] = {0};
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, disk, strlen(disk)) != 0) return false;
    /* A server's log is on another disk. */
    if (strcmp(strrchr(path, '/'), "/log") == 0 || fstat(file, &status) != 0) return false;
    return (offset < 0 ? lseek(file, 0, SEEK_CUR) : offset) + (off_t)length > status.st_size;
}

/* A negative offset is the file's own. */
static bool refuses(int file, off_t offset, size_t length) {
    const char *disk = getenv("FULL_DISK");
    const int earlier = errno;
    char flag[PATH_MAX];
    if (disk == NULL) return false;
    snprintf(flag, sizeof flag, "%s/full", disk);
    const bool is_refused = access(flag, F_OK) == 0 && would_grow(disk, file, offset, length);
    if (is_refused) {
        snprintf(flag, sizeof flag, "%s/refused", disk);
        mkdir(flag, 0755);
    }
    errno = is_refused ? ENOSPC : earlier;
    return is_refused;
}

static size_t total(const struct iovec *parts, int count) {
    size_t length = 0;
    for (int index = 0; index < count; index++) length += parts[index].iov_len;
    return length;
}

#define GUARD(type, name, failure, start, size, arguments, ...) \
    type name(__VA_ARGS__) { \
        static type (*real)(__VA_ARGS__); \
        if (real == NULL) real = dlsym(RTLD_NEXT, #name); \
        return refuses(file, start, size) ? failure : real arguments; \
    }

GUARD(ssize_t, write, -1, -1, size, (file, bytes, size), int file, const void *bytes, size_t size)
GUARD(ssize_t, pwrite, -1, at, size, (file, bytes, size, at), int file, const void *bytes, size_t size, off_t at)
GUARD(ssize_t, pwrite64, -1, at, size, (file, bytes, size, at), int file, const void *bytes, size_t size, off64_t at)
GUARD(ssize_t, pwritev, -1, at, total(parts, count), (file, parts, count, at), int file, const struct iovec *parts, int count, off_t at)
GUARD(int, fallocate, -1, at, size, (file, mode, at, size), int file, int mode, off_t at, off_t size)
GUARD(int, fallocate64, -1, at, size, (file, mode, at, size), int file, int mode, off64_t at, off64_t size)
GUARD(int, posix_fallocate, ENOSPC, at, size, (file, at, size), int file, off_t at, off_t size)
GUARD(int, posix_fallocate64, ENOSPC, at, size, (file, at, size), int file, off64_t at, off64_t size)
