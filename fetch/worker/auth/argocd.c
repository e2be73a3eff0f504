/*
 * Reads Argo CD's repository Secrets, mounted as volumes: each directory that
 * has a file called "url" is one. The longest matching URL wins.
 */
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/providers.h"

#include <string.h>

/* Enough for a projected volume that groups its Secrets by project. */
#define MAX_DEPTH 3

struct search {
	const char *url;
	char *directory; /* of the best Secret so far */
	char *prefix;	 /* its URL */
};

/* Leaves *value NULL if the Secret has no such key, or it is empty. */
static bool read_key(const char *directory, const char *key, char **value,
		     GError **error)
{
	g_autofree char *path = g_build_filename(directory, key, NULL);
	g_autoptr(GError) cause = NULL;
	g_autofree char *text = text_read_secret(path, &cause);

	if (text && *text)
		*value = g_steal_pointer(&text);
	if (!cause || error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return true;
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

static bool read_flag(const char *directory, const char *key)
{
	g_autofree char *text = NULL;

	read_key(directory, key, &text, NULL);
	return text && (g_ascii_strcasecmp(g_strstrip(text), "true") == 0 ||
			g_str_equal(text, "1"));
}

static char *key_path(const char *directory, const char *key)
{
	g_autofree char *text = NULL;

	read_key(directory, key, &text, NULL);
	return text ? g_build_filename(directory, key, NULL) : NULL;
}

/* Argo CD writes a registry without a scheme, and ssh as "git@host:path". */
static char *normalise_url(const char *directory, const char *text)
{
	if (!strstr(text, "://") &&
	    (read_flag(directory, "enableOCI") || !strchr(text, '@')))
		return g_strconcat("oci://", text, NULL);
	return url_from_git_remote(text);
}

static bool compare_secret(struct search *search, const char *directory,
			   GError **error)
{
	g_autofree char *text = NULL;
	if (!read_key(directory, "url", &text, error))
		return false;

	g_autofree char *prefix =
		text ? normalise_url(directory, g_strstrip(text)) : NULL;
	if (url_is_closer_prefix(search->url, prefix, search->prefix)) {
		g_free(search->directory);
		g_free(search->prefix);
		search->directory = g_strdup(directory);
		search->prefix = g_steal_pointer(&prefix);
	}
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

static bool search_under(struct search *search, const char *top, GError **error)
{
	g_autoptr(GPtrArray) level = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(level, g_strdup(top));

	for (int depth = 1; depth <= MAX_DEPTH; depth++) {
		g_autoptr(GPtrArray) next =
			g_ptr_array_new_with_free_func(g_free);
		for (size_t i = 0; i < level->len; i++) {
			const char *directory = level->pdata[i];
			g_autofree char *marker =
				g_build_filename(directory, "url", NULL);
			if (!(g_file_test(marker, G_FILE_TEST_IS_REGULAR)
				      ? compare_secret(search, directory, error)
				      : add_children(directory, next, error)))
				return false;
		}
		g_ptr_array_unref(level);
		level = g_steal_pointer(&next);
	}
	return true;
}

static bool read_secret(const char *directory, struct credential *found,
			GError **error)
{
	struct login *login = &found->login;

	login->cert_file = key_path(directory, "tlsClientCertData");
	login->key_file = key_path(directory, "tlsClientCertKey");
	login->insecure = read_flag(directory, "insecure");
	login->plain_http = read_flag(directory, "insecureOCIForceHttp");
	if (!read_key(directory, "sshPrivateKey", &found->ssh_key, error) ||
	    !read_key(directory, "password", &login->password, error))
		return false;
	if (!login->password)
		return read_key(directory, "bearerToken", &found->token, error);

	if (!read_key(directory, "username", &login->username, error))
		return false;
	/* Hosts that take a token as the password accept any name. */
	if (!login->username)
		login->username = g_strdup("x-access-token");
	return true;
}

bool argocd_find(G_GNUC_UNUSED const struct job *job, const char *path,
		 const char *url, struct credential *found, GError **error)
{
	struct search search = { .url = url };
	bool done = search_under(&search, path, error) &&
		    (!search.directory ||
		     read_secret(search.directory, found, error));

	g_free(search.directory);
	g_free(search.prefix);
	return done;
}
