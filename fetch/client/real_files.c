#include "fetch/client/real_files.h"

#include "base/fd.h"
#include "base/mountinfo.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static const struct mount_entry *find_device(const GPtrArray *table,
					     dev_t device)
{
	for (unsigned i = 0; table && i < table->len; i++) {
		const struct mount_entry *mount = table->pdata[i];

		if (mount->device == device)
			return mount;
	}
	return NULL;
}

bool real_files_on_mount(int fd)
{
	/* A scan asks about many directories, so the table is kept. */
	static GPtrArray *table;
	struct statfs filesystem;
	struct stat st;
	if (fstatfs(fd, &filesystem) < 0 ||
	    filesystem.f_type != FUSE_SUPER_MAGIC || fstat(fd, &st) < 0)
		return false;

	if (!find_device(table, st.st_dev)) {
		g_clear_pointer(&table, g_ptr_array_unref);
		table = mountinfo_read(NULL);
	}

	const struct mount_entry *mount = find_device(table, st.st_dev);
	return mount && mount_entry_is_chartfs(mount);
}

GHashTable *real_files_list(int directory)
{
	g_autoptr(DIR) listing = real_files_on_mount(directory)
					 ? opendir(fd_path(directory).text)
					 : NULL;
	if (!listing)
		return NULL;

	g_autoptr(GHashTable) names =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	const struct dirent *entry;
	while (errno = 0, entry = readdir(listing))
		g_hash_table_insert(names, g_strdup(entry->d_name),
				    GUINT_TO_POINTER(entry->d_type));

	/* Part of a listing would pass real files off as projections. */
	return errno ? NULL : g_steal_pointer(&names);
}

bool real_files_exist(const char *directory, const char *path)
{
	autofd int fd = open(directory, O_PATH | O_CLOEXEC);
	g_auto(GStrv) names = g_strsplit(path, "/", -1);

	for (char **name = names; *name && fd >= 0; name++) {
		autofd int parent = g_steal_fd(&fd);
		g_autoptr(GHashTable) real = real_files_list(parent);

		if (!real || g_hash_table_contains(real, *name))
			fd = openat(parent, *name,
				    O_PATH | O_CLOEXEC |
					    (name[1] ? 0 : O_NOFOLLOW));
	}
	return fd >= 0;
}
