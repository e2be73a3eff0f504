#include "fetch/worker/oci/artifact.h"

#include "base/config.h"
#include "base/error.h"
#include "base/json.h"
#include "base/url.h"
#include "fetch/protocol/chart.h"

#include <string.h>

#define MEDIA_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define MEDIA_INDEX "application/vnd.oci.image.index.v1+json"
#define MEDIA_CONFIG "application/vnd.cncf.helm.config.v1+json"
#define MEDIA_CHART "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
#define MEDIA_LEGACY_CHART "application/tar+gzip"
#define DIGEST_PREFIX "sha256:"

/* The first two limits come from the distribution specification. */
#define MAX_TAG_LENGTH 128
#define MAX_MANIFEST_SIZE (4 << 20)
#define MAX_INDEX_ENTRIES 16

/* Docker's types are there so that an image is refused, not "not found". */
static const char *const manifest_headers[] = {
	"Accept: " MEDIA_MANIFEST ", " MEDIA_INDEX
	", application/vnd.docker.distribution.manifest.v2+json"
	", application/vnd.docker.distribution.manifest.list.v2+json",
	NULL,
};

static bool parse_reference(const char *text, struct digest *out)
{
	return text && g_str_has_prefix(text, DIGEST_PREFIX) &&
	       digest_parse(text, out, NULL);
}

char *artifact_tag(const char *version, GError **error)
{
	size_t length =
		strspn(version, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.+-");

	if (version[length] || length > MAX_TAG_LENGTH ||
	    strchr(".-", *version))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "\"%.140s\" cannot be an OCI tag", version);
	return g_strdelimit(g_strdup(version), "+", '_');
}

bool artifact_has_type(json_t *object, const char *media_type)
{
	return g_strcmp0(json_member_text(object, "mediaType"), media_type) ==
	       0;
}

static bool read_descriptor(json_t *object, struct descriptor *out,
			    GError **error)
{
	json_int_t size = json_integer_value(json_member(object, "size"));

	if (size <= 0 ||
	    !parse_reference(json_member_text(object, "digest"), &out->digest))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the manifest lacks a size or a SHA-256 digest");
	out->size = size;
	return true;
}

static bool is_chart(json_t *manifest)
{
	return artifact_has_type(json_member(manifest, "config"),
				 MEDIA_CONFIG) &&
	       (artifact_has_type(manifest, NULL) ||
		artifact_has_type(manifest, MEDIA_MANIFEST));
}

bool artifact_layer(json_t *manifest, struct descriptor *out, GError **error)
{
	if (!is_chart(manifest))
		return fail(
			error, CHARTFS_ERROR_CORRUPT,
			NOT_A_CHART
			": expected an OCI manifest whose config is " MEDIA_CONFIG);

	json_t *layers = json_member(manifest, "layers");
	bool found = false;
	for (size_t i = 0; i < json_array_size(layers); i++) {
		json_t *layer = json_array_get(layers, i);
		if (!artifact_has_type(layer, MEDIA_CHART) &&
		    !artifact_has_type(layer, MEDIA_LEGACY_CHART))
			continue;

		struct descriptor next;
		if (!read_descriptor(layer, &next, error))
			return false;
		if (found && !digest_equal(&next.digest, &out->digest))
			return fail(
				error, CHARTFS_ERROR_CORRUPT,
				"the manifest has more than one chart layer");
		*out = next;
		found = true;
	}
	return found || fail(error, CHARTFS_ERROR_CORRUPT,
			     "the manifest has no layer of type " MEDIA_CHART);
}

static bool announced_digest(const struct http_response *response,
			     struct digest *out)
{
	return parse_reference(
		http_response_header(response, "Docker-Content-Digest"), out);
}

/* A manifest or an index, whichever reference points at. texts may be NULL. */
static json_t *get_document(const struct registry *registry,
			    const char *reference, struct digest *digest,
			    GPtrArray *texts, GError **error)
{
	g_autofree char *url = registry_url(registry, "manifests", reference);
	struct http_request request = { .url = url,
					.headers = manifest_headers,
					.max_size = MAX_MANIFEST_SIZE,
					.limit_name = "OCI manifest" };
	g_autoptr(http_response_t) response =
		registry_expect(registry, &request, HTTP_OK, error);
	if (!response)
		return NULL;

	struct digest expected;
	*digest = digest_of_bytes(response->body);
	if ((parse_reference(reference, &expected) ||
	     announced_digest(response, &expected)) &&
	    !digest_equal(digest, &expected))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s does not match its digest", url);
	if (texts)
		g_ptr_array_add(texts, g_bytes_ref(response->body));
	return json_read_object(url, response->body, error);
}

json_t *artifact_get_document(const struct registry *registry,
			      const char *reference, GError **error)
{
	struct digest digest;

	return get_document(registry, reference, &digest, NULL, error);
}

/* An OCI index may list signatures and attestations beside the chart. */
static json_t *find_chart_in_index(const struct registry *registry,
				   json_t *entries, GPtrArray *texts,
				   GError **error)
{
	if (json_array_size(entries) > MAX_INDEX_ENTRIES)
		return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
				 "the OCI index has more than %d entries",
				 MAX_INDEX_ENTRIES);

	json_auto_t *chart = NULL;
	for (size_t i = 0; i < json_array_size(entries); i++) {
		struct descriptor entry;
		if (!read_descriptor(json_array_get(entries, i), &entry, error))
			return NULL;

		g_autofree char *reference = digest_reference(&entry.digest);
		json_auto_t *manifest = get_document(
			registry, reference, &entry.digest, texts, error);
		if (!manifest)
			return NULL;
		if (!is_chart(manifest) || json_equal(chart, manifest))
			continue;
		if (chart)
			return fail_null(
				error, CHARTFS_ERROR_CORRUPT,
				"the OCI index has more than one chart");
		chart = g_steal_pointer(&manifest);
	}
	if (!chart)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 NOT_A_CHART ": the OCI index has none");
	return g_steal_pointer(&chart);
}

json_t *artifact_get_manifest(const struct registry *registry,
			      const char *reference, struct digest *digest,
			      GPtrArray *texts, GError **error)
{
	json_auto_t *document =
		get_document(registry, reference, digest, texts, error);
	json_t *entries = json_member(document, "manifests");

	return json_is_array(entries)
		       ? find_chart_in_index(registry, entries, texts, error)
		       : g_steal_pointer(&document);
}

bool artifact_get_digest(const struct registry *registry, const char *reference,
			 struct digest *digest, GError **error)
{
	g_autofree char *url = registry_url(registry, "manifests", reference);
	struct http_request request = { .url = url,
					.method = "HEAD",
					.headers = manifest_headers };
	g_autoptr(http_response_t) response =
		registry_send(registry, &request, error);
	if (!response)
		return false;
	if (response->status != HTTP_OK &&
	    response->status != HTTP_METHOD_NOT_ALLOWED)
		return http_fail_status(response, url, error);
	if (response->status == HTTP_OK && announced_digest(response, digest))
		return true;

	json_auto_t *document =
		get_document(registry, reference, digest, NULL, error);
	return document != NULL;
}

static GBytes *get_blob(const struct registry *registry,
			const struct descriptor *blob, uint64_t max_size,
			const char *limit_name, GError **error)
{
	g_autofree char *reference = digest_reference(&blob->digest);
	g_autofree char *url = registry_url(registry, "blobs", reference);
	struct http_request request = {
		.url = url,
		.max_size = max_size,
		.limit_name = limit_name,
	};
	g_autoptr(http_response_t) response =
		registry_expect(registry, &request, HTTP_OK, error);
	if (!response)
		return NULL;

	struct digest actual = digest_of_bytes(response->body);
	if (!digest_equal(&actual, &blob->digest) ||
	    g_bytes_get_size(response->body) != blob->size)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s does not match its digest and size", url);
	return g_steal_pointer(&response->body);
}

GBytes *artifact_get_blob(const struct registry *registry,
			  const struct descriptor *blob, GError **error)
{
	return get_blob(registry, blob,
			registry->job->config->limits.archive_size,
			"archive-size", error);
}

GBytes *artifact_get_signature(const struct registry *registry, json_t *layer,
			       uint64_t max_size, GError **error)
{
	struct descriptor blob;

	return read_descriptor(layer, &blob, error)
		       ? get_blob(registry, &blob, max_size, "signature", error)
		       : NULL;
}

static struct http_response *upload(const struct registry *registry,
				    const char *method, const char *url,
				    const char *media_type, GBytes *body,
				    enum http_status expected, GError **error)
{
	g_autofree char *type = g_strconcat("Content-Type: ", media_type, NULL);
	const char *const headers[] = { type, NULL };
	struct http_request request = { .url = url,
					.method = method,
					.headers = headers,
					.body = body,
					.max_size = MAX_MANIFEST_SIZE,
					.limit_name = "reply" };

	return registry_expect(registry, &request, expected, error);
}

/* Where to put the blob that has this reference. */
static char *begin_upload(const struct registry *registry,
			  const char *reference, GError **error)
{
	g_autofree char *url = registry_url(registry, "blobs", "uploads/");
	g_autoptr(GBytes) nothing = g_bytes_new_static("", 0);
	g_autoptr(http_response_t) response =
		upload(registry, "POST", url, "application/octet-stream",
		       nothing, HTTP_ACCEPTED, error);
	if (!response)
		return NULL;

	const char *location = http_response_header(response, "Location");
	g_autofree char *upload_url =
		location ? url_join(response->url, location, NULL) : NULL;
	if (!upload_url || (g_str_has_prefix(url, "https:") &&
			    !g_str_has_prefix(upload_url, "https:")))
		return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
				 "%s gave no safe place to upload to", url);
	return g_strconcat(upload_url, strchr(upload_url, '?') ? "&" : "?",
			   "digest=", reference, NULL);
}

/* Returns the blob's descriptor. */
static json_t *put_blob(const struct registry *registry, const char *media_type,
			GBytes *bytes, GError **error)
{
	struct digest digest = digest_of_bytes(bytes);
	g_autofree char *reference = digest_reference(&digest);
	g_autofree char *url = begin_upload(registry, reference, error);
	g_autoptr(http_response_t) response =
		url ? upload(registry, "PUT", url, "application/octet-stream",
			     bytes, HTTP_CREATED, error)
		    : NULL;
	if (!response)
		return NULL;
	return json_pack("{ss ss sI}", "mediaType", media_type, "digest",
			 reference, "size",
			 (json_int_t)g_bytes_get_size(bytes));
}

bool artifact_put(const struct registry *registry, const char *tag,
		  GBytes *config, GBytes *archive, json_t *annotations,
		  GError **error)
{
	json_auto_t *config_blob =
		put_blob(registry, MEDIA_CONFIG, config, error);
	json_auto_t *layer =
		config_blob ? put_blob(registry, MEDIA_CHART, archive, error)
			    : NULL;
	if (!layer)
		return false;

	json_auto_t *manifest =
		json_pack("{si ss sO s[O] sO}", "schemaVersion", 2, "mediaType",
			  MEDIA_MANIFEST, "config", config_blob, "layers",
			  layer, "annotations", annotations);
	g_autoptr(GBytes) body = json_write(manifest);
	g_autofree char *url = registry_url(registry, "manifests", tag);
	g_autoptr(http_response_t) response =
		upload(registry, "PUT", url, MEDIA_MANIFEST, body, HTTP_CREATED,
		       error);
	return response != NULL;
}
