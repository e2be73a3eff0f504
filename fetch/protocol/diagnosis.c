#include "fetch/protocol/diagnosis.h"

#include "fetch/protocol/message.h"

#define ATTEMPT_FORMAT "(^aybm^aym^aym^aymv)"

static void attempt_free(void *data)
{
	struct attempt *attempt = data;

	g_free(attempt->url);
	g_free(attempt->proxy);
	g_free(attempt->credential);
	g_free(attempt->version);
	g_clear_error(&attempt->error);
	g_free(attempt);
}

GPtrArray *diagnosis_new(void)
{
	return g_ptr_array_new_with_free_func(attempt_free);
}

struct attempt *diagnosis_add(GPtrArray *diagnosis)
{
	struct attempt *attempt = g_new0(struct attempt, 1);

	g_ptr_array_add(diagnosis, attempt);
	return attempt;
}

GVariant *diagnosis_to_variant(const GPtrArray *diagnosis)
{
	GVariantBuilder attempts;

	g_variant_builder_init(&attempts, G_VARIANT_TYPE(DIAGNOSIS_TYPE));
	for (unsigned i = 0; i < diagnosis->len; i++) {
		const struct attempt *attempt = diagnosis->pdata[i];

		g_variant_builder_add(
			&attempts, ATTEMPT_FORMAT, attempt->url,
			attempt->is_mirror, attempt->proxy, attempt->credential,
			attempt->version,
			attempt->error ? message_pack_error(attempt->error)
				       : NULL);
	}
	return g_variant_builder_end(&attempts);
}

GPtrArray *diagnosis_from_variant(GVariant *value)
{
	if (!g_variant_is_of_type(value, G_VARIANT_TYPE(DIAGNOSIS_TYPE)) ||
	    g_variant_n_children(value) == 0)
		return NULL;

	g_autoptr(GPtrArray) diagnosis = diagnosis_new();
	size_t count = g_variant_n_children(value);
	for (size_t i = 0; i < count; i++) {
		struct attempt *attempt = diagnosis_add(diagnosis);
		g_autoptr(GVariant) error = NULL;
		gboolean is_mirror;

		g_variant_get_child(value, i, ATTEMPT_FORMAT, &attempt->url,
				    &is_mirror, &attempt->proxy,
				    &attempt->credential, &attempt->version,
				    &error);
		attempt->is_mirror = is_mirror;
		if (!error && i + 1 < count)
			return NULL;
		attempt->error = error ? message_unpack_error(error) : NULL;
	}
	return g_steal_pointer(&diagnosis);
}
