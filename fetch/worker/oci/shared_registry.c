#include "fetch/worker/oci/shared_registry.h"

#include "base/config.h"
#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "base/text.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/yaml_tree.h"
#include "fetch/worker/oci/artifact.h"
#include "index/cache.h"

#include <fcntl.h>
#include <string.h>

#define SLUG_LENGTH 48

/* A registry that has answered gets this many timeouts to move an archive. */
#define TRANSFER_TIMEOUTS 5

#define NOTE_SOURCE "org.opencontainers.image.source"
#define NOTE_NAME "org.opencontainers.image.title"
#define NOTE_VERSION "org.opencontainers.image.version"
#define NOTE_KEY "chartfs.v1.key"
#define NOTE_FILE_NAME "chartfs.v1.file-name"

/* One chart's place in the registry, and the means to reach it. */
struct visit {
	struct job job; /* with a deadline of its own */
	int64_t last_deadline;
	char *source; /* safe to show */
	struct digest_hex key;
	char *repository;
	char *tag;
	struct credential *credential;
};

static void visit_clear(struct visit *visit)
{
	g_free(visit->source);
	g_free(visit->repository);
	g_free(visit->tag);
	credential_free(visit->credential);
}

typedef struct visit visit_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(visit_t, visit_clear)

/* A file, so that short-lived commands learn of a failure from each other. */
static char *rest_marker(const struct job *job)
{
	struct digest key = cache_key(job->config->shared, NULL);
	g_autofree char *name =
		g_strdup_printf("shared-%.16s", digest_hex(&key).text);

	return cache_file(job->cache, AREA_LOCKS, name);
}

static bool is_resting(const struct job *job)
{
	g_autofree char *marker = rest_marker(job);
	g_autofree char *noted = ttl_table_get(job->remembered, marker);
	struct stat status;

	return noted || (stat(marker, &status) == 0 &&
			 cache_is_fresh(dirtree_modified(&status),
					SHARED_REGISTRY_BACKOFF));
}

static void report(const struct job *job, const GError *error)
{
	if (!error_is(error, CHARTFS_ERROR_UNAVAILABLE) &&
	    !error_is(error, CHARTFS_ERROR_TIMEOUT)) {
		log_warning("shared registry: %s", error->message);
		return;
	}
	log_warning("shared registry: %s; leaving it alone for %d s",
		    error->message,
		    (int)(SHARED_REGISTRY_BACKOFF / G_TIME_SPAN_SECOND));

	/* The table serves when the cache cannot be written. */
	g_autofree char *marker = rest_marker(job);
	ttl_table_put(job->remembered, marker, "", SHARED_REGISTRY_BACKOFF);
	autofd int fd =
		open(marker, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
	if (fd >= 0)
		futimens(fd, NULL);
}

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
 * password in a manifest proves nothing until the origin has seen it.
 */
static bool may_share(const struct job *job, const struct shared_key *key,
		      bool private)
{
	return !private ||
	       (config_source(job->config, key->repository)->share &&
		!(key->credential && key->credential->brought));
}

static bool locate(const struct job *job, const struct shared_key *key,
		   struct visit *visit)
{
	g_autofree char *identity = url_identity(key->repository, NULL);
	if (!identity)
		return false;

	visit->source = url_redact(identity);
	bool private = !g_str_equal(visit->source, identity) ||
		       (key->credential && *key->credential->scope);
	visit->tag = artifact_tag(key->version, NULL);
	g_autofree char *name = slug(key->name);
	if (!visit->tag || !*name || !may_share(job, key, private))
		return false;

	struct digest digest = cache_key(identity, key->name,
					 private ? "private" : "public", NULL);
	g_autofree char *place = slug(strstr(visit->source, "://"));
	visit->key = digest_hex(&digest);
	visit->repository = g_strdup_printf(
		"%s/%s%s-%.16s/%s", job->config->shared,
		private ? "private/" : "", place, visit->key.text, name);
	return true;
}

static void allow_time(struct visit *visit, int timeouts)
{
	int64_t left = visit->last_deadline - g_get_monotonic_time();

	visit->job.deadline =
		g_get_monotonic_time() +
		MIN(visit->job.config->shared_timeout, left / timeouts) *
			timeouts;
}

/* Returns NULL, with no error, when the registry is not to be asked. */
static struct registry *begin(const struct job *job,
			      const struct shared_key *key,
			      enum registry_role role, struct visit *visit,
			      GError **error)
{
	if (!job->config->shared || job->offline || !locate(job, key, visit) ||
	    is_resting(job))
		return NULL;

	/* Half of the time is kept for the origin. */
	int64_t now = g_get_monotonic_time();
	visit->job = *job;
	visit->last_deadline = now + (job->deadline - now) / 2;
	visit->credential =
		credentials_find(job, visit->repository, NULL, error);
	if (!visit->credential)
		return NULL;

	allow_time(visit, 1);
	return registry_open(&visit->job, visit->repository, visit->credential,
			     role, error);
}

static bool is_file_name(const char *name)
{
	return path_is_name(name) && *name != '.' && !text_has_control(name);
}

/* Anyone who can push could have tagged some other chart here by mistake. */
static json_t *get_manifest(const struct registry *registry,
			    const struct visit *visit, const char *version,
			    struct descriptor *layer, GError **error)
{
	struct digest digest;
	json_auto_t *manifest =
		artifact_get_manifest(registry, visit->tag, &digest, error);
	if (!manifest || !artifact_layer(manifest, layer, error))
		return NULL;

	json_t *notes = json_member(manifest, "annotations");
	if (g_strcmp0(json_member_text(notes, NOTE_KEY), visit->key.text) !=
		    0 ||
	    g_strcmp0(json_member_text(notes, NOTE_VERSION), version) != 0 ||
	    !is_file_name(json_member_text(notes, NOTE_FILE_NAME)))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s:%s was not published there by chartfs",
				 visit->repository, visit->tag);
	return g_steal_pointer(&manifest);
}

GBytes *shared_registry_get(const struct job *job, const struct shared_key *key,
			    char **file_name)
{
	g_auto(visit_t) visit = { 0 };
	g_autoptr(GError) error = NULL;
	g_autoptr(registry_t) registry =
		begin(job, key, REGISTRY_SHARED_PULL, &visit, &error);
	struct descriptor layer;
	json_auto_t *manifest =
		registry ? get_manifest(registry, &visit, key->version, &layer,
					&error)
			 : NULL;

	GBytes *archive = NULL;
	if (manifest) {
		allow_time(&visit, TRANSFER_TIMEOUTS);
		archive = artifact_get_blob(registry, &layer, &error);
	}
	if (archive) {
		*file_name = g_strdup(json_member_text(
			json_member(manifest, "annotations"), NOTE_FILE_NAME));
		metrics_add(METRIC_SHARED_HITS, 1);
	} else if (error && !error_is(error, CHARTFS_ERROR_NOT_FOUND)) {
		report(job, error);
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
		chart_unpack(archive, limits, error);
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
			json_string(value_get_text(yaml_tree_root(document),
						   keys[i])));
	return json_write(config);
}

static bool publish(const struct registry *registry, struct visit *visit,
		    const struct shared_key *key, const char *file_name,
		    GBytes *archive, GError **error)
{
	g_autoptr(GBytes) config = make_config(&visit->job, archive, error);
	if (!config)
		return false;

	json_auto_t *notes =
		json_pack("{ss ss ss ss ss}", NOTE_SOURCE, visit->source,
			  NOTE_NAME, key->name, NOTE_VERSION, key->version,
			  NOTE_KEY, visit->key.text, NOTE_FILE_NAME, file_name);
	if (!notes)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the name of %s is not UTF-8", file_name);

	allow_time(visit, TRANSFER_TIMEOUTS);
	return artifact_put(registry, visit->tag, config, archive, notes,
			    error);
}

void shared_registry_put(const struct job *job, const struct shared_key *key,
			 const char *file_name, GBytes *archive)
{
	g_auto(visit_t) visit = { 0 };
	g_autoptr(GError) error = NULL;
	g_autoptr(registry_t) registry =
		begin(job, key, REGISTRY_SHARED_PUSH, &visit, &error);

	if (registry &&
	    publish(registry, &visit, key, file_name, archive, &error)) {
		metrics_add(METRIC_SHARED_PUBLISHES, 1);
		log_info("shared %s as %s:%s", file_name, visit.repository,
			 visit.tag);
	}
	if (error)
		report(job, error);
}
