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
 * A second descriptor of the connection, or -1. When it closes, the kernel
 * fails the requests that were read from it, and keeps those still queued.
 */
int device_clone(int fd);

/*
 * For a reader that died without a clone: queues again the requests that it
 * took, marked with DEVICE_RESENT. False before Linux 6.9.
 */
bool device_requeue(int fd);

#define DEVICE_RESENT (UINT64_C(1) << 63) /* in a request's id */

/* Has the kernel ask again about every name. No effect before Linux 6.16. */
void device_expire_names(int fd);

/* Has the kernel forget those nodes that are idle. False before Linux 6.18. */
bool device_prune(int fd, const uint64_t *nodes, size_t count);
