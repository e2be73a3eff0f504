#include "fs/inode/projected_file.h"

#include "base/path.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#define FNV_PRIME UINT64_C(0x100000001b3)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

ino_t phantom_inode(uint64_t parent, const char *name, uint64_t edition)
{
	uint64_t hash = (parent * GOLDEN_RATIO + edition) * GOLDEN_RATIO;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
	return hash | PHANTOM_INODE_BIT;
}

static struct phantom *phantom_new(enum phantom_kind kind,
				   const struct place *place, mode_t mode,
				   struct binding *binding, uint64_t edition)
{
	struct phantom *phantom = g_new0(struct phantom, 1);
	struct stat *status = &phantom->status;

	phantom->kind = kind;
	phantom->binding = binding ? binding_ref(binding) : NULL;
	phantom->edition = edition;
	status->st_ino = phantom_inode(place->parent, place->name, edition);
	status->st_mode = mode;
	status->st_uid = place->parent_status->st_uid;
	status->st_gid = place->parent_status->st_gid;
	/* For a directory, this tells find(1) not to count on it. */
	status->st_nlink = 1;
	clock_gettime(CLOCK_REALTIME, &status->st_mtim);
	status->st_atim = status->st_ctim = status->st_mtim;
	return phantom;
}

static void set_size(struct phantom *phantom, uint64_t size)
{
	phantom->status.st_size = (off_t)size;
	phantom->status.st_blocks = (blkcnt_t)(size + 511) / 512;
}

struct phantom *phantom_new_scaffold(const struct place *place, bool topmost)
{
	/* Whoever could have made this directory must be able to fill it. */
	mode_t shared = place->parent_status->st_mode &
			(S_IWGRP | S_IWOTH | S_ISVTX | S_ISGID);
	struct phantom *phantom = phantom_new(PHANTOM_SCAFFOLD, place,
					      S_IFDIR | 0755 | shared, NULL, 0);

	phantom->shows_ignore = topmost;
	return phantom;
}

struct phantom *phantom_new_ignore(const struct place *place)
{
	struct phantom *phantom =
		phantom_new(PHANTOM_IGNORE, place, S_IFREG | 0644, NULL, 0);

	set_size(phantom, strlen(PHANTOM_IGNORE_TEXT));
	return phantom;
}

struct phantom *phantom_new_chart(const struct place *place,
				  struct binding *binding)
{
	struct phantom *phantom =
		phantom_new(PHANTOM_CHART, place, S_IFDIR | 0755, binding,
			    binding_edition(binding));

	phantom->path = g_strdup("");
	return phantom;
}

struct phantom *phantom_new_member(const struct place *place,
				   const struct phantom *parent)
{
	g_auto(content_t) content = phantom_content(parent);
	const struct chart_entry *entry =
		content.entry ? chart_entry_find(content.entry, place->name)
			      : NULL;
	if (!entry) {
		errno = content.entry ? ENOENT : ESTALE;
		return NULL;
	}

	struct phantom *phantom =
		phantom_new(PHANTOM_MEMBER, place,
			    entry->children ? S_IFDIR | 0755 : S_IFREG | 0644,
			    parent->binding, parent->edition);
	phantom->path = path_child(parent->path, place->name);
	set_size(phantom, entry->size);
	return phantom;
}

struct phantom *phantom_new_archive(const struct place *place,
				    struct binding *binding)
{
	g_autoptr(phantom_t) phantom =
		phantom_new(PHANTOM_ARCHIVE, place, S_IFREG | 0644, binding,
			    binding_edition(binding));

	phantom->path = g_strdup(place->name);
	g_auto(content_t) content = phantom_content(phantom);
	if (!content.entry) {
		errno = ENOENT;
		return NULL;
	}
	set_size(phantom, content.entry->size);
	return g_steal_pointer(&phantom);
}

void phantom_free(struct phantom *phantom)
{
	int saved = errno;

	g_clear_pointer(&phantom->binding, binding_unref);
	g_free(phantom->path);
	g_free(phantom);
	errno = saved;
}

bool phantom_equal(const struct phantom *a, const struct phantom *b)
{
	return a->kind == b->kind && a->edition == b->edition &&
	       a->status.st_mode == b->status.st_mode &&
	       a->status.st_uid == b->status.st_uid &&
	       a->status.st_gid == b->status.st_gid;
}

bool phantom_is_in_chart(const struct phantom *phantom)
{
	return phantom->kind == PHANTOM_CHART ||
	       phantom->kind == PHANTOM_MEMBER;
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

struct content phantom_content(const struct phantom *phantom)
{
	struct content content = {
		.charts = binding_charts(phantom->binding, phantom->edition),
	};

	for (unsigned i = 0;
	     content.charts && i < content.charts->len && !content.entry; i++) {
		content.chart = content.charts->pdata[i];
		if (phantom->kind != PHANTOM_ARCHIVE)
			content.entry =
				find_member(content.chart, phantom->path);
		else if (!strcmp(content.chart->archive.name, phantom->path))
			content.entry = &content.chart->archive;
	}
	return content;
}

void content_clear(struct content *content)
{
	int saved = errno;

	g_clear_pointer(&content->charts, g_ptr_array_unref);
	errno = saved;
}
