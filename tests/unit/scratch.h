/*
 * Gives each test an empty directory. GLib's G_TEST_OPTION_ISOLATE_DIRS would
 * too, but it leaks, which fails the run under LeakSanitizer.
 */
#pragma once

#include "base/dirtree.h"

#include <fcntl.h>
#include <glib.h>

static char *scratch;

static inline void run_in_scratch(const void *test)
{
	scratch = g_dir_make_tmp("chartfs-test-XXXXXX", NULL);
	g_assert_nonnull(scratch);
	((GTestFunc)test)();
	g_assert_true(dirtree_remove(AT_FDCWD, scratch));
	g_clear_pointer(&scratch, g_free);
}

#define add_scratch_test(path, test) \
	g_test_add_data_func(path, (const void *)(test), run_in_scratch)
