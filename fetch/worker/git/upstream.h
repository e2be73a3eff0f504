/* Finds the URLs and credentials by which a caller reaches a repository. */
#pragma once

#include "base/url.h"
#include "fetch/protocol/git_call.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/common/job.h"

/* The origin, or a configured mirror of it. */
struct git_route {
	char *location; /* the URL, without userinfo */
	struct url *url;
	char *remote; /* as git is given it, without a password */
	struct credential *credential;
	bool is_http;
	bool is_ssh;
};

struct git_upstream {
	char *url;	    /* as url_identity() spells it */
	char *scope;	    /* a hash of all the routes' secrets */
	char *shared_scope; /* of the git mirror, which other secrets share */
	GPtrArray *routes;  /* struct git_route *, to be tried in order */
};

/* Applies the allow list and finds credentials. Makes no request. */
struct git_upstream *git_upstream_new(const struct job *job,
				      const struct git_access *access,
				      GError **error);
void git_upstream_free(struct git_upstream *upstream);

/* Applies a value of git's http.proxy, unless there is a proxy already. */
void git_upstream_set_proxy(struct credential *credential, const char *proxy);

typedef struct git_upstream git_upstream_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_upstream_t, git_upstream_free)
