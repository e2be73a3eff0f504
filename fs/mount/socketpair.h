/* Passes descriptors, and whether a start succeeded, between processes. */
#pragma once

#include <glib.h>
#include <stdbool.h>

bool socketpair_open(int *one_end, int *other_end, GError **error);

/* Says that a start succeeded, if error is NULL, or else why it failed. */
void socketpair_report(int socket, const GError *error);

/* Blocks for the other end's report. Also fails if it closes with none. */
bool socketpair_await(int socket, GError **error);

/* The caller keeps fd. Returns false with errno set. */
bool socketpair_send_fd(int socket, int fd);

/* Blocks. Returns a descriptor, or -1 if the other end sent none. */
int socketpair_receive_fd(int socket);
