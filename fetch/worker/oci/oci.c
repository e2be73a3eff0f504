#include "fetch/worker/oci/oci.h"

#include "base/error.h"
#include "base/json.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/oci/headers.h"

#include <string.h>

#define MAX_TAG_PAGES 2000
#define MAX_TAG_BYTES (32 << 20)

static void add_versions(GPtrArray *versions, json_t *tags)
{
	for (size_t i = 0; i < json_array_size(tags); i++) {
		const char *tag = json_string_value(json_array_get(tags, i));
		g_autofree char *version = g_strdup(tag);
		if (tag && version_is_strict(g_strdelimit(version, "_", '+')))
			g_ptr_array_add(versions, g_steal_pointer(&version));
	}
}

/* Reads the page at *url, and replaces that with the next one, or NULL. */
static bool read_tag_page(const struct registry *registry, char **url,
			  uint64_t *budget, GPtrArray *versions, GError **error)
{
	struct http_request request = { .url = *url,
					.decode = true,
					.max_size = *budget,
					.limit_name = "tag list" };
	g_autoptr(http_response_t) response =
		registry_expect(registry, &request, HTTP_OK, error);
	if (!response)
		return false;

	g_autofree char *shown = url_redact(*url);
	json_auto_t *page = json_read_object(shown, response->body, error);
	if (!page)
		return false;
	*budget -= g_bytes_get_size(response->body);
	add_versions(versions, json_member(page, "tags"));

	g_autofree char *link =
		headers_next_link(http_response_header(response, "Link"));
	g_free(*url);
	*url = link ? url_join(response->url, link, NULL) : NULL;
	/* Half a list would quietly select the wrong version. */
	if (link && !(*url && (url_same_origin(*url, response->url) ||
			       url_same_origin(*url, registry->origin))))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "%s: the next page is not on this registry", shown);
	return true;
}

char **oci_list_versions(const struct job *job, const char *repository,
			 const struct credential *credential, GError **error)
{
	g_autoptr(registry_t) registry = registry_open(
		job, repository, credential, REGISTRY_ORIGIN, error);
	if (!registry)
		return NULL;

	g_autoptr(GPtrArray) versions = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *url = registry_url(registry, "tags", "list");
	uint64_t budget = MAX_TAG_BYTES;
	for (int pages = 0; url; pages++) {
		if (pages == MAX_TAG_PAGES)
			return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
					 "%s has more than %d pages of tags",
					 registry->name, MAX_TAG_PAGES);
		if (!read_tag_page(registry, &url, &budget, versions, error))
			return NULL;
	}
	g_ptr_array_add(versions, NULL);
	return (char **)g_ptr_array_free(g_steal_pointer(&versions), false);
}

/* One or both of the halves of "version@sha256:...". */
struct target {
	char *tag;
	char *digest;
};

static void target_clear(struct target *target)
{
	g_free(target->tag);
	g_free(target->digest);
}

typedef struct target target_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(target_t, target_clear)

static bool target_parse(const char *reference, struct target *out,
			 GError **error)
{
	const char *at = strchr(reference, '@');
	const char *pin = at ? at + 1 : NULL;
	g_autofree char *version =
		g_strndup(reference, strcspn(reference, "@"));

	if (!at && strchr(reference, ':')) {
		pin = reference;
	} else if (*version || !at) {
		out->tag = artifact_tag(version, error);
		if (!out->tag)
			return false;
	}

	struct digest digest;
	if (pin && !digest_parse(pin, &digest, error))
		return false;
	if (pin)
		out->digest = digest_reference(&digest);
	return true;
}

/* As in Helm, the tag beside a digest may be missing, but not elsewhere. */
static bool check_agreement(const struct registry *registry,
			    const struct target *target, GError **error)
{
	if (!target->tag || !target->digest)
		return true;

	g_autoptr(GError) cause = NULL;
	struct digest tagged;
	if (!artifact_get_digest(registry, target->tag, &tagged, &cause)) {
		if (error_is(cause, CHARTFS_ERROR_NOT_FOUND))
			return true;
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}

	g_autofree char *actual = digest_reference(&tagged);
	return g_str_equal(actual, target->digest) ||
	       fail(error, CHARTFS_ERROR_INVALID, "%s:%s is %s, not %s",
		    registry->name, target->tag, actual, target->digest);
}

bool oci_find_chart(const struct job *job, const char *repository,
		    const char *reference, const struct credential *credential,
		    struct oci_chart *out, GError **error)
{
	g_auto(target_t) target = { 0 };
	g_autoptr(registry_t) registry = registry_open(
		job, repository, credential, REGISTRY_ORIGIN, error);
	if (!registry || !target_parse(reference, &target, error) ||
	    !check_agreement(registry, &target, error))
		return false;

	json_auto_t *manifest = artifact_get_manifest(
		registry, target.digest ? target.digest : target.tag,
		&out->manifest, error);
	if (!manifest)
		return false;

	struct descriptor layer;
	if (!artifact_layer(manifest, &layer, error)) {
		g_prefix_error(error, "%s:%s: ", registry->name, reference);
		return false;
	}
	out->layer = layer.digest;
	out->size = layer.size;
	return true;
}

bool oci_check_tag(const struct job *job, const char *repository,
		   const char *reference, const struct credential *credential,
		   struct digest *manifest, GError **error)
{
	g_auto(target_t) target = { 0 };
	g_autoptr(registry_t) registry = registry_open(
		job, repository, credential, REGISTRY_ORIGIN, error);

	return registry && target_parse(reference, &target, error) &&
	       artifact_get_digest(registry,
				   target.digest ? target.digest : target.tag,
				   manifest, error);
}

GBytes *oci_download(const struct job *job, const char *repository,
		     const struct oci_chart *chart,
		     const struct credential *credential, GError **error)
{
	struct descriptor layer = { chart->layer, chart->size };
	g_autoptr(registry_t) registry = registry_open(
		job, repository, credential, REGISTRY_ORIGIN, error);

	return registry ? artifact_get_blob(registry, &layer, error) : NULL;
}
