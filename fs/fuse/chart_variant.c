#include "fs/fuse/chart_variant.h"

#include "base/path.h"

#define CHART_FORMAT "(^ay^ay^ay^ay^ay^aytm@aya(aytt))"

static void add_files(GVariantBuilder *files, const char *path,
		      const struct chart_entry *entry)
{
	if (!entry->children)
		g_variant_builder_add(files, "(^aytt)", path, entry->offset,
				      entry->size);
	for (unsigned i = 0; entry->children && i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		g_autofree char *inner = path_child(path, child->name);

		add_files(files, inner, child);
	}
}

GVariant *chart_to_variant(const struct chart *chart)
{
	GVariant *packed =
		chart->packed
			? g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						   chart->packed, true)
			: NULL;
	GVariantBuilder files;

	g_variant_builder_init(&files, G_VARIANT_TYPE("a(aytt)"));
	add_files(&files, "", &chart->root);
	return g_variant_new(
		CHART_FORMAT, chart->name, chart->version, chart->selected,
		chart->manifest, digest_hex(&chart->digest).text,
		chart->archive.name, chart->archive.size, packed, &files);
}

struct chart *chart_from_variant(GVariant *value, int fd)
{
	g_autoptr(chart_t) chart = chart_new(fd);
	g_autoptr(GVariant) packed = NULL;
	g_autoptr(GVariantIter) files = NULL;
	g_autofree char *digest = NULL;

	g_variant_get(value, CHART_FORMAT, &chart->name, &chart->version,
		      &chart->selected, &chart->manifest, &digest,
		      &chart->archive.name, &chart->archive.size, &packed,
		      &files);
	chart->root.name = g_strdup(chart->name);
	chart->packed = packed ? g_variant_get_data_as_bytes(packed) : NULL;
	if ((fd < 0 && !packed) || !digest_parse(digest, &chart->digest, NULL))
		return NULL;

	const char *path;
	uint64_t offset, size;
	while (g_variant_iter_next(files, "(^&aytt)", &path, &offset, &size))
		if (!chart_add_file(chart, path, offset, size))
			return NULL;
	/* The engine then finds it, and need not hand it over again. */
	return packed ? g_steal_pointer(&chart)
		      : chart_share(chart, chart->name);
}
