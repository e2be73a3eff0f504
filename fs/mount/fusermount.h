/* Mounting without privilege, through libfuse's set-uid helper. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Returns the connection's descriptor, or -1. Errors quote the helper. */
int fusermount_attach(const char *path, const char *options, GError **error);

bool fusermount_detach(const char *path, bool lazy, GError **error);
