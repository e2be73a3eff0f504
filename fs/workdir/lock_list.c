/*
 * Each record is "1 INODE BIRTH HOLDER NAME PATH" and a NUL, where 1 is the
 * format's version. A path's last record counts.
 */
#include "fs/workdir/lock_list.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION_TEXT "1"
#define MAX_LIST_SIZE (256 << 20)

bool file_identify(int directory, const char *name, struct file_identity *out)
{
	struct statx st;
	if (statx(directory, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW,
		  STATX_INO | STATX_BTIME, &st) < 0)
		return false;

	*out = (struct file_identity){ .inode = st.stx_ino };
	if (st.stx_mask & STATX_BTIME)
		out->birth = SECONDS(st.stx_btime.tv_sec) +
			     st.stx_btime.tv_nsec / 1000;
	return true;
}

bool lock_list_matches(const char *name)
{
	/* git creates packed-refs.new under a lock, but fails if it exists. */
	return g_str_has_suffix(name, ".lock") ||
	       strcmp(name, "packed-refs.new") == 0;
}

void lock_list_format(GString *out, const struct lock_record *record)
{
	g_string_append_printf(
		out, VERSION_TEXT " %" PRIu64 " %" PRId64 " %d %u %s",
		record->file.inode, record->file.birth, record->holder,
		record->holder_name, record->path);
	g_string_append_c(out, '\0');
}

static bool parse_record(const char *text, struct lock_record *out)
{
	char *rest;

	if (!g_str_has_prefix(text, VERSION_TEXT " "))
		return false;
	out->file.inode =
		g_ascii_strtoull(text + strlen(VERSION_TEXT), &rest, 10);
	out->file.birth = g_ascii_strtoll(rest, &rest, 10);
	out->holder = (pid_t)g_ascii_strtoll(rest, &rest, 10);
	out->holder_name = g_ascii_strtoull(rest, &rest, 10);
	out->path = rest + 1;
	return *rest == ' ' && out->file.birth >= 0 && out->holder >= 0 &&
	       lock_list_matches(path_name(out->path));
}

/* Maps each path in text to its last record, and points into text. */
static GHashTable *parse_list(GBytes *text)
{
	GHashTable *records =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	size_t size;
	const char *start = g_bytes_get_data(text, &size);

	for (size_t at = 0; at < size; at += strlen(start + at) + 1) {
		struct lock_record record;
		if (parse_record(start + at, &record))
			g_hash_table_replace(
				records, (char *)record.path,
				g_memdup2(&record, sizeof(record)));
	}
	return records;
}

static bool exists(int directory, const char *name)
{
	struct stat st;

	return fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A work tree may lie inside a git directory, and holds the user's files. */
static bool belongs_to_git(int directory, const char *name, bool parent_does)
{
	if (exists(directory, ".git"))
		return false;
	return parent_does || strcmp(name, ".git") == 0 ||
	       (exists(directory, "HEAD") && exists(directory, "objects") &&
		exists(directory, "refs"));
}

/* Follows no link. Returns -1 unless path lies in a git directory. */
static int open_parent(int backing, const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	autofd int directory = fcntl(backing, F_DUPFD_CLOEXEC, 0);
	bool is_gits = belongs_to_git(directory, "", false);

	for (char **name = names; name[1]; name++) {
		autofd int parent = g_steal_fd(&directory);
		if (path_is_name(*name))
			directory = openat(parent, *name,
					   O_PATH | O_DIRECTORY | O_NOFOLLOW |
						   O_CLOEXEC);
		if (directory < 0)
			return -1;
		is_gits = belongs_to_git(directory, *name, is_gits);
	}
	return is_gits ? g_steal_fd(&directory) : -1;
}

static bool is_recorded_file(int directory, const struct lock_record *record)
{
	const char *name = path_name(record->path);
	struct file_identity file;
	struct stat st;

	if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(st.st_mode) || !file_identify(directory, name, &file))
		return false;
	if (record->file.inode != 0)
		return file.inode == record->file.inode &&
		       file.birth == record->file.birth;

	/* The process died as it created the file, so git never wrote to it. */
	int64_t created = dirtree_modified(&st);
	return st.st_size == 0 &&
	       created + FILE_TIME_LAG >= record->file.birth &&
	       created - LOCK_CREATION_TIME <= record->file.birth;
}

void lock_list_visit(int list, int backing, bool pending, lock_visitor *visit,
		     void *data)
{
	g_autoptr(GBytes) text = lseek(list, 0, SEEK_SET) < 0
					 ? NULL
					 : fd_read_all(list, MAX_LIST_SIZE);
	if (!text)
		return;

	g_autoptr(GHashTable) records = parse_list(text);
	g_autoptr(GList) values = g_hash_table_get_values(records);
	int64_t recent = g_get_real_time() - LOCK_CREATION_TIME;

	for (GList *item = values; item; item = item->next) {
		const struct lock_record *record = item->data;
		autofd int directory = open_parent(backing, record->path);
		bool is_pending =
			record->file.inode == 0 && record->file.birth > recent;

		if (directory >= 0 && ((pending && is_pending) ||
				       is_recorded_file(directory, record)))
			visit(directory, record, data);
	}
}
