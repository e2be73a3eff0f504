#include "fetch/worker/auth/argocd_secret.h"

#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/url.h"

#include <string.h>

/* Enough to group the Secrets by project, and then by label. */
#define MAX_DEPTH 4

bool argocd_secret_read(const struct argocd_secret *secret, const char *key,
			char **value, GError **error)
{
	if (*value)
		return true;

	g_autofree char *path = g_build_filename(secret->directory, key, NULL);
	g_autoptr(GError) cause = NULL;
	g_autofree char *text = text_read_secret(path, &cause);

	if (text && *text)
		*value = g_steal_pointer(&text);
	if (!cause || error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return true;
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

bool argocd_secret_flag(const struct argocd_secret *secret, const char *key)
{
	g_autofree char *text = NULL;

	argocd_secret_read(secret, key, &text, NULL);
	return text &&
	       g_strv_contains(WORDS("1", "t", "T", "true", "True", "TRUE"),
			       g_strstrip(text));
}

char *argocd_secret_path(const struct argocd_secret *secret, const char *key)
{
	g_autofree char *text = NULL;

	argocd_secret_read(secret, key, &text, NULL);
	return text ? g_build_filename(secret->directory, key, NULL) : NULL;
}

static void secret_free(void *data)
{
	struct argocd_secret *secret = data;

	g_free(secret->directory);
	g_free(secret->url);
	g_free(secret->type);
	g_free(secret->name);
	g_free(secret->project);
	g_free(secret);
}

typedef struct argocd_secret argocd_secret_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(argocd_secret_t, secret_free)

/* Argo CD writes a registry without a scheme, and ssh as "git@host:path". */
static char *add_scheme(const struct argocd_secret *secret, const char *text)
{
	if (strstr(text, "://"))
		return g_strdup(text);
	if (!strchr(text, '@') || argocd_secret_flag(secret, "enableOCI"))
		return g_strconcat("oci://", text, NULL);
	return strchr(text, ':') ? url_from_git_remote(text)
				 : g_strconcat("ssh://", text, NULL);
}

static enum secret_label label_of(const char *directory)
{
	g_autofree char *parent = g_path_get_dirname(directory);

	if (g_str_equal(path_name(parent), "repository"))
		return LABEL_REPOSITORY;
	return g_str_equal(path_name(parent), "repo-creds") ? LABEL_REPO_CREDS
							    : LABEL_UNKNOWN;
}

/* As Argo CD's Repository.HasCredentials(), with the kinds that we lack. */
static bool read_has_credentials(struct argocd_secret *secret, GError **error)
{
	static const char *const keys[] = {
		"username",	 "password",	      "bearerToken",
		"sshPrivateKey", "tlsClientCertData", "githubAppPrivateKey",
	};
	g_autofree char *any = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
		if (!argocd_secret_read(secret, keys[i], &any, error))
			return false;
	secret->has_credentials =
		any || argocd_secret_flag(secret, "useAzureWorkloadIdentity");
	return true;
}

static bool add_secret(GPtrArray *secrets, const char *directory,
		       const char *url, GError **error)
{
	g_autoptr(argocd_secret_t) secret = g_new0(struct argocd_secret, 1);
	g_autofree char *text = NULL;

	secret->directory = g_strdup(directory);
	secret->label = label_of(directory);
	if (!argocd_secret_read(secret, "url", &text, error))
		return false;
	secret->url = text ? add_scheme(secret, g_strstrip(text)) : NULL;
	if (!secret->url || (url && !url_same_origin(url, secret->url)))
		return true;

	if (!argocd_secret_read(secret, "type", &secret->type, error) ||
	    !argocd_secret_read(secret, "name", &secret->name, error) ||
	    !argocd_secret_read(secret, "project", &secret->project, error) ||
	    !read_has_credentials(secret, error))
		return false;
	g_ptr_array_add(secrets, g_steal_pointer(&secret));
	return true;
}

/* In order, so that of two Secrets for one URL the same one always wins. */
static bool add_children(const char *directory, GPtrArray *paths,
			 GError **error)
{
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	if (!listing)
		return fail_errno(error, "cannot read %s", directory);

	for (const char *name; (name = g_dir_read_name(listing));) {
		g_autofree char *path = g_build_filename(directory, name, NULL);
		/* Kubernetes keeps each version of a volume under a dot. */
		if (*name != '.' && g_file_test(path, G_FILE_TEST_IS_DIR))
			g_ptr_array_add(paths, g_steal_pointer(&path));
	}
	g_ptr_array_sort(paths, text_compare_elements);
	return true;
}

static bool is_secret(const char *directory)
{
	g_autofree char *marker = g_build_filename(directory, "url", NULL);

	return g_file_test(marker, G_FILE_TEST_IS_REGULAR);
}

GPtrArray *argocd_secret_list(const char *top, const char *url, GError **error)
{
	g_autoptr(GPtrArray) secrets =
		g_ptr_array_new_with_free_func(secret_free);
	g_autoptr(GPtrArray) level = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(level, g_strdup(top));

	for (int depth = 1; depth <= MAX_DEPTH; depth++) {
		g_autoptr(GPtrArray) next =
			g_ptr_array_new_with_free_func(g_free);
		for (size_t i = 0; i < level->len; i++) {
			const char *directory = level->pdata[i];
			if (!(is_secret(directory)
				      ? add_secret(secrets, directory, url,
						   error)
				      : add_children(directory, next, error)))
				return NULL;
		}
		g_ptr_array_unref(level);
		level = g_steal_pointer(&next);
	}
	return g_steal_pointer(&secrets);
}
