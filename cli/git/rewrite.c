#include "cli/git/rewrite.h"

#include "base/text.h"
#include "cli/git/spawn.h"

#include <string.h>

#define HELPER_PREFIX "chartfs::"

char *git_rewrite_remote(const char *remote, bool *uses_cache)
{
	g_autoptr(GString) quoted = g_string_new(remote);
	g_string_replace(quoted, "\\", "\\\\", 0);
	g_string_replace(quoted, "\"", "\\\"", 0);
	g_string_replace(quoted, "\n", "\\n", 0);

	/* The URL may hold a password, and any user can read arguments. */
	g_autofree char *config = g_strdup_printf(
		"[remote \"chartfs-base\"]\nurl = \"%s\"\n", quoted->str);
	g_autofree char *rewritten = git_spawn_for_text(
		WORDS("git", "-c", "include.path=/dev/stdin", "ls-remote",
		      "--get-url", "chartfs-base"),
		config);
	const char *url = rewritten ? g_strchomp(rewritten) : remote;

	*uses_cache = g_str_has_prefix(url, HELPER_PREFIX);
	return g_strdup(url + (*uses_cache ? strlen(HELPER_PREFIX) : 0));
}
