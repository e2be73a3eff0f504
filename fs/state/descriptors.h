/*
 * The descriptors that the supervisor holds for the filesystem process, because
 * their files could not be opened again. Each has the id of its record.
 *
 * The filesystem process sends them over a socket, where they are safe even if
 * it dies at once. Its successor inherits them through fork().
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct descriptors;

/* The supervisor's side. */

struct descriptors *descriptors_new(GError **error);
void descriptors_free(struct descriptors *self);

/* Becomes readable when descriptors_collect() has work. */
int descriptors_socket(const struct descriptors *self);

/* Takes what the filesystem process has sent so far. Never blocks. */
void descriptors_collect(struct descriptors *self);

/*
 * These pass memory, and then all the descriptors, over a SOCK_SEQPACKET
 * socket. They return false with errno set.
 */
bool descriptors_send(const struct descriptors *self, int socket, int memory);
bool descriptors_receive(struct descriptors *self, int socket, int *memory);

/* The filesystem process's side. The first two are safe from any thread. */

/* The caller keeps fd. Returns false if the supervisor has not got it. */
bool descriptors_keep(struct descriptors *self, uint64_t id, int fd);
void descriptors_drop(struct descriptors *self, uint64_t id);

/* An inherited descriptor, for the caller to close; or -1. */
int descriptors_take(struct descriptors *self, uint64_t id);

/* Drops the inherited descriptors that nobody has taken. */
void descriptors_drop_untaken(struct descriptors *self);
