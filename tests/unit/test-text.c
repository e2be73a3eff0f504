#include "base/text.h"

static void test_nearest(void)
{
	static const char *const known[] = { "mount",  "unmount",    "ls", "gc",
					     "status", "postgresql", NULL };
	static const struct {
		const char *word, *nearest;
	} cases[] = {
		{ "moutn", "mount" },
		{ "unmont", "unmount" },
		{ "STATUS", "status" },
		{ "stat", "status" },
		{ "sl", "ls" },
		{ "postgres", "postgresql" },
		{ "post", "postgresql" },
		{ "statuses", "status" },
		{ "rm", NULL },
		{ "s", NULL },
		{ "", NULL },
		{ "install", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		g_assert_cmpstr(text_nearest(cases[i].word, known), ==,
				cases[i].nearest);
}

static void test_nearest_of_long_words(void)
{
	g_autofree char *longest = g_strnfill(63, 'a');
	g_autofree char *too_long = g_strnfill(64, 'a');

	g_assert_true(text_nearest(longest, WORDS(too_long, longest)) ==
		      longest);
	g_assert_null(text_nearest(too_long, WORDS(longest)));
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/text/nearest", test_nearest);
	g_test_add_func("/text/nearest-of-long-words",
			test_nearest_of_long_words);
	return g_test_run();
}
