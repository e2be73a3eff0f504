/* Helm charts in OCI registries, where each version is a tag. */
#include "base/error.h"
#include "base/json.h"
#include "base/version.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/oci/headers.h"
#include "fetch/worker/resolve/download.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "fetch/worker/signature/cosign_pull.h"
#include "fetch/worker/signature/provenance.h"

#include <string.h>

#define MAX_TAG_PAGES 2000
#define MAX_TAG_BYTES (32 << 20)

/*
 * Moves a name's ":tag" and "@sha256:...", which Helm allows, to the version.
 */
static bool move_reference(struct request *request, GError **error)
{
	char *mark = strpbrk(request->name, ":@");
	if (!mark)
		return true;

	g_autofree char *tag =
		*mark == ':' ? g_strndup(mark + 1, strcspn(mark + 1, "@"))
			     : NULL;
	g_autofree char *version = g_steal_pointer(&request->version);
	const char *digest = strchr(mark, '@');
	if (tag)
		g_strdelimit(tag, "_", '+');
	if (tag && version && strcmp(tag, version) != 0)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the tag of \"%s\" is not the version \"%s\"",
			    request->name, version);

	request->version = tag || version
				   ? g_strconcat(tag ?: version, digest, NULL)
				   : g_strdup(digest + 1);
	*mark = '\0';
	return true;
}

static bool parse_version(struct query *query, GError **error)
{
	bool tagged = strpbrk(query->request->name, ":@");
	if (!move_reference(query->request, error))
		return false;

	/* To a registry, whatever looks like one version is a literal tag. */
	const char *version = query->request->version;
	query->immutable = version && strstr(version, "sha256:");
	query->pinned = tagged || query->immutable || version_is_valid(version);
	return true;
}

/* Adds the tags that are strict versions, with "_" turned back into "+". */
static void add_versions(struct index_entries *versions, json_t *tags)
{
	for (size_t i = 0; i < json_array_size(tags); i++) {
		const char *tag = json_string_value(json_array_get(tags, i));
		g_autofree char *version = g_strdup(tag);
		if (tag && version_is_strict(g_strdelimit(version, "_", '+')))
			index_entries_add(versions, &(struct index_entry){
							    version, "", "" });
	}
}

/* Reads the page at *url, and replaces that with the next one, or NULL. */
static bool read_tag_page(const struct registry *registry, char **url,
			  uint64_t *budget, struct index_entries *versions,
			  GError **error)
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

static struct index_entries *
list_tags(const struct query *query, const struct source *via,
	  struct index_entries **cached G_GNUC_UNUSED, GError **error)
{
	g_autoptr(registry_t) registry =
		registry_open(&query->job, via->address, via->credential,
			      REGISTRY_ORIGIN, error);
	if (!registry)
		return NULL;

	g_autoptr(index_entries_t) versions = index_entries_new();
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

	g_autoptr(repo_index_writer_t) writer =
		repo_index_writer_new(query->job.cache);
	repo_index_writer_add(writer, query->request->name, versions);
	index_refresh_store(query, via, writer, versions);
	return g_steal_pointer(&versions);
}

/* A chart in a registry, named by a tag, by a digest or by both. */
struct target {
	struct registry *registry;
	const char *repository;
	const char *reference; /* "version", "sha256:..." or both, with "@" */
	char *tag;
	char *digest;
};

static void target_clear(struct target *target)
{
	registry_free(target->registry);
	g_free(target->tag);
	g_free(target->digest);
}

typedef struct target target_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(target_t, target_clear)

/* Fills in a target that has its repository and reference. */
static bool target_open(struct target *target, const struct job *job,
			const struct credential *credential, GError **error)
{
	target->registry = registry_open(job, target->repository, credential,
					 REGISTRY_ORIGIN, error);
	if (!target->registry)
		return false;

	const char *reference = target->reference;
	const char *at = strchr(reference, '@');
	const char *pin = at ? at + 1 : NULL;
	g_autofree char *version =
		g_strndup(reference, strcspn(reference, "@"));

	if (!at && strchr(reference, ':')) {
		pin = reference;
	} else if (*version || !at) {
		target->tag = artifact_tag(version, error);
		if (!target->tag)
			return false;
	}

	struct digest digest;
	if (pin && !digest_parse(pin, &digest, error))
		return false;
	if (pin)
		target->digest = digest_reference(&digest);
	return true;
}

/*
 * As in Helm, a tag given with a digest need not exist, but if it does, it must
 * point at that digest.
 */
static bool check_agreement(const struct target *target, GError **error)
{
	const struct registry *registry = target->registry;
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

/* "chart-1.0.0.tgz", or "chart@sha256-....tgz" for a digest. */
static char *file_name(const char *repository, const char *reference)
{
	g_autofree char *name = g_path_get_basename(repository);
	const char *digest = strstr(reference, "sha256:");

	return digest ? g_strdup_printf("%s@sha256-%s.tgz", name,
					digest + strlen("sha256:"))
		      : g_strdup_printf("%s-%s.tgz", name, reference);
}

static bool pull_signatures(struct download *download,
			    const struct registry *registry, json_t *manifest,
			    const GPtrArray *texts, GError **error)
{
	if (download->signers->keyring.path &&
	    !provenance_pull(registry, manifest, download->signatures, error))
		return false;
	return !download->signers->cosign_key.path ||
	       cosign_pull(registry, texts, download->signatures, error);
}

/* Sets *manifest_digest. Skips the archive if it is that of known. */
static bool pull(struct download *download, const struct target *target,
		 const struct record *known, struct digest *manifest_digest,
		 GError **error)
{
	const struct registry *registry = target->registry;
	if (!check_agreement(target, error))
		return false;

	g_autoptr(GPtrArray) texts =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	json_auto_t *manifest =
		artifact_get_manifest(registry, target->digest ?: target->tag,
				      manifest_digest, texts, error);
	if (!manifest)
		return false;

	struct descriptor layer;
	if (!artifact_layer(manifest, &layer, error)) {
		g_prefix_error(error, "%s:%s: ", registry->name,
			       target->reference);
		return false;
	}
	download->record->file_name =
		file_name(target->repository, target->reference);
	download->record->digest = layer.digest;
	download->from = url_redact(target->repository);
	if (known && digest_equal(&known->digest, &layer.digest))
		return true;
	if (!pull_signatures(download, registry, manifest, texts, error))
		return false;
	download->archive = artifact_get_blob(registry, &layer, error);
	return download->archive != NULL;
}

static bool pull_tag(struct download *download, const struct query *query,
		     const struct source *via, const struct index_entry *entry,
		     const struct record *known, GError **error)
{
	struct record *record = download->record;
	g_auto(target_t) target = { .repository = via->address,
				    .reference = entry->version };
	if (!target_open(&target, &query->job, via->credential, error))
		return false;

	/* HEAD does not count against Docker Hub's limit on pulls. */
	struct digest manifest;
	if (known &&
	    !artifact_get_digest(target.registry, target.digest ?: target.tag,
				 &manifest, error))
		return false;
	if (known && digest_matches(known->advertised_digest, &manifest)) {
		record->file_name = g_strdup(known->file_name);
		record->digest = known->digest;
	} else if (!pull(download, &target, known, &manifest, error)) {
		return false;
	}

	g_free(record->advertised_digest);
	record->advertised_digest = g_strdup(digest_hex(&manifest).text);
	record->digest_verified = true;
	return true;
}

bool source_oci_pull_url(struct download *download, const struct job *job,
			 const char *url, const struct credential *credential,
			 const struct record *known, GError **error)
{
	g_autofree char *repository = url_identity(url, error);
	if (!repository)
		return false;

	char *mark = strpbrk(strrchr(repository, '/'), ":@");
	g_autofree char *reference =
		g_strdup(mark ? mark + 1 : download->record->version);
	struct digest manifest;

	if (mark)
		*mark = '\0';
	g_strdelimit(reference, "_", '+');

	g_auto(target_t) target = { .repository = repository,
				    .reference = reference };
	return target_open(&target, job, credential, error) &&
	       pull(download, &target, known, &manifest, error);
}

const struct source_kind source_oci = {
	.parse_version = parse_version,
	.list = list_tags,
	.download = pull_tag,
	.list_name = "tags",
	.url_per_chart = true,
	.pins_are_tags = true,
	.advertises_manifest = true,
};
