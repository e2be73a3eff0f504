/* The input stands for a repository's index. */
#include "fetch/worker/formats/index_yaml.h"

#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* In small pieces, as from a slow origin. */
static size_t feed(void *data, char *buffer, size_t size)
{
	GByteArray *rest = data;

	size = MIN(MIN(size, 61), rest->len);
	if (size > 0) {
		memcpy(buffer, rest->data, size);
		g_byte_array_remove_range(rest, 0, size);
	}
	return size;
}

static void visit(const char *name, const struct index_entries *entries,
		  void *data G_GNUC_UNUSED)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);

	g_assert_nonnull(name);
	for (unsigned i = 0; i < all->len; i++)
		g_assert_nonnull(
			g_array_index(all, struct index_entry, i).digest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct limits limits = LIMITS_DEFAULT;
	g_autoptr(GByteArray) rest =
		g_byte_array_append(g_byte_array_new(), data, size);
	g_autoptr(yaml_stream_t) events = yaml_stream_new(feed, rest, &limits);
	g_autoptr(GError) error = NULL;

	g_assert_true(index_yaml_read(events, visit, NULL, &error) == !error);
	return 0;
}
