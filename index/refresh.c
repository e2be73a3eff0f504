#include "index/refresh.h"

#include "index/timestamps.h"

#define MAX_REFRESHES 16384

static struct digest key_of(const char *url, const char *name)
{
	return cache_key("refresh", url ?: "", url ? name : "", NULL);
}

bool refresh_record(const struct cache *cache, const char *url,
		    const char *name, GError **error)
{
	struct digest key = key_of(url, name);
	struct digest index = key_of(url, REFRESH_INDEX);

	return timestamp_touch(cache, TIMESTAMPS_REFRESH, &key, error) &&
	       timestamp_touch(cache, TIMESTAMPS_REFRESH, &index, error);
}

void refresh_trim(const struct cache *cache)
{
	timestamps_trim(cache, TIMESTAMPS_REFRESH, MAX_REFRESHES);
}

int64_t refresh_time(const struct cache *cache, const char *url,
		     const char *name)
{
	const struct digest keys[] = { key_of(NULL, ""), key_of(url, ""),
				       key_of(url, name) };
	int64_t latest = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
		int64_t time =
			timestamp_get(cache, TIMESTAMPS_REFRESH, &keys[i]);

		latest = MAX(latest, time);
	}
	return latest;
}
