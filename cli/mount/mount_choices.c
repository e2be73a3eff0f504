#include "cli/mount/mount_choices.h"

#include "base/mountinfo.h"
#include "base/path.h"
#include "fs/mount/realpath.h"

char **mount_choices(const struct options *options G_GNUC_UNUSED,
		     const char *typed)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
	g_autofree char *here = realpath_resolve(".", NULL);

	for (unsigned i = 0; table && i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		const char *relative = here && *typed && *typed != '/'
					       ? path_below(here, entry->path)
					       : NULL;

		if (mount_entry_is_chartfs(entry))
			g_strv_builder_add(paths, relative ?: entry->path);
	}
	return g_strv_builder_end(paths);
}
