#include "cli/manifest/vendor_sync.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/manifest/vendor_record.h"
#include "fetch/client/real_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct sync {
	struct staging *staging;
	struct vendor_record *record;
	struct vendor_record *kept; /* the owner's entries that are to remain */
	const char *owner;	    /* as the record spells it */
	GHashTable *run_owners;
	bool quiet;
};

static void announce(const struct sync *self, const char *what,
		     const char *path)
{
	g_autofree char *shown = log_printable(path);

	if (!self->quiet)
		printf("%s %s\n", what, shown);
}

/* Returns the relative path from one absolute path to another. */
static char *relative_path(const char *from, const char *to)
{
	g_autoptr(GString) relative = g_string_new(NULL);
	g_autofree char *common = g_strdup(from);

	while (!path_contains(common, to)) {
		char *parent = g_path_get_dirname(common);

		g_free(common);
		common = parent;
		g_string_append(relative, "../");
	}

	g_autofree char *rest = path_in_tree(common, "", to);
	return g_strdelimit(
		g_strconcat(relative->str, *rest ? rest : ".", NULL), "\n\r",
		'?');
}

static bool make_parent(const char *path, GError **error)
{
	g_autofree char *parent = g_path_get_dirname(path);

	if (g_file_test(parent, G_FILE_TEST_IS_SYMLINK))
		return fail(error, CHARTFS_ERROR_DENIED,
			    "%s is a symbolic link", parent);
	return mkdir(parent, 0755) == 0 || errno == EEXIST ||
	       fail_errno(error, "cannot create %s", parent);
}

static void keep(const struct sync *self, const char *path)
{
	for (unsigned i = 0; i < self->record->entries->len; i++) {
		const struct vendor_record_entry *entry =
			self->record->entries->pdata[i];

		if (g_str_equal(entry->path, path))
			vendor_record_add(self->kept, &entry->digest, path,
					  entry->owner);
	}
}

/* Refuses to replace a chart that a manifest outside this run still uses. */
static bool check_other_owners(const struct sync *self, const char *path,
			       const struct digest *fresh, GError **error)
{
	for (unsigned i = 0; i < self->record->entries->len; i++) {
		const struct vendor_record_entry *entry =
			self->record->entries->pdata[i];
		g_autofree char *owner = g_canonicalize_filename(
			entry->owner, self->record->directory);
		g_autofree char *place = g_path_get_dirname(owner);

		if (g_str_equal(entry->path, path) &&
		    !digest_equal(&entry->digest, fresh) &&
		    !g_hash_table_contains(self->run_owners, owner) &&
		    access(place, F_OK) == 0)
			return fail(
				error, CHARTFS_ERROR_INVALID,
				"%s/%s holds another chart for %s; vendor the two together",
				self->record->directory, path, place);
	}
	return true;
}

/* Renames from over nothing, or over a projection. Sets errno. */
static bool move_in(const struct sync *self, const char *from, const char *to,
		    const char *path)
{
	if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
		return true;

	/* The flag also protects a projection, and NFS lacks it. */
	if (errno != EEXIST && errno != EINVAL && errno != ENOSYS)
		return false;
	if (!real_files_exist(self->record->directory, path))
		return rename(from, to) == 0;
	errno = EEXIST;
	return false;
}

static bool put(const struct sync *self, const struct vendor_item *wanted,
		const char *temp, GError **error)
{
	g_autofree char *from =
		g_build_filename(self->staging->path, temp, NULL);
	g_autofree char *to =
		g_build_filename(self->record->directory, wanted->path, NULL);
	struct digest fresh, present;

	if (!chart_write(wanted->chart, wanted->entry, self->staging->fd, temp,
			 error))
		return false;
	if (!staging_digest(from, &fresh))
		return fail_errno(error, "cannot read %s", from);

	/* This comes after the slow part, during which the user may write. */
	bool is_own = vendor_record_owns(self->record, wanted->path);
	if (!is_own && real_files_exist(self->record->directory, wanted->path))
		return true;
	if (is_own && !check_other_owners(self, wanted->path, &fresh, error))
		return false;

	/* Record it first, so that after a crash it is still known as ours. */
	vendor_record_add(self->record, &fresh, wanted->path, self->owner);
	vendor_record_add(self->kept, &fresh, wanted->path, self->owner);
	if (is_own && staging_digest(to, &present) &&
	    digest_equal(&fresh, &present))
		return true;
	if (!make_parent(to, error) ||
	    !vendor_record_write(self->record, self->staging, error))
		return false;

	unsigned flags = wanted->entry->children ? RENAME_EXCHANGE : 0;
	if (is_own ? renameat2(AT_FDCWD, from, AT_FDCWD, to, flags) < 0
		   : !move_in(self, from, to, wanted->path))
		return fail_errno(error, "cannot write %s", to);
	announce(self, "wrote", to);
	return true;
}

/* Moves a chart into the staging directory, so that it vanishes atomically. */
static bool discard(const struct sync *self, const char *path, unsigned number,
		    GError **error)
{
	g_autofree char *from =
		g_build_filename(self->record->directory, path, NULL);
	g_autofree char *to =
		g_strdup_printf("%s/old-%u", self->staging->path, number);
	g_autofree char *parent = g_path_get_dirname(from);

	if (rename(from, to) < 0)
		return fail_errno(error, "cannot delete %s", from);
	if (strchr(path, '/'))
		rmdir(parent);
	announce(self, "removed", from);
	return true;
}

static bool discard_unwanted(const struct sync *self, GError **error)
{
	const GPtrArray *entries = self->record->entries;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct vendor_record_entry *entry = entries->pdata[i];

		if (!g_str_equal(entry->owner, self->owner))
			vendor_record_add(self->kept, &entry->digest,
					  entry->path, entry->owner);
	}
	for (unsigned i = 0; i < entries->len; i++) {
		const struct vendor_record_entry *entry = entries->pdata[i];

		if (!vendor_record_lists(self->kept, entry->path) &&
		    vendor_record_owns(self->record, entry->path) &&
		    !discard(self, entry->path, i, error))
			return false;
	}
	return vendor_record_write(self->kept, self->staging, error);
}

bool vendor_sync(const char *directory, const struct vendor_owners *owners,
		 const GArray *charts, bool quiet, GError **error)
{
	g_autoptr(staging_t) staging = staging_open(directory, error);
	if (!staging)
		return false;

	autofd int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return fail_errno(error, "cannot lock %s", directory);
	if (!vendor_record_check(directory, error))
		return false;

	g_autofree char *relative = relative_path(directory, owners->current);
	g_autoptr(vendor_record_t) record = vendor_record_read(directory);
	g_autoptr(vendor_record_t) kept = vendor_record_new(directory);
	const struct sync self = { staging,  record,	  kept,
				   relative, owners->all, quiet };

	for (unsigned i = 0; i < charts->len; i++) {
		const struct vendor_item *wanted =
			&g_array_index(charts, struct vendor_item, i);
		g_autofree char *temp = g_strdup_printf("new-%u", i);

		if (!wanted->chart)
			keep(&self, wanted->path);
		else if (!put(&self, wanted, temp, error))
			return false;
	}
	return discard_unwanted(&self, error);
}
