/* Finds the URL of a work tree's remote in its git config. */
#pragma once

#include <glib.h>

/*
 * The URL of the remote "origin", else of the only remote, else NULL.
 * Includes and insteadOf rules are not followed.
 */
char *git_config_remote(GBytes *config);
