/*
 * Reads Argo CD's repository Secrets, mounted as volumes: each directory that
 * has a file called "url" is one, and each of its files is a key.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * A volume does not show a Secret's labels, so the name of the directory above
 * it stands for argocd.argoproj.io/secret-type.
 */
enum secret_label {
	LABEL_UNKNOWN,
	LABEL_REPOSITORY,
	LABEL_REPO_CREDS, /* a credential template */
};

/* The keys that decide whom a Secret serves. An empty key is NULL. */
struct argocd_secret {
	char *directory;
	enum secret_label label;
	char *url; /* with a scheme, even where Argo CD writes none */
	char *type;
	char *name;
	char *project;
	bool has_credentials;
};

/*
 * The struct argocd_secret * under top, in the order of their paths. Unless url
 * is NULL, only those for its scheme, host and port.
 */
GPtrArray *argocd_secret_list(const char *top, const char *url, GError **error);

/* Sets *value, unless that is set already or the key is missing or empty. */
bool argocd_secret_read(const struct argocd_secret *secret, const char *key,
			char **value, GError **error);

/* Whether the key is one of Go's spellings of true. */
bool argocd_secret_flag(const struct argocd_secret *secret, const char *key);

/* The path of the key's file, or NULL if the key is missing or empty. */
char *argocd_secret_path(const struct argocd_secret *secret, const char *key);
