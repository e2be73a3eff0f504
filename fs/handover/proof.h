/*
 * Tells a successor from the worker, which has the mount's user id too and can
 * connect to any socket. The proof is a file of /proc that is open for writing,
 * which Landlock denies the worker.
 */
#pragma once

#include <stdbool.h>

/* Returns -1 in a confined process. */
int proof_open(void);

/* fd may be -1. */
bool proof_is_valid(int fd);
