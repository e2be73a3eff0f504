#include "fetch/worker/resolve/signature_check.h"

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "fetch/worker/resolve/unpacked.h"
#include "fetch/worker/signature/cosign.h"
#include "fetch/worker/signature/provenance.h"
#include "index/signature_store.h"

#include <string.h>

/* A key file of the config. If there are two, a chart has to satisfy both. */
struct key {
	const char *setting;
	const struct named_file *file;
	signature_scheme *verify;
	GBytes *content; /* NULL until it is needed */
};

struct signature_check {
	GArray *keys; /* struct key */

	/* The last cached archive that has failed, so as to check it once. */
	struct digest failed;
	GError *failure;

	/* The shared registry's copy that has failed; NULL if none has. */
	struct record *shared;
};

static void key_clear(void *key)
{
	g_bytes_unref(((struct key *)key)->content);
}

struct signature_check *signature_check_new(const struct query *query)
{
	const struct source_config *signers = query->source->signers;
	const struct key keys[] = {
		{ "keyring", &signers->keyring, provenance_verify, NULL },
		{ "cosign-key", &signers->cosign_key, cosign_verify, NULL },
	};
	if (!config_has_signers(signers))
		return NULL;

	struct signature_check *check = g_new0(struct signature_check, 1);
	check->keys = g_array_new(false, false, sizeof(struct key));
	g_array_set_clear_func(check->keys, key_clear);
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
		if (keys[i].file->path)
			g_array_append_val(check->keys, keys[i]);
	return check;
}

void signature_check_free(struct signature_check *check)
{
	if (!check)
		return;
	g_array_unref(check->keys);
	g_clear_error(&check->failure);
	record_free(check->shared);
	g_free(check);
}

/* "v1.0.0" is "1.0.0", and a tag has "_" for "+". */
static char *plain_version(const char *version)
{
	return g_strdelimit(g_strdup(version + (*version == 'v')), "_", '+');
}

/* A digest, or a tag such as "latest", says nothing about the version. */
static bool has_version(const struct query *query, const struct record *record,
			const struct unpacked *chart)
{
	g_autofree char *wanted = plain_version(record->version);
	g_autofree char *found = plain_version(chart->version);

	return g_str_equal(wanted, found) ||
	       (query->source->kind->pins_are_tags &&
		!version_is_valid(wanted));
}

/*
 * A signature covers bytes, whatever they are served as. Without this, an index
 * or a tag could pass off an old version, or another chart by the same key.
 */
static bool check_identity(const struct query *query,
			   const struct record *record, GBytes *archive,
			   GError **error)
{
	struct job job = query->job;
	g_autoptr(GPtrArray) discarded = unpacked_list_new();
	job.unpacked = job.unpacked ?: discarded;

	const struct unpacked *chart =
		archive ? unpacked_from_archive(&job, archive, error)
			: unpacked_from_cache(&job, &record->digest, error);
	if (!chart)
		return false;

	g_autofree char *name = g_path_get_basename(record->name);
	if (g_str_equal(chart->name, name) && has_version(query, record, chart))
		return true;
	error_set(error, CHARTFS_ERROR_DENIED,
		  "its signature is for %.80s %.80s, and not for %s %s",
		  chart->name, chart->version, name, record->version);
	error_set_step(error, STEP_ARCHIVE,
		       "have the publisher correct what the source serves");
	return false;
}

static bool read_key(struct key *key, GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (!key->content)
		key->content = text_read_binary(key->file->path, &cause);
	return key->content ||
	       fail(error, CHARTFS_ERROR_INVALID, "%s", cause->message);
}

static json_t *verdict_of(const struct key *key, const struct record *record)
{
	struct digest content = digest_of_bytes(key->content);
	struct digest verdict = cache_key(
		key->setting, digest_hex(&content).text, record->name,
		record->version, digest_hex(&record->digest).text, NULL);

	return json_string(digest_hex(&verdict).text);
}

static bool has_verdict(const json_t *verdicts, const json_t *verdict)
{
	for (size_t i = 0; i < json_array_size(verdicts); i++)
		if (json_equal(json_array_get(verdicts, i), verdict))
			return true;
	return false;
}

/* Adds the verdict, unless it is there. Reads no archive if it is. */
static bool check_key(const struct query *query, struct key *key,
		      struct download *chart, GError **error)
{
	if (!read_key(key, error))
		return false;

	json_auto_t *verdict = verdict_of(key, chart->record);
	if (has_verdict(chart->verdicts, verdict))
		return true;
	if (!key->verify(&query->job, key->content, chart->signatures,
			 &chart->record->digest, error) ||
	    !check_identity(query, chart->record, chart->archive, error))
		return false;
	json_array_append(chart->verdicts, verdict);
	return true;
}

static void blame_key(const struct key *key, GError **error)
{
	g_prefix_error(error, "%s = %s: ", key->setting, key->file->path);
	if (error_is(*error, CHARTFS_ERROR_INVALID))
		error_set_step(error, STEP_CONFIG,
			       "put the publisher's public key in that file");
	error_set_step(error, STEP_ARCHIVE,
		       "have the publisher sign it with a key of that file; if "
		       "the publisher has a new key, add it there");
	error_fail_closed(error);
}

static bool check_keys(const struct query *query, struct download *chart,
		       GError **error)
{
	GArray *keys = query->signature_check->keys;

	for (unsigned i = 0; i < keys->len; i++) {
		struct key *key = &g_array_index(keys, struct key, i);
		GError *cause = NULL;

		if (check_key(query, key, chart, &cause))
			continue;
		blame_key(key, &cause);
		g_propagate_error(error, cause);
		return false;
	}
	return true;
}

void signature_check_store(const struct query *query,
			   const struct download *download)
{
	const struct record *record = download->record;
	g_autoptr(GError) error = NULL;

	if (query->signature_check &&
	    !signature_store_save(query->job.cache, record,
				  download->signatures, download->verdicts,
				  &error))
		log_warning("cannot cache the signatures of %s %s: %s",
			    record->name, record->version, error->message);
}

bool signature_check_cached(const struct query *query,
			    const struct record *record)
{
	struct signature_check *check = query->signature_check;
	if (!check)
		return true;
	if (check->failure && digest_equal(&check->failed, &record->digest))
		return false;

	json_auto_t *stored = signature_store_load(query->job.cache, record);
	struct download cached = {
		.record = (struct record *)record,
		.signatures = json_object_get(stored, "signatures"),
		.verdicts = json_object_get(stored, "verdicts"),
	};
	size_t known = json_array_size(cached.verdicts);
	GError *failure = NULL;
	if (!check_keys(query, &cached, &failure)) {
		g_clear_error(&check->failure);
		check->failure = failure;
		check->failed = record->digest;
		return false;
	}
	if (json_array_size(cached.verdicts) > known)
		signature_check_store(query, &cached);
	return true;
}

bool signature_check_shared(const struct query *query,
			    struct download *download)
{
	struct signature_check *check = query->signature_check;
	if (!check || check_keys(query, download, NULL))
		return true;

	record_free(check->shared);
	check->shared = record_copy(download->record);
	return false;
}

static bool check_shared_agrees(const struct query *query,
				const struct record *genuine, GError **error)
{
	const struct record *shared = query->signature_check->shared;
	if (!shared || !g_str_equal(shared->version, genuine->version) ||
	    digest_equal(&shared->digest, &genuine->digest))
		return true;

	g_autofree char *registry = url_redact(query->job.config->shared);
	g_autofree char *problem = g_strdup_printf(
		"the shared registry %s has sha256:%s in place of %s %s, with "
		"no valid signature",
		registry, digest_hex(&shared->digest).text, shared->name,
		shared->version);
	if (query->confirm_since) {
		log_warning("%s; taking the origin's", problem);
		return true;
	}

	error_set(error, CHARTFS_ERROR_DENIED, "%s", problem);
	error_set_step(
		error, STEP_ARCHIVE,
		"find out who wrote that copy; after \"chartfs refresh\" "
		"or a hard refresh, the origin's replaces it");
	error_fail_closed(error);
	return false;
}

bool signature_check_download(const struct query *query,
			      struct download *download, GError **error)
{
	/* Without an archive it is the cached chart, which has passed. */
	if (!query->signature_check || !download->archive)
		return true;
	return check_keys(query, download, error) &&
	       check_shared_agrees(query, download->record, error);
}

void signature_check_explain(const struct query *query, GError **error)
{
	const struct signature_check *check = query->signature_check;

	if (!check || !check->failure || !error || error_fails_closed(*error))
		return;

	/* As an outage, it would let a mount go on showing that copy. */
	g_autoptr(GError) cause = g_steal_pointer(error);
	error_set(error, CHARTFS_ERROR_DENIED, "%s; and %s",
		  check->failure->message, cause->message);
	error_inherit_step(error, check->failure);
}

bool signature_check_unsignable(const struct job *job,
				const struct request *request, GError **error)
{
	const struct source_config *signers =
		config_signers(job->config, request->repository);
	if (!config_has_signers(signers))
		return true;

	error_set(error, CHARTFS_ERROR_DENIED,
		  "%s:%u asks for a signature, and a chart from git has none",
		  job->config->path, signers->line);
	error_set_step(
		error, STEP_CONFIG,
		"give that section the URL of the Helm repository alone");
	error_fail_closed(error);
	return false;
}
