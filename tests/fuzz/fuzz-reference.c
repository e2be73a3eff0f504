/* The input stands for a helm-git URL, a catalog path and git's own files. */
#include "base/git_config.h"
#include "base/git_ref.h"
#include "fetch/worker/git/attributes.h"
#include "fs/catalog/path.h"

#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(git_ref_t) reference = git_ref_parse(text, NULL);
	g_autoptr(catalog_path_t) path = catalog_path_parse(text);
	g_autoptr(git_attributes_t) rules =
		git_attributes_parse(NULL, "", text);

	if (reference) {
		g_autofree char *padded =
			g_strconcat("/", reference->directory, "/", NULL);

		g_assert_true(git_ref_is_revision(reference->revision));
		g_assert_null(strstr(padded, "/../"));
	}
	if (path && path->kind != CATALOG_DIRECTORY)
		g_free(catalog_path_format(path));
	git_attributes_of(rules, "a/b/c.txt", false);
	g_free(git_config_remote(bytes));
	return 0;
}
