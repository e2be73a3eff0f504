#include "fetch/worker/resolve/shared_registry.h"

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "base/text.h"
#include "fetch/protocol/advice.h"
#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/common/reminder.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/yaml_tree.h"
#include "fetch/worker/oci/artifact.h"
#include "index/cache.h"
#include "index/signature_store.h"

#include <string.h>

#define SLUG_LENGTH 48

/* A registry that has answered gets this many timeouts to move an archive. */
#define TRANSFER_TIMEOUTS 5

#define ANNOTATION_SOURCE "org.opencontainers.image.source"
#define ANNOTATION_NAME "org.opencontainers.image.title"
#define ANNOTATION_VERSION "org.opencontainers.image.version"
#define ANNOTATION_KEY "chartfs.v1.key"
#define ANNOTATION_FILE_NAME "chartfs.v1.file-name"
#define ANNOTATION_SIGNATURES "chartfs.v1.signatures"

/* One pull or push of a chart. */
struct transfer {
	struct job job; /* with a deadline of its own */
	int64_t last_deadline;
	struct registry *registry;
	struct digest_hex key;
	char *repository;
	char *tag;
	struct credential *credential;
};

static void transfer_clear(struct transfer *transfer)
{
	registry_free(transfer->registry);
	g_free(transfer->repository);
	g_free(transfer->tag);
	credential_free(transfer->credential);
}

typedef struct transfer transfer_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(transfer_t, transfer_clear)

/* The letters and digits of text, as part of a repository's name. */
static char *slug(const char *text)
{
	GString *out = g_string_new(NULL);

	for (const char *c = text; *c && out->len < SLUG_LENGTH; c++) {
		if (!g_ascii_isalnum(*c))
			continue;
		if (out->len && !g_ascii_isalnum(c[-1]))
			g_string_append_c(out, '-');
		g_string_append_c(out, g_ascii_tolower(*c));
	}
	return g_string_free(out, false);
}

/*
 * Replicas cannot compare credentials, as each has its own salt. So a private
 * chart is shared only between requests that are configured to have one: a
 * password in a manifest proves nothing until the origin has seen it. Nor does
 * a Secret that a project's members may have written.
 */
static bool may_share(const struct config *config, const struct source *source)
{
	const struct credential *credential = source->credential;

	return !source->is_private ||
	       (config_source(config, source->url)->share &&
		!credential->from_request && !credential->project &&
		!credential->proxy_may_forge);
}

/* Sets the tag, key and repository, unless the chart cannot be shared. */
static bool locate(struct transfer *transfer, const struct query *query,
		   const char *version)
{
	const struct config *config = query->job.config;
	const struct source *source = query->source;
	g_autofree char *name = slug(query->request->name);

	transfer->tag = artifact_tag(version, NULL);
	if (!transfer->tag || !*name || !may_share(config, source))
		return false;

	struct digest digest =
		cache_key(source->url, query->request->name,
			  source->is_private ? "private" : "public", NULL);
	g_autofree char *place = slug(strstr(source->shown, "://"));
	transfer->key = digest_hex(&digest);
	transfer->repository =
		g_strdup_printf("%s/%s%s-%.16s/%s", config->shared,
				source->is_private ? "private/" : "", place,
				transfer->key.text, name);
	return true;
}

static void allow_time(struct transfer *transfer, int timeouts)
{
	int64_t left = transfer->last_deadline - g_get_monotonic_time();

	transfer->job.deadline =
		g_get_monotonic_time() +
		MIN(transfer->job.config->shared_timeout, left / timeouts) *
			timeouts;
}

/* Returns false, with no error, when the registry is not to be asked. */
static bool begin(struct transfer *transfer, const struct query *query,
		  const char *version, enum registry_role role, GError **error)
{
	const struct job *job = &query->job;
	if (!job->config->shared || job->offline ||
	    !locate(transfer, query, version))
		return false;

	/* Half of the time is kept for the origin. */
	int64_t now = g_get_monotonic_time();
	transfer->job = *job;
	transfer->last_deadline = now + (job->deadline - now) / 2;
	transfer->credential =
		credentials_find(job, transfer->repository, NULL, error);
	if (!transfer->credential || transfer->credential->proxy_may_forge)
		return false;
	helper_login_try(job, transfer->credential, NULL);

	allow_time(transfer, 1);
	transfer->registry = registry_open(&transfer->job, transfer->repository,
					   transfer->credential, role, error);
	return transfer->registry != NULL;
}

static bool is_file_name(const char *name)
{
	return path_is_name(name) && *name != '.' && !text_has_control(name);
}

/* Anyone who can push could have tagged some other chart here by mistake. */
static json_t *get_manifest(const struct transfer *transfer,
			    const char *version, struct descriptor *layer,
			    GError **error)
{
	struct digest digest;
	json_auto_t *manifest = artifact_get_manifest(
		transfer->registry, transfer->tag, &digest, NULL, error);
	if (!manifest || !artifact_layer(manifest, layer, error))
		return NULL;

	json_t *annotations = json_member(manifest, "annotations");
	if (g_strcmp0(json_member_text(annotations, ANNOTATION_KEY),
		      transfer->key.text) != 0 ||
	    g_strcmp0(json_member_text(annotations, ANNOTATION_VERSION),
		      version) != 0 ||
	    !is_file_name(json_member_text(annotations, ANNOTATION_FILE_NAME)))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s:%s was not published there by chartfs",
				 transfer->repository, transfer->tag);
	return g_steal_pointer(&manifest);
}

static void warn(const struct job *job, const GError *error)
{
	const char *url = job->config->shared;
	g_autofree char *problem =
		g_strconcat("shared registry: ", error->message, NULL);

	/* For an origin's content, advice_fix() would suggest a mirror. */
	g_autofree char *fix =
		advice_blames_access(error)
			? advice_fix(url, error)
			: g_strdup("repair that registry, or remove shared "
				   "from [cache]");
	reminder_log(job, url, problem, fix);
}

static void read_signatures(json_t *annotations, json_t *signatures)
{
	const char *text = json_member_text(annotations, ANNOTATION_SIGNATURES);
	json_auto_t *packed = text ? json_loads(text, 0, NULL) : NULL;

	json_object_update(signatures, signature_store_unpack(packed));
}

GBytes *shared_registry_get(const struct query *query, const char *version,
			    char **file_name, json_t *signatures)
{
	g_auto(transfer_t) transfer = { 0 };
	g_autoptr(GError) error = NULL;
	struct descriptor layer;
	json_auto_t *manifest =
		begin(&transfer, query, version, REGISTRY_SHARED_PULL, &error)
			? get_manifest(&transfer, version, &layer, &error)
			: NULL;

	GBytes *archive = NULL;
	if (manifest) {
		allow_time(&transfer, TRANSFER_TIMEOUTS);
		archive = artifact_get_blob(transfer.registry, &layer, &error);
	}
	if (archive) {
		json_t *annotations = json_member(manifest, "annotations");

		*file_name = g_strdup(
			json_member_text(annotations, ANNOTATION_FILE_NAME));
		read_signatures(annotations, signatures);
		metrics_add(METRIC_SHARED_HITS, 1);
	} else if (error && !error_is(error, CHARTFS_ERROR_NOT_FOUND)) {
		warn(&query->job, error);
	}
	return archive;
}

/* Helm takes a chart's metadata from the archive, and needs little here. */
static GBytes *make_config(const struct job *job, GBytes *archive,
			   GError **error)
{
	static const char *const keys[] = {
		"apiVersion",  "name", "version",
		"description", "type", "appVersion"
	};
	const struct limits *limits = &job->config->limits;
	g_autoptr(chart_contents_t) chart =
		chart_archive_unpack(archive, limits, error);
	g_autoptr(yaml_tree_t) document =
		chart ? yaml_tree_parse(
				"Chart.yaml",
				g_tree_lookup(chart->files, "Chart.yaml"),
				limits, error)
		      : NULL;
	if (!document)
		return NULL;

	json_auto_t *config = json_object();
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
		json_object_set_new(
			config, keys[i],
			json_string(value_get_text(document->root, keys[i])));
	return json_write(config);
}

/* With these, another replica can check the chart without its origin. */
static void add_signatures(const struct query *query,
			   const struct resolution *chart, json_t *annotations)
{
	const struct record record = { .url = query->source->shown,
				       .digest = chart->digest };
	json_auto_t *packed = signature_store_pack(query->job.cache, &record);
	if (!packed)
		return;

	g_autoptr(GBytes) text = json_write(packed);
	json_object_set_new(annotations, ANNOTATION_SIGNATURES,
			    json_stringn(g_bytes_get_data(text, NULL),
					 g_bytes_get_size(text)));
}

static bool publish(struct transfer *transfer, const struct query *query,
		    const struct resolution *chart, GError **error)
{
	g_autoptr(GBytes) config =
		make_config(&transfer->job, chart->archive, error);
	if (!config)
		return false;

	json_auto_t *annotations = json_pack(
		"{ss ss ss ss ss}", ANNOTATION_SOURCE, query->source->shown,
		ANNOTATION_NAME, query->request->name, ANNOTATION_VERSION,
		chart->selected, ANNOTATION_KEY, transfer->key.text,
		ANNOTATION_FILE_NAME, chart->file_name);
	if (!annotations)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the name of %s is not UTF-8", chart->file_name);

	add_signatures(query, chart, annotations);
	allow_time(transfer, TRANSFER_TIMEOUTS);
	return artifact_put(transfer->registry, transfer->tag, config,
			    chart->archive, annotations, error);
}

void shared_registry_put(const struct query *query,
			 const struct resolution *resolution)
{
	g_auto(transfer_t) transfer = { 0 };
	g_autoptr(GError) error = NULL;

	if (begin(&transfer, query, resolution->selected, REGISTRY_SHARED_PUSH,
		  &error) &&
	    publish(&transfer, query, resolution, &error)) {
		metrics_add(METRIC_SHARED_PUBLISHES, 1);
		log_info("shared %s as %s:%s", resolution->file_name,
			 transfer.repository, transfer.tag);
	}
	if (error)
		warn(&query->job, error);
}
