/* chartfs-trim: what the render cache starts, since it cannot evict itself. */
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "index/quota.h"

int command_trim(int argc G_GNUC_UNUSED, char **argv G_GNUC_UNUSED)
{
	const struct config_file_rules rules = { .may_be_missing = true };
	g_auto(options_t) options = options_from_environment();
	g_autoptr(GError) error = NULL;
	g_autoptr(config_t) config =
		config_load_checked(options.config, &rules, &error);

	/* A cache that has been deleted meanwhile stays so. */
	if (!cache_has_area(options.cache, AREA_RENDERS))
		return EXIT_SUCCESS;

	g_autoptr(cache_t) cache =
		config ? cache_open(options.cache, &error) : NULL;
	if (!cache)
		return command_failed(error);

	g_autoptr(GArray) items = quota_list(cache);
	uint64_t expired = quota_put_expired_first(items, config->render_ttl);
	g_autoptr(GArray) evicted =
		quota_evict(cache, items, expired, false, &error);
	return evicted && quota_trim(cache, config->max_size, &error)
		       ? EXIT_SUCCESS
		       : command_failed(error);
}
