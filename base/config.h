/* The configuration file, as an immutable, reference-counted value. */
#pragma once

#include "base/limits.h"

#include <glib.h>
#include <stdbool.h>

/* A file that the config names. Both strings are NULL when it names none. */
struct named_file {
	char *path;  /* absolute */
	char *where; /* "file:line", for errors */
};

enum permission {
	PERMISSION_UNSTATED,
	PERMISSION_GRANTED,
	PERMISSION_REFUSED,
};

/* A [source URL] section. Strings and lists are NULL when not given. */
struct source_config {
	char *url;
	unsigned line;
	char **mirrors; /* NULL-terminated, in order */
	bool enforce_digest;
	bool keep_republished;
	bool share; /* private charts may go to the shared registry */
	enum permission allow;
	struct named_file keyring; /* see config_signers() */
	struct named_file cosign_key;

	char *username;
	struct named_file password;
	struct named_file token;
	struct named_file cert;
	struct named_file key;
	struct named_file ca;
	struct named_file ssh_key;
	struct named_file known_hosts;
	char **remotes;	 /* the patterns of "for" */
	char **projects; /* the patterns of "for-project" */
	bool insecure;
	bool plain_http;
	bool pass_credentials;
	char *proxy; /* may hold a password */
	char **no_proxy;
};

/* The [credentials] section: other programs' files. */
struct credentials_config {
	bool ambient; /* false: never read the user's own files */
	struct named_file helm_repositories;
	struct named_file helm_registry;
	struct named_file docker;
	struct named_file netrc;
	struct named_file argocd_secrets;
	struct named_file argocd_tls;
	struct named_file known_hosts;
};

/* Durations are in microseconds. */
struct config {
	char *path;   /* NULL for the defaults */
	GBytes *text; /* that it was read from; empty for the defaults */
	uint64_t max_size;
	int64_t index_ttl;
	int64_t pinned_ttl;
	int64_t deadline;
	bool offline;
	bool allow; /* the default for sources without a section */
	bool fail_on_refusal;
	uint64_t connections_per_host;
	int64_t origin_backoff;
	bool renders;
	int64_t render_ttl;
	uint64_t render_check; /* one hit in this many is checked; or none */
	char *shared;	       /* oci:// URL, or NULL */
	int64_t shared_timeout;
	struct limits limits;
	struct credentials_config credentials;
	char **show_charts_to; /* programs' names and paths, or NULL */
	GPtrArray *sources;    /* struct source_config *, longest URL first */
};

/*
 * A NULL path gives the defaults. Errors name the file and line. Every file
 * that the config names must be readable.
 */
struct config *config_load(const char *path, GError **error);

/* Vets a file or directory that the config names under key. */
typedef bool config_file_check(const char *key, const char *path,
			       const void *data, GError **error);

/* How to treat the files and directories that the config names. */
struct config_file_rules {
	/* Unless it is NULL, none is opened before this has passed it. */
	config_file_check *check;
	const void *data;
	/* One that does not exist is only logged, as it may appear later. */
	bool may_be_missing;
};

struct config *config_load_checked(const char *path,
				   const struct config_file_rules *rules,
				   GError **error);

/* Reads text as if it came from path, which may be NULL. Opens no file. */
struct config *config_parse(const char *path, GBytes *text, GError **error);

struct config *config_ref(struct config *config);
void config_unref(struct config *config);

/* The section with the longest matching prefix, else defaults. Never NULL. */
const struct source_config *config_source(const struct config *config,
					  const char *url);

/*
 * The section whose keys have to sign the charts at url, else defaults. A
 * longer section that has no key, such as one with a login, does not turn a
 * check off.
 */
const struct source_config *config_signers(const struct config *config,
					   const char *url);
bool config_has_signers(const struct source_config *source);

/* Applies the allow list; sets CHARTFS_ERROR_DENIED. */
bool config_allows(const struct config *config, const char *url,
		   GError **error);

/*
 * Whether a tool must never pull the chart called name from repository itself,
 * because that would get round a check that the config asks for. Every failure
 * to fetch such a chart fails closed, even an outage.
 */
bool config_is_strict(const struct config *config, const char *repository,
		      const char *name);

/* Whether that may be so for any chart. */
bool config_may_be_strict(const struct config *config);

/*
 * The same for a file that may not load. Neither a mistake in it nor a key file
 * that cannot be read may turn off a check that it asks for.
 */
bool config_file_may_be_strict(const char *path);

/*
 * Whether the "for" rules let a work tree with this git remote, which may be
 * NULL, use the credentials that are configured for url.
 */
bool config_admits_remote(const struct config *config, const char *url,
			  const char *remote);

/*
 * The section whose "for-project" limits the credentials that are configured
 * for url, or NULL.
 */
const struct source_config *config_project_rule(const struct config *config,
						const char *url);

/* Whether such a section lists project, which may be NULL. */
bool config_admits_project(const struct source_config *rule,
			   const char *project);

/* Whether any credential may be limited to a project. */
bool config_has_projects(const struct config *config);

/* The URLs to try for url, in order: each configured mirror, then url. */
char **config_mirrors(const struct config *config, const char *url);

typedef struct config config_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(config_t, config_unref)
