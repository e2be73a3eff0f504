/*
 * Carries libgit2's side of the git protocol over the project's own HTTP, SSH
 * and TCP. libgit2 1.5's transports can wait for ever, and as Debian builds
 * them they lack TLS 1.3, client certificates and a CA for each source.
 */
#pragma once

#include "fetch/worker/git/libgit2.h"
#include "fetch/worker/git/upstream.h"

/* Owned by the caller, and kept until the remote is freed. */
struct git_link {
	const struct job *job;
	const struct git_route *route;
	GError *error; /* the first failure, which libgit2 cannot carry */
};

/* Makes a remote that is given these callbacks connect through link. */
void git_transport_attach(struct git_link *link,
			  git_remote_callbacks *callbacks);
