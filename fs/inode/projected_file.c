#include "fs/inode/projected_file.h"

#include "base/path.h"
#include "fs/fuse/dirents.h"

#include <errno.h>
#include <string.h>
#include <time.h>

/* The layout of a RECORD_PROJECTED. The first two change in place. */
struct saved_file {
	uint64_t shows_ignore;
	int64_t copied_up;
	uint64_t slot;
	uint64_t generation;
	uint64_t inode;
	uint64_t size;
	int64_t seconds;
	uint32_t nanoseconds;
	uint32_t kind;
	uint32_t mode;
	uint32_t uid;
	uint32_t gid;
	char path[];
};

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

	record_drop(&projected->record);
	g_clear_pointer(&projected->slot, slot_unref);
	g_free(projected->path);
	g_free(projected);
	errno = saved;
}

void projected_file_save(struct projected_file *projected, uint64_t node)
{
	const struct stat *status = &projected->status;
	const struct saved_file saved = {
		.shows_ignore = projected->shows_ignore,
		.slot = slot_id(projected->slot),
		.generation = projected->generation,
		.inode = status->st_ino,
		.size = status->st_size,
		.seconds = status->st_mtim.tv_sec,
		.nanoseconds = status->st_mtim.tv_nsec,
		.kind = projected->kind,
		.mode = status->st_mode,
		.uid = status->st_uid,
		.gid = status->st_gid,
	};

	record_write_with_text(&projected->record, RECORD_PROJECTED, node,
			       &saved, offsetof(struct saved_file, path),
			       projected->path ?: "");
}

struct projected_file *projected_file_restore(struct slots *slots,
					      uint64_t node)
{
	struct record *record = record_take(RECORD_PROJECTED, node);
	if (!record)
		return NULL;

	const struct saved_file *saved = record_data(record);
	const struct timespec time = { saved->seconds, saved->nanoseconds };
	g_autoptr(projected_file_t) projected = g_new(struct projected_file, 1);
	*projected = (struct projected_file){
		.kind = saved->kind,
		.status = { .st_ino = saved->inode,
			    .st_mode = saved->mode,
			    .st_uid = saved->uid,
			    .st_gid = saved->gid,
			    .st_nlink = 1,
			    .st_atim = time,
			    .st_mtim = time,
			    .st_ctim = time },
		.slot = slots_find_restored(slots, saved->slot),
		.generation = saved->generation,
		.path = g_strdup(saved->path),
		.record = record,
		.shows_ignore = saved->shows_ignore,
		.copied_up = saved->copied_up,
	};
	set_size(projected, saved->size);

	bool needs_slot = saved->kind != PROJECTED_PARENT &&
			  saved->kind != PROJECTED_IGNORE;
	return needs_slot && !projected->slot ? NULL
					      : g_steal_pointer(&projected);
}

static struct saved_file *saved_of(const struct projected_file *projected)
{
	return record_data(projected->record);
}

void projected_file_hide_ignore(struct projected_file *projected)
{
	projected->shows_ignore = false;
	if (projected->record)
		saved_of(projected)->shows_ignore = false;
}

void projected_file_note_copy_up(struct projected_file *projected)
{
	projected->copied_up = g_get_monotonic_time();
	if (projected->record)
		saved_of(projected)->copied_up = projected->copied_up;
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
	return projected_file_content_in(
		projected, slot_read(projected->slot, projected->generation));
}

struct content projected_file_content_in(const struct projected_file *projected,
					 struct slot_content *owner)
{
	struct content content = { .owner = owner };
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
