/* Parses, compares, joins and redacts the URLs of repositories. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum url_kind {
	URL_UNSUPPORTED,
	URL_HELM, /* http:// or https:// */
	URL_OCI,
	URL_GIT, /* helm-git's git+SCHEME:// */
	URL_KIND_COUNT,
};

enum url_kind url_kind(const char *url);

/*
 * The canonical form of a repository's URL: no userinfo, default port or
 * trailing slash, and the scheme and host in lower case. The query stays, and
 * may be a secret. Sets CHARTFS_ERROR_INVALID.
 */
char *url_identity(const char *text, GError **error);

/* Safe to show or store: without userinfo or secret query. Never fails. */
char *url_redact(const char *text);

/*
 * Resolves "index.yaml" or an index entry's URL exactly as Helm does, except
 * that the repository's userinfo is left out: it travels as a credential.
 */
char *url_resolve(const char *repository, const char *reference,
		  GError **error);

/* Resolves a Location or Link header by RFC 3986. Drops text's userinfo. */
char *url_join(const char *text, const char *reference, GError **error);

/* Same scheme, host and port, with default ports equal. */
bool url_same_origin(const char *a, const char *b);

/*
 * Whether url is prefix or lies under it, on host and path boundaries. Queries
 * do not count, nor do "git+", ".git" and helm-git's "@directory".
 */
bool url_has_prefix(const char *url, const char *prefix);

/* Whether a server may take some segment of an encoded path for "..". */
bool url_path_may_climb(const char *path);

/* Whether url has prefix, and it is longer than rival. Both may be NULL. */
bool url_is_closer_prefix(const char *url, const char *prefix,
			  const char *rival);

/* text with its prefix replaced, less userinfo; NULL if it lacks the prefix. */
char *url_rebase(const char *text, const char *prefix, const char *replacement);

/* Spells git's "user@host:path" and "/path" as URLs; copies anything else. */
char *url_from_git_remote(const char *remote);

/*
 * Whether a git remote fits a pattern, in which "*" stands for any text within
 * the host or within the path. Userinfo and ".git" do not count.
 */
bool url_matches_remote(const char *pattern, const char *remote);

/* The parts of an absolute URL. Strings are NULL when it has no such part. */
struct url {
	char *scheme;	/* in lower case, with any "git+" */
	char *user;	/* decoded */
	char *password; /* decoded */
	char *host;	/* in lower case, IPv6 in brackets; "" for file:// */
	unsigned port;	/* 0 for the scheme's default */
	char *path;	/* encoded, without dot segments; at least "/" */
	char *query;
};

/* Sets CHARTFS_ERROR_INVALID. */
struct url *url_parse(const char *text, GError **error);
void url_free(struct url *url);

/* "host" or "host:port". */
char *url_authority(const struct url *url);

/* The URL without its userinfo. */
char *url_format(const struct url *url);

/* The port, or the scheme's default. */
unsigned url_port(const struct url *url);

/* Whether the host is "localhost" or a loopback address. */
bool url_is_loopback(const struct url *url);

typedef struct url url_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(url_t, url_free)
