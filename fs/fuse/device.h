/* The kernel's side of a mount: a descriptor of /dev/fuse. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A descriptor to mount with, or -1. The error says what to do about it. */
int device_open(GError **error);

/* The N of "/dev/fd/N", or -1 if path has another form. */
int device_parse_path(const char *path);

/* Checks a descriptor that a parent mounted, and makes it close-on-exec. */
bool device_adopt(int fd, GError **error);

/* Whether the kernel has let go: the mount is gone, or was aborted. */
bool device_has_ended(int fd);

/*
 * Whether the kernel still waits for the answer to a request that has been read
 * from fd. If its caller has been interrupted, the kernel says so again.
 */
bool device_awaits(int fd, uint64_t request);

/* Answers a request with an errno. */
void device_refuse(int fd, uint64_t request, int code);

/* Has the kernel forget those nodes that are idle. False before Linux 6.18. */
bool device_prune(int fd, const uint64_t *nodes, size_t count);
