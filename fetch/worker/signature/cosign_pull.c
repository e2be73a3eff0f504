#include "fetch/worker/signature/cosign_pull.h"

#include "base/error.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/signature/cosign.h"

#define MEDIA_SIMPLE "application/vnd.dev.cosign.simplesigning.v1+json"
#define MEDIA_BUNDLE "application/vnd.dev.sigstore.bundle.v0.3+json"
#define ANNOTATION_SIGNATURE "dev.cosignproject.cosign/signature"
#define ANNOTATION_PREDICATE "dev.sigstore.bundle.predicateType"

/* Of each kind. cosign appends, so the last ones of a longer list are read. */
#define MAX_SIGNATURES 32

static const char *annotation(json_t *object, const char *name)
{
	return json_member_text(json_member(object, "annotations"), name);
}

/* The manifest or index under reference, or an empty one if there is none. */
static json_t *get_optional(const struct registry *registry,
			    const char *reference, GError **error)
{
	g_autoptr(GError) cause = NULL;
	json_t *document = artifact_get_document(registry, reference, &cause);

	if (error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return json_object();
	if (cause)
		g_propagate_error(error, g_steal_pointer(&cause));
	return document;
}

static bool add_simple(const struct registry *registry, json_t *layer,
		       json_t *found, GError **error)
{
	const char *signature = annotation(layer, ANNOTATION_SIGNATURE);
	if (!signature || !artifact_has_type(layer, MEDIA_SIMPLE))
		return true;

	g_autoptr(GBytes) payload = artifact_get_signature(
		registry, layer, MAX_SIGNATURE_SIZE, error);
	if (payload)
		json_array_append_new(found,
				      json_pack("{so ss}", "payload",
						signatures_encode(payload),
						"signature", signature));
	return payload != NULL;
}

/* Bundles also hold attestations, such as an SBOM, which can be large. */
static bool may_be_signature(json_t *manifest)
{
	const char *predicate = annotation(manifest, ANNOTATION_PREDICATE);

	return !predicate || g_str_equal(predicate, COSIGN_PREDICATE);
}

static void add_envelope(json_t *envelope, json_t *found)
{
	json_t *first = json_array_get(json_member(envelope, "signatures"), 0);
	json_t *entry = json_pack(
		"{ss ss ss}", "payload", json_member_text(envelope, "payload"),
		"payloadType", json_member_text(envelope, "payloadType"),
		"signature", json_member_text(first, "sig"));

	if (entry)
		json_array_append_new(found, entry);
}

/* A referrer's artifactType is no guide: cosign's own index has a wrong one. */
static bool add_bundle(const struct registry *registry, json_t *referrer,
		       json_t *found, GError **error)
{
	struct digest digest;
	if (!may_be_signature(referrer) ||
	    !digest_parse(json_member_text(referrer, "digest") ?: "", &digest,
			  NULL))
		return true;

	g_autofree char *reference = digest_reference(&digest);
	json_auto_t *manifest = get_optional(registry, reference, error);
	json_t *layer = json_array_get(json_member(manifest, "layers"), 0);
	if (!artifact_has_type(layer, MEDIA_BUNDLE) ||
	    !may_be_signature(manifest))
		return manifest != NULL;

	g_autoptr(GBytes) text = artifact_get_signature(
		registry, layer, MAX_SIGNATURE_SIZE, error);
	if (!text)
		return false;

	json_auto_t *bundle = json_read_object("bundle", text, NULL);
	add_envelope(json_member(bundle, "dsseEnvelope"), found);
	return true;
}

typedef bool signature_adder(const struct registry *registry, json_t *item,
			     json_t *found, GError **error);

static bool add_each(const struct registry *registry, json_t *list,
		     signature_adder *add, json_t *found, GError **error)
{
	size_t size = json_array_size(list);

	for (size_t i = 0; i < MIN(size, MAX_SIGNATURES); i++)
		if (!add(registry, json_array_get(list, size - 1 - i), found,
			 error))
			return false;
	return true;
}

/* Where a registry lacks the referrers API, cosign keeps an index in a tag. */
static json_t *list_referrers(const struct registry *registry,
			      const struct digest *subject, const char *tag,
			      GError **error)
{
	g_autofree char *reference = digest_reference(subject);
	g_autofree char *url = registry_url(registry, "referrers", reference);
	const struct http_request request = { .url = url,
					      .max_size = MAX_SIGNATURE_SIZE,
					      .limit_name = "referrers" };
	g_autoptr(http_response_t) response =
		registry_send(registry, &request, error);
	if (!response)
		return NULL;
	if (response->status == HTTP_OK)
		return json_read_object(url, response->body, error);
	if (!http_response_is_transient(response))
		return get_optional(registry, tag, error);
	http_fail_status(response, url, error);
	return NULL;
}

bool cosign_pull(const struct registry *registry, const GPtrArray *manifests,
		 json_t *signatures, GError **error)
{
	json_t *chain = json_array();
	json_t *found = json_array();
	json_object_set_new(signatures, "manifests", chain);
	json_object_set_new(signatures, "cosign", found);
	for (unsigned i = 0; i < manifests->len; i++)
		json_array_append_new(chain,
				      signatures_encode(manifests->pdata[i]));

	struct digest subject = digest_of_bytes(manifests->pdata[0]);
	g_autofree char *tag =
		g_strconcat("sha256-", digest_hex(&subject).text, NULL);
	json_auto_t *referrers = list_referrers(registry, &subject, tag, error);
	if (!referrers ||
	    !add_each(registry, json_member(referrers, "manifests"), add_bundle,
		      found, error))
		return false;

	g_autofree char *simple_tag = g_strconcat(tag, ".sig", NULL);
	json_auto_t *simple = get_optional(registry, simple_tag, error);
	return simple && add_each(registry, json_member(simple, "layers"),
				  add_simple, found, error);
}
