/* Runs git as a child of the remote helper. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * Runs argv on input, and returns its output, or NULL if it fails. Its standard
 * error is discarded.
 */
char *git_spawn_for_text(const char *const *argv, const char *input);

/*
 * Answers one fetch request of protocol version 2 on standard output, from the
 * objects of the repository at path. tags holds the ls-refs lines of its tags.
 */
bool git_spawn_upload_pack(const char *path, char **tags, const char *request);
