/* Reads a work tree's git config, and its .gitmodules, in the same format. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * The URL of the remote "origin", else of the only remote, else NULL.
 * Includes and insteadOf rules are not followed.
 */
char *git_config_remote(GBytes *config);

/* Whether the text of a .gitmodules file places a submodule at path. */
bool git_config_has_submodule(const char *gitmodules, const char *path);
