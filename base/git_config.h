/* The one thing that chartfs needs from a work tree's git config. */
#pragma once

#include <glib.h>

/*
 * The URL of the remote "origin", else of the only remote, else NULL.
 * Includes and insteadOf rules are not followed.
 */
char *git_config_remote(GBytes *config);
