/* A repository as one caller may reach it: by which routes, with which keys. */
#pragma once

#include "base/request.h"
#include "base/url.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

/* What a caller asks for, and what it brings. All but remote may be NULL. */
struct git_access {
	const char *remote;	       /* a URL, or "[user@]host:path" */
	const struct request *request; /* only its login and remote count */
	const char *ssh_key;	       /* the private key itself */
	const char *known_hosts;       /* a path */
};

/* The origin, or a configured mirror of it. */
struct git_route {
	char *location; /* the URL, without userinfo */
	struct url *url;
	char *path; /* as the server is to be told it */
	struct credential *credential;
};

struct git_upstream {
	char *url;	   /* as url_identity() spells it */
	char *scope;	   /* covers every secret of every route */
	GPtrArray *routes; /* struct git_route *, to be tried in order */
};

/* Applies the allow list and finds credentials. Makes no request. */
struct git_upstream *git_upstream_new(const struct job *job,
				      const struct git_access *access,
				      GError **error);
void git_upstream_free(struct git_upstream *source);

/* The path of the repository that an SSH or git:// server is asked for. */
char *git_ref_server_path(const char *remote, const struct url *url);

typedef struct git_upstream git_upstream_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_upstream_t, git_upstream_free)
