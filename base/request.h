/* A request names one chart, as a manifest or a command line spells it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Helm picks a version differently for each caller; OCI has its own rule. */
enum selection {
	SELECT_PULL,	   /* an identical string first, else highest match */
	SELECT_DEPENDENCY, /* highest match; an exact +build match wins */
	SELECT_LOCKED,	   /* the version that a Chart.lock records */
};

/* Credentials and TLS settings, such as helm's flags give. */
struct login {
	char *username;
	char *password;
	char *cert_file;
	char *key_file;
	char *ca_file;
	bool insecure;
	bool plain_http;
	bool pass_credentials;
};

/* What a chartfs.lock has to do with a request. All zero without one. */
struct request_lock {
	char *entry; /* the only chart that will do; see lockfile.h */
	char *fault; /* why the lock cannot be read, which fails the request */
	bool is_missing; /* the lock has no entry for it */
	/* The reply is to have a new entry, on the word of the origin alone. */
	bool wants_entry;
};

/* Every string is owned, and NULL when not given. */
struct request {
	char *repository; /* http(s)://, oci:// or git+; may hold userinfo */
	char *name;
	char *version; /* a version or a constraint */
	enum selection selection;
	bool devel;
	char *remote;  /* the work tree's git remote, which "for" rules match */
	char *project; /* the Argo CD project that the build is for */
	struct login login;
	/*
	 * Unless the origin has confirmed the cached chart since this
	 * g_get_real_time(), it is asked first. With 0, the TTLs alone decide.
	 */
	int64_t not_before;
	/* If a registry lacks the tag, list its others to suggest one. */
	bool lists_tags;
	struct request_lock lock;
};

/* Copies its arguments. */
struct request *request_new(const char *repository, const char *name,
			    const char *version, enum selection selection);
struct request *request_copy(const struct request *request);
void request_free(struct request *request);
void login_clear(struct login *login);
void request_lock_clear(struct request_lock *lock);

struct config;

/* Whether every failure of request has to stop the build. */
bool request_is_strict(const struct request *request,
		       const struct config *config);

/* Returns a floating value that holds every field, secrets included. */
GVariant *request_to_variant(const struct request *request);

/* Returns NULL if value is of another type. */
struct request *request_from_variant(GVariant *value);

typedef struct request request_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(request_t, request_free)
