/* The input stands for a chart's archive, and for the tar inside one. */
#include "base/path.h"
#include "fetch/protocol/chart.h"
#include "fetch/worker/formats/chart_archive.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void unpack(GBytes *archive)
{
	static const struct limits limits = LIMITS_DEFAULT;
	g_autoptr(chart_contents_t) contents =
		chart_archive_unpack(archive, &limits, NULL);
	if (!contents)
		return;

	/* This refuses a path that could lead out of the chart. */
	g_autoptr(chart_t) chart = chart_new(-1);
	for (GTreeNode *node = g_tree_node_first(contents->files); node;
	     node = g_tree_node_next(node))
		g_assert_true(
			chart_add_file(chart, g_tree_node_key(node), 0, 0));
	g_assert_true(path_is_name(contents->name));
}

/* A gzip member with one stored block. Helm ignores its checksum. */
static GBytes *wrap(const uint8_t *data, uint16_t size)
{
	const uint8_t header[] = { 0x1f, 0x8b, 8,	  0,	 0,
				   0,	 0,    0,	  0,	 3,
				   1,	 size, size >> 8, ~size, ~size >> 8 };
	const uint8_t trailer[8] = { 0 };
	GByteArray *member = g_byte_array_new();

	g_byte_array_append(member, header, sizeof(header));
	g_byte_array_append(member, data, size);
	g_byte_array_append(member, trailer, sizeof(trailer));
	return g_byte_array_free_to_bytes(member);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GBytes) bare = g_bytes_new(data, size);
	g_autoptr(GBytes) wrapped = wrap(data, MIN(size, UINT16_MAX));

	unpack(bare);
	unpack(wrapped);
	return 0;
}
