#include "base/mountinfo.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define MOUNTINFO "/proc/self/mountinfo"
#define MOUNTINFO_LIMIT (256 << 20)

static void entry_free(void *data)
{
	struct mount_entry *entry = data;

	g_free(entry->path);
	g_free(entry->type);
	g_free(entry->source);
	g_free(entry);
}

/* Returns NULL if the line is malformed. */
static struct mount_entry *parse_line(const char *line)
{
	/* Id, parent, device, root, path, options; then any optional fields. */
	g_auto(GStrv) halves = g_strsplit(line, " - ", 2);
	if (g_strv_length(halves) != 2)
		return NULL;

	g_auto(GStrv) mount = g_strsplit(halves[0], " ", -1);
	g_auto(GStrv) filesystem = g_strsplit(halves[1], " ", -1);
	struct mount_entry entry;
	unsigned high, low;
	if (g_strv_length(mount) < 6 || g_strv_length(filesystem) < 3 ||
	    /* NOLINTNEXTLINE(cert-err34-c): the kernel's numbers fit. */
	    sscanf(line, "%d %d %u:%u", &entry.id, &entry.parent_id, &high,
		   &low) != 4)
		return NULL;

	/* The kernel writes space, tab, newline and backslash as \ooo. */
	entry.path = g_strcompress(mount[4]);
	entry.type = g_strcompress(filesystem[0]);
	entry.source = g_strcompress(filesystem[1]);
	entry.device = makedev(high, low);
	entry.is_shared = strstr(halves[0], " shared:");

	const char *owner = strstr(filesystem[2], ",user_id=");
	entry.owner =
		owner ? g_ascii_strtoull(owner + strlen(",user_id="), NULL, 10)
		      : 0;
	return g_memdup2(&entry, sizeof(entry));
}

GPtrArray *mountinfo_read(GError **error)
{
	autofd int fd = open(MOUNTINFO, O_RDONLY | O_CLOEXEC);
	g_autoptr(GBytes) text =
		fd < 0 ? NULL : fd_read_all(fd, MOUNTINFO_LIMIT);
	if (!text)
		return fail_errno_null(error, "cannot read " MOUNTINFO);

	GPtrArray *table = g_ptr_array_new_with_free_func(entry_free);
	g_auto(GStrv) lines =
		g_strsplit(g_bytes_get_data(text, NULL), "\n", -1);
	for (char **line = lines; *line; line++) {
		struct mount_entry *entry = parse_line(*line);
		if (entry)
			g_ptr_array_add(table, entry);
	}
	return table;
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

/* The mount that a lookup of path enters after parent, which may be NULL. */
static const struct mount_entry *next_mount(const GPtrArray *table,
					    const struct mount_entry *parent,
					    const char *path)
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
		const struct mount_entry *next =
			next_mount(table, current, path);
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
