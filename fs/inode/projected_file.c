#include "fs/inode/projected_file.h"

#include "base/path.h"
#include "fs/fuse/dirents.h"

#include <errno.h>
#include <string.h>
#include <time.h>

static struct projected_file *projected_file_new(enum projected_kind kind,
						 const struct place *place,
						 mode_t mode, struct slot *slot,
						 uint64_t generation)
{
	struct projected_file *projected = g_new0(struct projected_file, 1);
	struct stat *status = &projected->status;

	projected->kind = kind;
	projected->slot = slot ? slot_ref(slot) : NULL;
	projected->generation = generation;
	status->st_ino =
		projected_inode(place->parent, place->name, generation);
	status->st_mode = mode;
	status->st_uid = place->parent_status->st_uid;
	status->st_gid = place->parent_status->st_gid;
	/* For a directory, this tells find(1) not to count on it. */
	status->st_nlink = 1;
	clock_gettime(CLOCK_REALTIME, &status->st_mtim);
	status->st_atim = status->st_ctim = status->st_mtim;
	return projected;
}

static void set_size(struct projected_file *projected, uint64_t size)
{
	projected->status.st_size = (off_t)size;
	projected->status.st_blocks = (blkcnt_t)(size + 511) / 512;
}

struct projected_file *projected_file_new_parent(const struct place *place,
						 bool topmost)
{
	/* Whoever could have made this directory must be able to fill it. */
	mode_t shared = place->parent_status->st_mode &
			(S_IWGRP | S_IWOTH | S_ISVTX | S_ISGID);
	struct projected_file *projected = projected_file_new(
		PROJECTED_PARENT, place, S_IFDIR | 0755 | shared, NULL, 0);

	projected->shows_ignore = topmost;
	return projected;
}

struct projected_file *projected_file_new_ignore(const struct place *place)
{
	struct projected_file *projected = projected_file_new(
		PROJECTED_IGNORE, place, S_IFREG | 0644, NULL, 0);

	set_size(projected, strlen(PROJECTED_IGNORE_TEXT));
	return projected;
}

struct projected_file *projected_file_new_chart(const struct place *place,
						struct slot *slot)
{
	struct projected_file *projected =
		projected_file_new(PROJECTED_CHART, place, S_IFDIR | 0755, slot,
				   slot_generation(slot, place->reader));

	projected->path = g_strdup("");
	return projected;
}

struct projected_file *
projected_file_new_member(const struct place *place,
			  const struct projected_file *parent)
{
	g_auto(content_t) content = projected_file_content(parent);
	const struct chart_entry *entry =
		content.entry ? chart_entry_find(content.entry, place->name)
			      : NULL;
	if (!entry) {
		errno = content.entry ? ENOENT : ESTALE;
		return NULL;
	}

	struct projected_file *projected = projected_file_new(
		PROJECTED_MEMBER, place,
		entry->children ? S_IFDIR | 0755 : S_IFREG | 0644, parent->slot,
		parent->generation);
	projected->path = path_child(parent->path, place->name);
	set_size(projected, entry->size);
	return projected;
}

struct projected_file *projected_file_new_archive(const struct place *place,
						  struct slot *slot)
{
	g_autoptr(projected_file_t) projected =
		projected_file_new(PROJECTED_ARCHIVE, place, S_IFREG | 0644,
				   slot, slot_generation(slot, place->reader));

	projected->path = g_strdup(place->name);
	g_auto(content_t) content = projected_file_content(projected);
	if (!content.entry) {
		errno = ENOENT;
		return NULL;
	}
	set_size(projected, content.entry->size);
	return g_steal_pointer(&projected);
}

void projected_file_free(struct projected_file *projected)
{
	int saved = errno;

	g_clear_pointer(&projected->slot, slot_unref);
	g_free(projected->path);
	g_free(projected);
	errno = saved;
}

bool projected_file_equal(const struct projected_file *a,
			  const struct projected_file *b)
{
	return a->kind == b->kind && a->generation == b->generation &&
	       a->status.st_mode == b->status.st_mode &&
	       a->status.st_uid == b->status.st_uid &&
	       a->status.st_gid == b->status.st_gid;
}

bool projected_file_is_in_chart(const struct projected_file *projected)
{
	return projected->kind == PROJECTED_CHART ||
	       projected->kind == PROJECTED_MEMBER;
}

bool projected_file_is_shared(const struct projected_file *projected)
{
	return projected->kind != PROJECTED_CHART ||
	       slot_is_uniform(projected->slot);
}

static const struct chart_entry *find_member(const struct chart *chart,
					     const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	const struct chart_entry *entry = &chart->root;

	for (char **name = names; *name && entry; name++)
		entry = chart_entry_find(entry, *name);
	return entry;
}

struct content projected_file_content(const struct projected_file *projected)
{
	struct content content = {
		.owner = slot_read(projected->slot, projected->generation),
	};
	const GPtrArray *charts = content.owner ? content.owner->charts : NULL;

	for (unsigned i = 0; charts && i < charts->len && !content.entry; i++) {
		content.chart = charts->pdata[i];
		if (projected->kind != PROJECTED_ARCHIVE)
			content.entry =
				find_member(content.chart, projected->path);
		else if (!strcmp(content.chart->archive.name, projected->path))
			content.entry = &content.chart->archive;
	}
	return content;
}

void content_clear(struct content *content)
{
	int saved = errno;

	g_clear_pointer(&content->owner, slot_content_unref);
	errno = saved;
}
