#include "cli/manifest/vendor_record.h"

#include "base/error.h"
#include "base/text.h"
#include "fetch/client/real_files.h"
#include "fetch/protocol/plan.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define HEADING \
	"# What \"chartfs vendor\" wrote here, and may replace. Format 1."

static void entry_free(void *data)
{
	struct vendor_record_entry *entry = data;

	g_free(entry->path);
	g_free(entry->owner);
	g_free(entry);
}

/* The file comes with the work tree, so it must not lead anywhere else. */
static bool is_chart_path(const char *directory, const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, "/", 2);
	if (!names[0] || !plan_is_file_name(names[0]) || *names[0] == '.')
		return false;

	g_autofree char *parent = g_build_filename(directory, names[0], NULL);
	return !names[1] || (plan_is_file_name(names[1]) &&
			     !(real_files_exist(directory, names[0]) &&
			       g_file_test(parent, G_FILE_TEST_IS_SYMLINK)));
}

static char *read_text(const char *directory)
{
	g_autofree char *path =
		g_build_filename(directory, VENDOR_RECORD_NAME, NULL);

	return g_file_test(path, G_FILE_TEST_IS_SYMLINK)
		       ? NULL
		       : text_read(path, NULL);
}

struct vendor_record *vendor_record_new(const char *directory)
{
	struct vendor_record *record = g_new(struct vendor_record, 1);

	record->directory = g_strdup(directory);
	record->entries = g_ptr_array_new_with_free_func(entry_free);
	return record;
}

struct vendor_record *vendor_record_read(const char *directory)
{
	struct vendor_record *record = vendor_record_new(directory);
	g_autofree char *text = read_text(directory);
	g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);

	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, "\t", 3);
		struct digest digest;

		if (g_strv_length(fields) == 3 &&
		    digest_parse(fields[0], &digest, NULL) &&
		    is_chart_path(directory, fields[1]))
			vendor_record_add(record, &digest, fields[1],
					  fields[2]);
	}
	return record;
}

bool vendor_record_check(const char *directory, GError **error)
{
	g_autofree char *text = read_text(directory);

	/* A merge may have put a conflict marker above the heading. */
	return (text && (!*text || strstr(text, HEADING))) ||
	       !real_files_exist(directory, VENDOR_RECORD_NAME) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s/%s is not a record that vendor can read; remove it first",
		    directory, VENDOR_RECORD_NAME);
}

void vendor_record_free(struct vendor_record *record)
{
	g_free(record->directory);
	g_ptr_array_unref(record->entries);
	g_free(record);
}

/* Whether an entry has this path, and this digest and owner unless NULL. */
static bool has_entry(const struct vendor_record *record, const char *path,
		      const struct digest *digest, const char *owner)
{
	for (unsigned i = 0; i < record->entries->len; i++) {
		const struct vendor_record_entry *entry =
			record->entries->pdata[i];

		if (g_str_equal(entry->path, path) &&
		    (!digest || digest_equal(&entry->digest, digest)) &&
		    (!owner || g_str_equal(entry->owner, owner)))
			return true;
	}
	return false;
}

void vendor_record_add(struct vendor_record *record,
		       const struct digest *digest, const char *path,
		       const char *owner)
{
	if (has_entry(record, path, digest, owner))
		return;

	struct vendor_record_entry entry = { *digest, g_strdup(path),
					     g_strdup(owner) };
	g_ptr_array_add(record->entries, g_memdup2(&entry, sizeof(entry)));
}

bool vendor_record_lists(const struct vendor_record *record, const char *path)
{
	return has_entry(record, path, NULL, NULL);
}

bool vendor_record_owns(const struct vendor_record *record, const char *path)
{
	g_autofree char *whole =
		g_build_filename(record->directory, path, NULL);
	struct digest actual;

	return vendor_record_lists(record, path) &&
	       real_files_exist(record->directory, path) &&
	       staging_digest(whole, &actual) &&
	       has_entry(record, path, &actual, NULL);
}

static int compare_entries(const void *a, const void *b)
{
	const struct vendor_record_entry *left = *(void *const *)a;
	const struct vendor_record_entry *right = *(void *const *)b;

	return strcmp(left->path, right->path)
		       ?: strcmp(left->owner, right->owner);
}

bool vendor_record_write(const struct vendor_record *record,
			 const struct staging *staging, GError **error)
{
	g_autofree char *path =
		g_build_filename(record->directory, VENDOR_RECORD_NAME, NULL);
	if (record->entries->len == 0)
		return unlink(path) == 0 || errno == ENOENT ||
		       fail_errno(error, "cannot delete %s", path);

	g_autoptr(GString) text = g_string_new(HEADING "\n");
	g_ptr_array_sort(record->entries, compare_entries);
	for (unsigned i = 0; i < record->entries->len; i++) {
		const struct vendor_record_entry *entry =
			record->entries->pdata[i];

		g_string_append_printf(text, "%s\t%s\t%s\n",
				       digest_hex(&entry->digest).text,
				       entry->path, entry->owner);
	}

	g_autofree char *old = read_text(record->directory);
	return g_strcmp0(old, text->str) == 0 ||
	       staging_write(staging, VENDOR_RECORD_NAME, text->str, error);
}
