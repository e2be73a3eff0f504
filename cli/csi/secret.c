#include "cli/csi/secret.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The names in the directory. Three of them are also keys of a Secret. */
#define DOCKER_CONFIG ".dockerconfigjson"
#define NETRC "netrc"
#define KNOWN_HOSTS "ssh_known_hosts"
#define REPOSITORIES "repositories"
#define AUTHORITIES "authorities"
#define DIGEST "digest"

#define AUTHORITY_SUFFIX ".crt"

/* The repository of keys without a name. No name that is given has a space. */
#define UNNAMED "the secret"

#define MAX_KEY_LENGTH 253

struct secret {
	GTree *files; /* contents, by path in the directory */
};

static int compare_paths(const void *a, const void *b, void *data G_GNUC_UNUSED)
{
	return strcmp(a, b);
}

struct secret *secret_new(void)
{
	struct secret *secret = g_new(struct secret, 1);

	secret->files = g_tree_new_full(compare_paths, NULL, g_free, g_free);
	g_tree_insert(secret->files, g_strdup(DOCKER_CONFIG), g_strdup("{}"));
	g_tree_insert(secret->files, g_strdup(NETRC), g_strdup(""));
	g_tree_insert(secret->files, g_strdup(KNOWN_HOSTS), g_strdup(""));
	return secret;
}

void secret_free(struct secret *secret)
{
	g_tree_unref(secret->files);
	g_free(secret);
}

/* Drops the credential helpers, which would log in as the node. */
static char *keep_logins(const char *text, GError **error)
{
	g_autofree char *plain = text_decode(text, strlen(text));
	g_autoptr(GBytes) bytes =
		g_bytes_new_static(plain, plain ? strlen(plain) : 0);
	json_auto_t *config = json_read_object(DOCKER_CONFIG, bytes, NULL);
	if (!config)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the Secret's " DOCKER_CONFIG
				 " is not a JSON object");

	json_auto_t *kept =
		json_pack("{sO*}", "auths", json_member(config, "auths"));
	return json_dumps(kept, JSON_COMPACT | JSON_SORT_KEYS);
}

static bool is_key(const char *key)
{
	size_t length =
		strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.");

	return length > 0 && length <= MAX_KEY_LENGTH && !key[length] &&
	       key[0] != '.' && key[length - 1] != '.';
}

/* Where the key's value is stored, or NULL. */
static char *path_of(const char *key)
{
	if (g_strv_contains(WORDS(DOCKER_CONFIG, NETRC, KNOWN_HOSTS), key))
		return g_strdup(key);
	if (g_str_equal(key, "." NETRC))
		return g_strdup(NETRC);
	if (!is_key(key))
		return NULL;

	const char *dot = strrchr(key, '.');
	if (!dot)
		return g_build_filename(REPOSITORIES, UNNAMED, key, NULL);

	g_autofree char *name = g_strndup(key, dot - key);
	if (g_str_equal(dot, AUTHORITY_SUFFIX))
		return g_build_filename(AUTHORITIES, name, NULL);
	return g_build_filename(REPOSITORIES, name, dot + 1, NULL);
}

bool secret_add(struct secret *secret, const char *key, const char *value,
		GError **error)
{
	g_autofree char *path = path_of(key);
	if (!path)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the Secret's key \"%.60s\" is not one that the "
			    "driver reads",
			    key);
	if (g_str_equal(key, "chartfs.conf"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a volume's Secret takes no chartfs.conf; give it "
			    "keys such as url, username and password");

	char *contents = g_str_equal(key, DOCKER_CONFIG)
				 ? keep_logins(value, error)
				 : g_strdup(value);
	if (!contents)
		return false;
	g_tree_replace(secret->files, g_steal_pointer(&path), contents);
	return true;
}

static char *digest_of(const struct secret *secret, gid_t group)
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);

	g_checksum_update(sum, (const void *)&group, sizeof(group));
	for (GTreeNode *node = g_tree_node_first(secret->files); node;
	     node = g_tree_node_next(node)) {
		const char *path = g_tree_node_key(node);
		const char *contents = g_tree_node_value(node);

		g_checksum_update(sum, (const void *)path, strlen(path) + 1);
		g_checksum_update(sum, (const void *)contents,
				  strlen(contents) + 1);
	}
	return g_strdup(g_checksum_get_string(sum));
}

/* These return false with errno set. The top directory keeps others out. */

static bool write_file(int top, const char *path, const char *contents)
{
	g_autofree char *parent = path_parent(path);
	if (*parent && mkdirat(top, parent, 0755) < 0 && errno != EEXIST)
		return false;

	autofd int fd = openat(top, path,
			       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	return fd >= 0 && fd_write_all(fd, contents, strlen(contents));
}

static bool write_directory(const struct secret *secret, const char *path,
			    gid_t group, const char *digest)
{
	if (!dirtree_remove(AT_FDCWD, path) || mkdir(path, 0750) < 0)
		return false;

	autofd int top = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (top < 0 || fchown(top, 0, group) < 0 ||
	    mkdirat(top, REPOSITORIES, 0755) < 0 ||
	    mkdirat(top, AUTHORITIES, 0755) < 0)
		return false;
	for (GTreeNode *node = g_tree_node_first(secret->files); node;
	     node = g_tree_node_next(node))
		if (!write_file(top, g_tree_node_key(node),
				g_tree_node_value(node)))
			return false;
	return write_file(top, DIGEST, digest);
}

static bool put_in_place(const char *new, const char *path)
{
	return renameat2(AT_FDCWD, new, AT_FDCWD, path, RENAME_EXCHANGE) == 0 ||
	       (errno == ENOENT && rename(new, path) == 0);
}

bool secret_store(const struct secret *secret, const char *path, gid_t group,
		  GError **error)
{
	g_autofree char *digest = digest_of(secret, group);
	g_autofree char *digest_path = g_build_filename(path, DIGEST, NULL);
	g_autofree char *stored = text_read(digest_path, NULL);
	if (g_strcmp0(stored, digest) == 0)
		return true;

	g_autofree char *new = g_strconcat(path, ".new", NULL);
	bool success = (write_directory(secret, new, group, digest) &&
			put_in_place(new, path)) ||
		       fail_errno(error, "cannot store the Secret in %s", path);

	dirtree_remove(AT_FDCWD, new);
	return success;
}

char *secret_describe(const char *path)
{
	return g_strdup_printf("[credentials]\n"
			       "argocd-secrets = \"%s/" REPOSITORIES "\"\n"
			       "argocd-tls = \"%s/" AUTHORITIES "\"\n"
			       "docker-config = \"%s/" DOCKER_CONFIG "\"\n"
			       "netrc = \"%s/" NETRC "\"\n"
			       "known-hosts-file = \"%s/" KNOWN_HOSTS "\"\n",
			       path, path, path, path, path);
}
