/*
 * Has a caller's file read by a process of its own, which runs as that user in
 * a sandbox. The file may lie on a mount that hangs, so these functions may
 * block for ever. They never touch the file themselves.
 */
#pragma once

#include "fetch/protocol/inspect_call.h"

#include <glib.h>
#include <sys/types.h>

/*
 * Returns a valid PROGRAM_ANSWER_TYPE for the executable with this O_PATH
 * descriptor, or NULL if another attempt might do better.
 */
GVariant *inspect_program(int executable, uid_t uid, gid_t gid);

/*
 * Returns a valid REPOSITORIES_ANSWER_TYPE for the repositories.yaml at path,
 * for a process whose root directory is root. That is an empty list if the file
 * is missing. Returns NULL if it cannot be read.
 */
GVariant *inspect_repositories(int root, const char *path, uid_t uid,
			       gid_t gid);

/*
 * These two are for chartfs-helm, which links no parser. They return a
 * CONFIG_ANSWER_TYPE and a RENDER_ANSWER_TYPE, or NULL if there is no answer.
 */
GVariant *inspect_config(GBytes *text);
GVariant *inspect_render(GVariant *inputs);
