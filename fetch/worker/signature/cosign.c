#include "fetch/worker/signature/cosign.h"

#include "base/error.h"
#include "base/text.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/signature/verifier.h"

#include <string.h>

#define KEY_BEGIN "-----BEGIN PUBLIC KEY-----"
#define SIMPLE_TYPE "cosign container image signature"
#define STATEMENT_TYPE "application/vnd.in-toto+json"

static bool has_text(json_t *object, const char *key, const char *text)
{
	return g_strcmp0(json_member_text(object, key), text) == 0;
}

static bool has_digest(json_t *object, const char *key,
		       const struct digest *digest)
{
	return digest_matches(json_member_text(object, key) ?: "", digest);
}

/* Returns NULL unless it is an object. Sets *digest in any case. */
static json_t *decode_object(const json_t *encoded, struct digest *digest)
{
	g_autoptr(GBytes) text = signatures_decode(encoded);

	*digest = digest_of_bytes(text);
	return json_read_object("manifest", text, NULL);
}

static bool has_layer(json_t *manifest, const struct digest *archive)
{
	struct descriptor layer;

	return artifact_layer(manifest, &layer, NULL) &&
	       digest_equal(&layer.digest, archive);
}

static bool index_lists(json_t *index, const struct digest *manifest)
{
	json_t *entries = json_member(index, "manifests");

	for (size_t i = 0; i < json_array_size(entries); i++)
		if (has_digest(json_array_get(entries, i), "digest", manifest))
			return true;
	return false;
}

/* Whether the first manifest leads to archive. Sets *subject to its digest. */
static bool find_subject(json_t *manifests, const struct digest *archive,
			 struct digest *subject)
{
	json_auto_t *first =
		decode_object(json_array_get(manifests, 0), subject);

	for (size_t i = 1; i < json_array_size(manifests); i++) {
		struct digest digest;
		json_auto_t *next =
			decode_object(json_array_get(manifests, i), &digest);

		if (index_lists(first, &digest) && has_layer(next, archive))
			return true;
	}
	return has_layer(first, archive);
}

static bool simple_approves(json_t *payload, const struct digest *subject)
{
	json_t *critical = json_member(payload, "critical");

	return has_text(critical, "type", SIMPLE_TYPE) &&
	       has_digest(json_member(critical, "image"),
			  "docker-manifest-digest", subject);
}

static bool statement_approves(json_t *statement, const struct digest *subject)
{
	json_t *subjects = json_member(statement, "subject");

	for (size_t i = 0; i < json_array_size(subjects); i++)
		if (has_digest(
			    json_member(json_array_get(subjects, i), "digest"),
			    "sha256", subject))
			return has_text(statement, "predicateType",
					COSIGN_PREDICATE);
	return false;
}

/* The bytes that a signature covers, or NULL unless they approve subject. */
static GBytes *signed_message(json_t *entry, const struct digest *subject)
{
	g_autoptr(GBytes) payload =
		signatures_decode(json_object_get(entry, "payload"));
	json_auto_t *parsed = json_read_object("payload", payload, NULL);

	if (!json_object_get(entry, "payloadType"))
		return simple_approves(parsed, subject)
			       ? g_steal_pointer(&payload)
			       : NULL;
	if (!statement_approves(parsed, subject))
		return NULL;

	/* DSSE signs the payload after its type and the lengths of both. */
	size_t size = g_bytes_get_size(payload);
	GString *message = g_string_new(NULL);
	g_string_printf(message, "DSSEv1 %zu %s %zu ", strlen(STATEMENT_TYPE),
			STATEMENT_TYPE, size);
	g_string_append_len(message, g_bytes_get_data(payload, NULL),
			    (ssize_t)size);
	return g_string_free_to_bytes(message);
}

/* The keys (GBytes *) of a file. cosign itself would read only the first. */
static GPtrArray *split_keys(GBytes *file)
{
	g_autofree char *text = text_decode(g_bytes_get_data(file, NULL),
					    g_bytes_get_size(file));
	GPtrArray *keys =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);

	for (const char *key = text ? strstr(text, KEY_BEGIN) : NULL; key;) {
		const char *next = strstr(key + 1, KEY_BEGIN);
		size_t size = next ? (size_t)(next - key) : strlen(key);

		g_ptr_array_add(keys, g_bytes_new(key, size));
		key = next;
	}
	return keys;
}

/* Sets CHARTFS_ERROR_DENIED if cosign has run, and says no. */
static bool run_cosign(const struct job *job, GBytes *key, GBytes *message,
		       const char *base64, GError **error)
{
	g_autoptr(GBytes) signature = g_bytes_new(base64, strlen(base64));
	g_auto(verifier_t) cosign = {
		.argv = WORDS("cosign", "verify-blob", "--insecure-ignore-tlog",
			      "--key", VERIFIER_KEY, "--signature",
			      VERIFIER_SIGNATURE, VERIFIER_MESSAGE),
		/* With no root file, cosign 2 would download one. */
		.environment = WORDS("HOME=/nonexistent",
				     "SIGSTORE_ROOT_FILE=/dev/null"),
		.key = key,
		.message = message,
		.signature = signature,
	};

	return verifier_run(job, &cosign, error) &&
	       (cosign.succeeded ||
		fail(error, CHARTFS_ERROR_DENIED,
		     "none of its cosign signatures is by that key (%.200s)",
		     cosign.complaint));
}

static bool fail_unsigned(GError **error)
{
	error_set(error, CHARTFS_ERROR_DENIED,
		  "it is not signed: its manifest has no cosign signature");
	error_set_step(error, STEP_ARCHIVE,
		       "have the publisher sign it with \"cosign sign --key\"");
	return false;
}

bool cosign_verify(const struct job *job, GBytes *key_file, json_t *signatures,
		   const struct digest *archive, GError **error)
{
	g_autoptr(GPtrArray) keys = split_keys(key_file);
	if (keys->len == 0)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the file has no line " KEY_BEGIN);

	struct digest subject;
	if (!find_subject(json_object_get(signatures, "manifests"), archive,
			  &subject))
		return fail_unsigned(error);

	json_t *entries = json_object_get(signatures, "cosign");
	g_autoptr(GError) cause = NULL;
	for (size_t i = 0; i < json_array_size(entries); i++) {
		json_t *entry = json_array_get(entries, i);
		const char *signature = json_member_text(entry, "signature");
		g_autoptr(GBytes) message =
			signature ? signed_message(entry, &subject) : NULL;

		for (unsigned k = 0; message && k < keys->len; k++) {
			if (cause && !error_is(cause, CHARTFS_ERROR_DENIED))
				break;
			g_clear_error(&cause);
			if (run_cosign(job, keys->pdata[k], message, signature,
				       &cause))
				return true;
		}
	}
	if (!cause)
		return fail_unsigned(error);
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}
