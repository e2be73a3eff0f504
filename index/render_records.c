#include "index/render_records.h"

#include "base/log.h"
#include "index/json_file.h"

/* The number is the version of the format. Another version is another file. */
#define FILE_NAME "render-records.1.json"

#define MAX_CHART_NAME 60
#define MAX_REASON 200

struct addition {
	enum render_event event;
	const char *chart;
	const char *reason;
};

const char *render_event_name(enum render_event event)
{
	static const char *const names[RENDER_EVENT_COUNT] = {
		[RENDER_HIT] = "hits",
		[RENDER_MISS] = "misses",
		[RENDER_NOT_KEPT] = "not_kept",
		[RENDER_CHECK] = "checks",
		[RENDER_MISMATCH] = "mismatches",
	};

	return names[event];
}

static json_t *shortened(const char *text, size_t length)
{
	g_autofree char *start = g_strndup(text, length);

	return json_from_text(start);
}

static bool has_same(const json_t *a, const json_t *b, const char *member)
{
	return json_equal(json_object_get(a, member),
			  json_object_get(b, member));
}

static void add_reason(json_t *object, const struct addition *addition)
{
	json_t *latest =
		json_pack("{so so sI}", "chart",
			  shortened(addition->chart, MAX_CHART_NAME), "reason",
			  shortened(addition->reason, MAX_REASON), "time",
			  (json_int_t)g_get_real_time());
	json_t *reasons = json_pack("[o]", latest);
	json_t *earlier;
	size_t i;

	json_array_foreach(json_object_get(object, "reasons"), i, earlier)
		if (!has_same(earlier, latest, "chart") ||
		    !has_same(earlier, latest, "reason"))
			json_array_append(reasons, earlier);
	json_object_set_new(object, "reasons", reasons);
}

static void add(json_t *object, const void *data)
{
	const struct addition *addition = data;
	const char *name = render_event_name(addition->event);

	json_count_set(object, name, json_count(object, name) + 1);
	if (addition->reason)
		add_reason(object, addition);

	json_t *reasons = json_object_get(object, "reasons");
	while (json_array_size(reasons) > 0 &&
	       json_dumpb(object, NULL, 0, JSON_COMPACT) > JSON_FILE_MAX_SIZE)
		json_array_remove(reasons, json_array_size(reasons) - 1);
}

void render_records_add(const char *cache, enum render_event event,
			const char *chart, const char *reason)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);
	const struct addition addition = { event, chart, reason };
	g_autoptr(GError) error = NULL;

	if (!json_file_update(path, add, &addition, &error))
		log_debug("this render is not counted: %s", error->message);
}

json_t *render_records_read(const char *cache, GError **error)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);

	return json_file_read(path, error);
}
