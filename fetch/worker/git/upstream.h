/* A repository as one caller may reach it: by which routes, with which keys. */
#pragma once

#include "base/request.h"
#include "base/url.h"
#include "fetch/protocol/git_call.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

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

typedef struct git_upstream git_upstream_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_upstream_t, git_upstream_free)
