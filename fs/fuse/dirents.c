#include "fs/fuse/dirents.h"

#include <sys/stat.h>

#define DOTS 2
#define FNV_PRIME UINT64_C(0x100000001b3)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

struct entry {
	const char *name;
	mode_t mode;
	ino_t inode;
};

struct dirents {
	GArray *entries;
	GHashTable *names; /* owns them */
};

static struct dirents *dirents_new_empty(void)
{
	struct dirents *dirents = g_new(struct dirents, 1);

	dirents->entries = g_array_new(false, false, sizeof(struct entry));
	dirents->names =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return dirents;
}

struct dirents *dirents_new(ino_t self)
{
	struct dirents *dirents = dirents_new_empty();

	dirents_add(dirents, ".", S_IFDIR, self);
	dirents_add(dirents, "..", S_IFDIR, FUSE_ROOT_ID);
	return dirents;
}

void dirents_free(struct dirents *dirents)
{
	g_array_unref(dirents->entries);
	g_hash_table_unref(dirents->names);
	g_free(dirents);
}

void dirents_add(struct dirents *dirents, const char *name, mode_t mode,
		 ino_t inode)
{
	if (g_hash_table_contains(dirents->names, name))
		return;

	char *copy = g_strdup(name);
	struct entry entry = { copy, mode, inode };
	g_hash_table_add(dirents->names, copy);
	g_array_append_val(dirents->entries, entry);
}

void dirents_add_all(struct dirents *dirents, const struct dirents *others)
{
	for (unsigned i = 0; i < others->entries->len; i++) {
		const struct entry *entry =
			&g_array_index(others->entries, struct entry, i);

		dirents_add(dirents, entry->name, entry->mode, entry->inode);
	}
}

GVariant *dirents_to_variant(const struct dirents *dirents)
{
	GVariantBuilder all;

	g_variant_builder_init(&all, G_VARIANT_TYPE(DIRENTS_TYPE));
	for (unsigned i = 0; i < dirents->entries->len; i++) {
		const struct entry *entry =
			&g_array_index(dirents->entries, struct entry, i);

		g_variant_builder_add(&all, "(^ayut)", entry->name, entry->mode,
				      (uint64_t)entry->inode);
	}
	return g_variant_builder_end(&all);
}

struct dirents *dirents_from_variant(GVariant *value)
{
	struct dirents *dirents = dirents_new_empty();
	GVariantIter all;
	const char *name;
	uint32_t mode;
	uint64_t inode;

	g_variant_iter_init(&all, value);
	while (g_variant_iter_next(&all, "(^&ayut)", &name, &mode, &inode))
		dirents_add(dirents, name, mode, inode);
	return dirents;
}

bool dirents_is_empty(const struct dirents *dirents)
{
	return dirents->entries->len == DOTS;
}

void dirents_reply(const struct dirents *dirents, fuse_req_t req, size_t size,
		   off_t offset, bool plus)
{
	g_autofree char *buffer = g_malloc(size);
	size_t used = 0;

	for (; offset >= 0 && offset < dirents->entries->len; offset++) {
		const struct entry *entry =
			&g_array_index(dirents->entries, struct entry, offset);
		const struct fuse_entry_param shown = {
			.attr = { .st_mode = entry->mode,
				  .st_ino = entry->inode },
		};
		size_t needed =
			plus ? fuse_add_direntry_plus(req, buffer + used,
						      size - used, entry->name,
						      &shown, offset + 1)
			     : fuse_add_direntry(req, buffer + used,
						 size - used, entry->name,
						 &shown.attr, offset + 1);

		if (needed > size - used)
			break;
		used += needed;
	}
	fuse_reply_buf(req, buffer, used);
}

ino_t projected_inode(uint64_t parent, const char *name, uint64_t generation)
{
	uint64_t hash = (parent * GOLDEN_RATIO + generation) * GOLDEN_RATIO;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
	return hash | PROJECTED_INODE_BIT;
}
