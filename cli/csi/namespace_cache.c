#include "cli/csi/namespace_cache.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/guard.h"
#include "cli/common/driver_caches.h"
#include "cli/csi/directory.h"

#include <unistd.h>

char *namespace_cache_path(const struct driver_settings *settings,
			   const char *namespace)
{
	return g_build_filename(settings->cache, DRIVER_CACHES, namespace,
				NULL);
}

/* Returns 0 if path is missing. */
static uid_t owner_of(const char *path)
{
	struct stat st;

	return lstat(path, &st) == 0 ? st.st_uid : 0;
}

/* Starts from the name, so that a deleted cache gets its user back. */
static uid_t choose_user(const struct driver_settings *settings,
			 const char *namespace)
{
	g_auto(GStrv) caches = driver_caches_list(settings->cache);
	g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
	unsigned start = g_str_hash(namespace) % WORKER_UID_COUNT;

	for (char **cache = caches; *cache; cache++)
		g_hash_table_add(taken, GUINT_TO_POINTER(owner_of(*cache)));
	for (unsigned i = 0; i < WORKER_UID_COUNT; i++) {
		uid_t user =
			settings->first_uid + (start + i) % WORKER_UID_COUNT;
		if (!g_hash_table_contains(taken, GUINT_TO_POINTER(user)))
			return user;
	}
	return 0;
}

static bool give_to(int parent, const char *name,
		    const struct stat *status G_GNUC_UNUSED, void *data)
{
	const uid_t *user = data;

	return fchownat(parent, name, *user, *user, AT_SYMLINK_NOFOLLOW) == 0;
}

bool namespace_cache_prepare(const struct driver_settings *settings,
			     const char *namespace, uid_t *user, GError **error)
{
	static GMutex lock; /* keeps two namespaces from choosing one user */
	g_autofree char *path = namespace_cache_path(settings, namespace);
	g_autofree char *parent = g_path_get_dirname(path);

	guard(&lock);
	*user = owner_of(path);
	if (*user != 0)
		return true;

	*user = choose_user(settings, namespace);
	if (*user == 0)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "no user id is left; remove unused caches from %s",
			    parent);
	if (!directory_make(parent, MODE_PASSABLE, error) ||
	    !directory_make(path, MODE_PRIVATE, error))
		return false;

	/* Root may have filled it already, as with "chartfs import". */
	return dirtree_walk(AT_FDCWD, path, give_to, user) ||
	       fail_errno(error, "cannot give %s to user %u (see --first-uid)",
			  path, *user);
}
