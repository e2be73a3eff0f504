/* Creates the driver's directories, whatever the umask. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* The modes of what is root's alone, and of what workers may pass through. */
#define MODE_PRIVATE 0700
#define MODE_PASSABLE 0711

/* Creates path if it is missing, but not its parent, and gives it the mode. */
bool directory_make(const char *path, mode_t mode, GError **error);
