#include "base/mountinfo.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/sysmacros.h>

#define MOUNTINFO "/proc/self/mountinfo"
#define MOUNTINFO_LIMIT (256 << 20)

/* The fields of a line. Optional ones follow, then "-" and three more. */
enum {
	FIELD_ID,
	FIELD_PARENT,
	FIELD_DEVICE,
	FIELD_ROOT,
	FIELD_PATH,
	FIELD_OPTIONS,
	FIELD_COUNT,
};

static void entry_free(void *data)
{
	struct mount_entry *entry = data;

	g_free(entry->path);
	g_free(entry->type);
	g_free(entry->source);
	g_free(entry);
}

/* The kernel writes space, tab, newline and backslash as \ooo. */
static char *unescape(const char *text)
{
	GString *out = g_string_new(NULL);

	while (*text) {
		if (text[0] == '\\' && strspn(text + 1, "01234567") >= 3) {
			g_string_append_c(out, (char)((text[1] - '0') << 6 |
						      (text[2] - '0') << 3 |
						      (text[3] - '0')));
			text += 4;
		} else {
			g_string_append_c(out, *text++);
		}
	}
	return g_string_free(out, false);
}

static bool parse_number(const char *text, int *out)
{
	uint64_t value;
	if (!g_ascii_string_to_unsigned(text, 10, 0, INT_MAX, &value, NULL))
		return false;
	*out = (int)value;
	return true;
}

static bool parse_device(const char *text, dev_t *out)
{
	g_auto(GStrv) parts = g_strsplit(text, ":", 2);
	int high, low;

	if (g_strv_length(parts) != 2 || !parse_number(parts[0], &high) ||
	    !parse_number(parts[1], &low))
		return false;
	*out = makedev(high, low);
	return true;
}

static struct mount_entry *parse_line(const char *line)
{
	g_auto(GStrv) fields = g_strsplit(line, " ", -1);
	if (g_strv_length(fields) < FIELD_COUNT)
		return NULL;

	char **rest = fields + FIELD_COUNT;
	while (*rest && strcmp(*rest, "-") != 0)
		rest++;

	struct mount_entry entry;
	if (g_strv_length(rest) < 4 ||
	    !parse_number(fields[FIELD_ID], &entry.id) ||
	    !parse_number(fields[FIELD_PARENT], &entry.parent_id) ||
	    !parse_device(fields[FIELD_DEVICE], &entry.device))
		return NULL;

	entry.path = unescape(fields[FIELD_PATH]);
	entry.type = unescape(rest[1]);
	entry.source = unescape(rest[2]);
	return g_memdup2(&entry, sizeof(entry));
}

GPtrArray *mountinfo_parse(const char *text)
{
	GPtrArray *table = g_ptr_array_new_with_free_func(entry_free);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line; line++) {
		struct mount_entry *entry = parse_line(*line);
		if (entry)
			g_ptr_array_add(table, entry);
	}
	return table;
}

GPtrArray *mountinfo_read(GError **error)
{
	autofd int fd = open(MOUNTINFO, O_RDONLY | O_CLOEXEC);
	g_autoptr(GBytes) text =
		fd < 0 ? NULL : fd_read_all(fd, MOUNTINFO_LIMIT);
	if (!text)
		return fail_errno_null(error, "cannot read " MOUNTINFO);
	return mountinfo_parse(g_bytes_get_data(text, NULL));
}

static bool is_listed(const GPtrArray *table, int id)
{
	for (unsigned i = 0; i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		if (entry->id == id)
			return true;
	}
	return false;
}

/* The mount that a walk to path enters next, from parent or from outside. */
static const struct mount_entry *
step(const GPtrArray *table, const struct mount_entry *parent, const char *path)
{
	const struct mount_entry *next = NULL;

	for (unsigned i = 0; i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		if (!path_contains(entry->path, path) || entry == parent)
			continue;

		bool follows =
			parent ? entry->parent_id == parent->id
			       : entry->parent_id == entry->id ||
					 !is_listed(table, entry->parent_id);
		if (follows &&
		    (!next || strlen(entry->path) <= strlen(next->path)))
			next = entry;
	}
	return next;
}

const struct mount_entry *mountinfo_containing(const GPtrArray *table,
					       const char *path)
{
	const struct mount_entry *current = NULL;

	/* The table is not read atomically, so it could contain a cycle. */
	for (unsigned i = 0; table && i < table->len; i++) {
		const struct mount_entry *next = step(table, current, path);
		if (!next)
			break;
		current = next;
	}
	return current;
}

const struct mount_entry *mountinfo_chartfs_at(const GPtrArray *table,
					       const char *path)
{
	const struct mount_entry *entry = mountinfo_containing(table, path);

	if (entry && mount_entry_is_chartfs(entry) &&
	    strcmp(entry->path, path) == 0)
		return entry;
	return NULL;
}

bool mount_entry_is_chartfs(const struct mount_entry *entry)
{
	return strcmp(entry->type, "fuse.chartfs") == 0;
}
