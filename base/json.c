#include "base/json.h"

#include "base/error.h"

#include <string.h>

json_t *json_read_object(const char *name, GBytes *bytes, GError **error)
{
	size_t size = 0;
	const char *text = g_bytes_get_data(bytes, &size);
	json_error_t problem = { .line = 1 };
	json_auto_t *root = size ? json_loadb(text, size, 0, &problem) : NULL;

	if (!json_is_object(root))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s:%d: expected a JSON object", name,
				 MAX(problem.line, 1));
	return g_steal_pointer(&root);
}

json_t *json_member(json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	for (void *next = json_object_iter(object); next && !value;
	     next = json_object_iter_next(object, next))
		if (g_ascii_strcasecmp(json_object_iter_key(next), key) == 0)
			value = json_object_iter_value(next);
	return value;
}

const char *json_member_text(json_t *object, const char *key)
{
	const char *text = json_string_value(json_member(object, key));

	return text && *text ? text : NULL;
}

GBytes *json_write(const json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);

	return g_bytes_new_take(text, strlen(text));
}

json_t *json_from_text(const char *text)
{
	if (!text)
		return json_null();

	g_autofree char *valid = g_utf8_make_valid(text, -1);
	return json_string(valid);
}
