/* The input stands for a chartfs.lock. */
#include "fetch/protocol/lockfile.h"

#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entry(const GPtrArray *lock, const struct lock_entry *entry)
{
	g_autofree char *text = lock_entry_format(entry);
	g_autoptr(lock_entry_t) again = lock_entry_parse(text, NULL);

	g_assert_nonnull(again);
	g_assert_true(lockfile_find(lock, again) == entry);
	g_assert_true(lock_entry_agrees(again, entry));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(GError) error = NULL;
	g_autoptr(GPtrArray) lock = lockfile_parse("lock", bytes, &error);

	if (!lock) {
		g_assert_true(g_regex_match_simple(
			"^lock:[1-9][0-9]*: ", error->message, G_REGEX_RAW, 0));
		return 0;
	}
	for (unsigned i = 0; i < lock->len; i++)
		check_entry(lock, lock->pdata[i]);

	/* What is written reads back as it was. */
	g_autofree char *text = lockfile_format(lock);
	g_autoptr(GBytes) written = g_bytes_new(text, strlen(text));
	g_autoptr(GPtrArray) again = lockfile_parse("lock", written, NULL);
	g_assert_nonnull(again);

	g_autofree char *second = lockfile_format(again);
	g_assert_cmpstr(second, ==, text);
	return 0;
}
