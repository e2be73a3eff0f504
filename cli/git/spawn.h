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
 * Answers one request of protocol version 2 from the repository at path, on
 * standard output. With request NULL, gives the opening advertisement.
 */
bool git_spawn_upload_pack(const char *path, const GString *request);
