/*
 * git over SSH, on libssh. The libssh2 behind Debian 12's libgit2 signs for
 * RSA keys with SHA-1 alone, which servers refuse, and it has no timeouts.
 */
#pragma once

#include "base/git_stream.h"
#include "fetch/worker/git/upstream.h"

/*
 * Checks the host's key, logs in and starts git-upload-pack. An unknown host
 * and a rejected key are CHARTFS_ERROR_DENIED. Blocks until deadline at most.
 */
struct git_stream *git_ssh_open(const struct git_route *route, int64_t deadline,
				GError **error);

/* Secret text that identifies the account and the keys that would be tried. */
char *git_ssh_identity(const struct git_route *route);
