#include "index/entries.h"

#include "base/error.h"
#include "index/temp_file.h"

#include <stdio.h>
#include <string.h>

GArray *entries_keys(const struct cache *cache, enum cache_area area)
{
	GArray *keys = g_array_new(false, false, sizeof(struct digest));
	g_autofree char *path = cache_file(cache, area, NULL);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		struct digest key;
		if (digest_parse(name, &key, NULL) &&
		    strcmp(name, digest_hex(&key).text) == 0)
			g_array_append_val(keys, key);
	}
	return keys;
}

bool entries_discard(const struct cache *cache, const char *path,
		     GError **error)
{
	g_autofree char *unique = g_uuid_string_random();
	g_autofree char *name = g_strconcat(TEMP_FILE_PREFIX, unique, NULL);
	g_autofree char *aside = cache_file(cache, AREA_TEMP, name);

	/* A full disk may refuse the rename, and is when deleting matters. */
	return dirtree_remove(rename(path, aside) == 0 ? aside : path) ||
	       fail_errno(error, "cannot delete %s", path);
}
