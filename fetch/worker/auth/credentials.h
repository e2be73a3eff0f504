/*
 * Finds the credential for a URL: in the request, then the config, then other
 * programs' files. Those are read at each use, so a change applies at once.
 */
#pragma once

#include "base/request.h"
#include "fetch/worker/auth/docker_config.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

/* How to talk to one origin. Strings are NULL when not given. */
struct credential {
	char *origin;	    /* a URL; secrets go to its origin only */
	struct login login; /* the password goes with the username, as Basic */
	char *token;	    /* goes as Bearer; never set beside a password */
	char *identity_token;  /* a registry exchanges it for a token */
	char *ssh_key;	       /* the private key itself */
	char *ssh_known_hosts; /* a path */
	char *issuer; /* of a short-lived secret, which it replaces in scope */
	const char *provider; /* static words for where the secret is from */
	char *project;	      /* the only one that this is for */
	char *proxy;	/* replaces the environment's; may hold a password */
	char *no_proxy; /* hosts that take no proxy, as in NO_PROXY */
	bool proxy_from_config; /* so it serves loopback too */
	/* The proxy may be a project's, and no certificate is checked. */
	bool proxy_may_forge;
	/* Each struct docker_helper * to ask first, or NULL: helper_login.h. */
	GPtrArray *helpers;
	bool uses_helpers;
	GError *helper_error; /* why they gave no login, if they were tried */
	bool from_request;    /* the secret is not from a file */
	bool ambient; /* the user's own files and agents may be consulted */
	/*
	 * Part of the cache key of whatever is fetched with this credential: ""
	 * when it holds no secret, else a salted hash that is safe to store.
	 */
	char *scope;
};

/*
 * The credential for url, which may hold userinfo; an anonymous one if there is
 * none. Uses only the login, remote, project and kind of repository of request,
 * which may be NULL. Safe from any thread. It lists credential helpers, and
 * runs none.
 */
struct credential *credentials_find(const struct job *job, const char *url,
				    const struct request *request,
				    GError **error);
void credential_free(struct credential *credential);

/* Whether it has a password or a token of either kind. */
bool credential_has_secret(const struct credential *credential);

/*
 * If credential has no proxy, gives it that of the source which led to it. One
 * that has a secret does not get a project's proxy.
 */
void credential_inherit_proxy(struct credential *credential,
			      const struct credential *from);

/* Copies helper to the end of credential->helpers. */
void credential_add_helper(struct credential *credential,
			   const struct docker_helper *helper);

/* The scope of credential's secrets, or NULL if its key cannot be read. */
char *credential_scope(const struct job *job,
		       const struct credential *credential);

/* The paths of the Helm and Docker registry configs that the job may read. */
char **credentials_registry_configs(const struct job *job);

/* Says where its secret is from, for people. NULL if it has none. */
char *credential_describe(const struct credential *credential);

/* Helm's repositories: a name, its URL, the next name and so on. Never NULL. */
char **credentials_repositories(const struct job *job);

/* The URL that Helm's repositories or Argo CD's have for name, or NULL. */
char *credentials_repository_url(const struct job *job, const char *name);

typedef struct credential credential_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(credential_t, credential_free)
