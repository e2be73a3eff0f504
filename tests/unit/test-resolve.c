/* The resolver, against a temporary cache and repositories on loopback. */
#include "base/config.h"
#include "base/dirtree.h"
#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/resolve/resolve.h"
#include "index/cache.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <string.h>

#define WRONG_DIGEST \
	"0000000000000000000000000000000000000000000000000000000000000000"
#define INDEX_EXPIRES "[cache]\nindex-ttl = 1ms\n"
#define BOTH_EXPIRE INDEX_EXPIRES "pinned-ttl = 1ms\n"

/* A Helm repository that has versions of one chart, "demo". */
struct server {
	struct MHD_Daemon *daemon; /* NULL once stopped */
	char *url;
	GMutex lock;	     /* guards the rest */
	GHashTable *files;   /* path to GBytes */
	GHashTable *digests; /* version to what the index advertises */
	GString *log;	     /* "path status" of each request */
	char *authorization; /* required of every request, if set */
};

struct fixture {
	char *directory;
	struct server origin;
	struct server mirror;
	struct job job;
	struct login login;
};

static struct pool *connections;
static struct ttl_table *ttl_table;

static const char *header(struct MHD_Connection *connection, const char *name)
{
	return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result
answer(void *data, struct MHD_Connection *connection, const char *path,
       const char *method G_GNUC_UNUSED, const char *version G_GNUC_UNUSED,
       const char *upload G_GNUC_UNUSED, size_t *upload_size G_GNUC_UNUSED,
       void **state G_GNUC_UNUSED)
{
	struct server *server = data;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->lock);
	GBytes *file = g_hash_table_lookup(server->files, path);
	struct digest digest = file ? digest_of_bytes(file) : digest_of("", 0);
	unsigned status = file ? HTTP_OK : HTTP_NOT_FOUND;

	if (server->authorization &&
	    g_strcmp0(header(connection, "Authorization"),
		      server->authorization) != 0)
		status = HTTP_UNAUTHORIZED;
	else if (g_strcmp0(header(connection, "If-None-Match"),
			   digest_hex(&digest).text) == 0)
		status = HTTP_NOT_MODIFIED;
	g_string_append_printf(server->log, "%s%s %u",
			       server->log->len ? ", " : "", path + 1, status);

	size_t size = 0;
	const void *body =
		status == HTTP_OK ? g_bytes_get_data(file, &size) : "";
	struct MHD_Response *response = MHD_create_response_from_buffer(
		size, (void *)body, MHD_RESPMEM_MUST_COPY);
	MHD_add_response_header(response, "ETag", digest_hex(&digest).text);
	enum MHD_Result result =
		MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static void server_start(struct server *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };

	g_mutex_init(&server->lock);
	server->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					      (GDestroyNotify)g_bytes_unref);
	server->digests =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	server->log = g_string_new(NULL);
	server->daemon = MHD_start_daemon(
		MHD_USE_INTERNAL_POLLING_THREAD, 0, NULL, NULL, answer, server,
		MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
	g_assert_nonnull(server->daemon);
	server->url = g_strdup_printf(
		"http://127.0.0.1:%u",
		MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_BIND_PORT)
			->port);
}

static void server_stop(struct server *server)
{
	g_clear_pointer(&server->daemon, MHD_stop_daemon);
}

static void server_clear(struct server *server)
{
	server_stop(server);
	g_free(server->url);
	g_hash_table_unref(server->files);
	g_hash_table_unref(server->digests);
	g_string_free(server->log, true);
	g_free(server->authorization);
	g_mutex_clear(&server->lock);
}

/* Archives of one version differ if their descriptions do. */
static GBytes *make_archive(const char *version, const char *description)
{
	char *text = g_strdup_printf(
		"apiVersion: v2\nname: demo\nversion: %s\ndescription: %s\n",
		version, description);
	g_autoptr(GTree) files = chart_archive_files_new();

	g_tree_insert(files, g_strdup("Chart.yaml"),
		      g_bytes_new_take(text, strlen(text)));
	return chart_archive_pack("demo", files, NULL);
}

/* The index gives the archive's true digest if advertised is NULL. */
static void publish_as(struct server *server, const char *version,
		       const char *description, const char *advertised)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->lock);
	GBytes *archive = make_archive(version, description);
	struct digest digest = digest_of_bytes(archive);

	g_hash_table_replace(server->files,
			     g_strdup_printf("/demo-%s.tgz", version), archive);
	g_hash_table_replace(server->digests, (char *)version,
			     advertised ? g_strdup(advertised)
					: g_strdup(digest_hex(&digest).text));

	GString *index = g_string_new("apiVersion: v1\nentries:\n  demo:\n");
	GHashTableIter iter;
	char *listed, *hex;
	g_hash_table_iter_init(&iter, server->digests);
	while (g_hash_table_iter_next(&iter, (void **)&listed, (void **)&hex))
		g_string_append_printf(index,
				       "  - name: demo\n    version: %s\n"
				       "    digest: \"%s\"\n"
				       "    urls: [demo-%s.tgz]\n",
				       listed, hex, listed);
	g_hash_table_replace(server->files, g_strdup("/index.yaml"),
			     g_string_free_to_bytes(index));
}

static void publish(struct server *server, const char *version)
{
	publish_as(server, version, "first", NULL);
}

/* Compares the requests since the last call. */
static void expect_requests(struct server *server, const char *expected)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->lock);

	g_assert_cmpstr(server->log->str, ==, expected);
	g_string_truncate(server->log, 0);
}

/* In settings, ORIGIN and MIRROR stand for the servers' URLs. */
static void configure(struct fixture *f, const char *settings)
{
	GString *text = g_string_new(settings);
	g_string_replace(text, "ORIGIN", f->origin.url, 0);
	g_string_replace(text, "MIRROR", f->mirror.url, 0);

	g_autoptr(GBytes) bytes = g_string_free_to_bytes(text);
	g_autoptr(GError) error = NULL;
	g_clear_pointer(&f->job.config, config_unref);
	f->job.config = config_parse(NULL, bytes, &error);
	g_assert_no_error(error);
}

static void set_up(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	g_autoptr(GError) error = NULL;

	f->directory = g_dir_make_tmp("chartfs-resolve-XXXXXX", &error);
	g_assert_no_error(error);
	f->job.cache = cache_open(f->directory, &error);
	g_assert_no_error(error);
	f->job.salt = cache_salt(f->job.cache);
	f->job.connections = connections;
	f->job.ttl_table = ttl_table;
	server_start(&f->origin);
	server_start(&f->mirror);
	publish(&f->origin, "1.0.0");
	configure(f, "");
}

static void tear_down(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	server_clear(&f->origin);
	server_clear(&f->mirror);
	config_unref(f->job.config);
	cache_close(f->job.cache);
	g_assert_true(dirtree_remove(AT_FDCWD, f->directory));
	g_free(f->directory);
}

/* Resolves and then follows up, as the worker does. */
static struct resolution *resolve(struct fixture *f, const char *version,
				  GError **error)
{
	const struct request request = { .repository = f->origin.url,
					 .name = "demo",
					 .version = (char *)version,
					 .login = f->login };

	g_usleep(MILLISECONDS(2)); /* lets a time to live of 1ms pass */
	f->job.deadline = g_get_monotonic_time() + SECONDS(30);
	struct resolution *resolution = resolve_chart(&f->job, &request, error);
	if (resolution)
		resolve_follow_up(&f->job, &request, resolution);
	return resolution;
}

static void expect_content(struct fixture *f, const char *spec,
			   const char *version, const char *description,
			   enum provenance provenance)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(resolution_t) resolution = resolve(f, spec, &error);
	g_autoptr(GBytes) archive = make_archive(version, description);
	g_autofree char *file_name = g_strdup_printf("demo-%s.tgz", version);
	struct digest digest = digest_of_bytes(archive);

	g_assert_no_error(error);
	g_assert_cmpstr(resolution->selected, ==, version);
	g_assert_cmpstr(resolution->file_name, ==, file_name);
	g_assert_cmpint(resolution->provenance, ==, provenance);
	g_assert_true(g_bytes_equal(resolution->archive, archive));
	g_assert_true(digest_equal(&resolution->digest, &digest));
}

static void expect_chart(struct fixture *f, const char *spec,
			 const char *version, enum provenance provenance)
{
	expect_content(f, spec, version, "first", provenance);
}

static void expect_error(struct fixture *f, const char *spec, int code,
			 const char *words)
{
	g_autoptr(GError) error = NULL;

	g_assert_null(resolve(f, spec, &error));
	g_assert_error(error, CHARTFS_ERROR, code);
	if (!strstr(error->message, words))
		g_error("\"%s\" lacks \"%s\"", error->message, words);
}

#define COLD "index.yaml 200, demo-1.0.0.tgz 200"

static void warm_up(struct fixture *f, const char *spec)
{
	expect_chart(f, spec, "1.0.0", FROM_ORIGIN);
	expect_requests(&f->origin, COLD);
}

static void test_miss_then_hit(struct fixture *f, const void *spec)
{
	warm_up(f, spec);
	publish(&f->origin, "1.1.0");
	expect_chart(f, spec, "1.0.0", FROM_CACHE);
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
	expect_chart(f, "~1.0", "1.0.0", FROM_CACHE);
	expect_requests(&f->origin, "");
}

static void test_new_pin(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	warm_up(f, "1.0.0");
	publish(&f->origin, "1.1.0");
	expect_chart(f, "1.1.0", "1.1.0", FROM_ORIGIN);
	expect_requests(&f->origin, "index.yaml 200, demo-1.1.0.tgz 200");
	expect_error(f, "2.0.0", CHARTFS_ERROR_NOT_FOUND, "2.0.0");
	expect_requests(&f->origin, "index.yaml 304");
}

static void test_index_ttl(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, INDEX_EXPIRES);
	warm_up(f, "1.0.0");
	expect_chart(f, "^1", "1.0.0", FROM_CACHE);
	expect_requests(&f->origin, "index.yaml 304");

	publish(&f->origin, "1.1.0");
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
	expect_requests(&f->origin, "");
	expect_chart(f, "^1", "1.1.0", FROM_ORIGIN);
	expect_requests(&f->origin, "index.yaml 200, demo-1.1.0.tgz 200");
}

static void test_pinned_ttl(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, "[cache]\npinned-ttl = 1ms\n");
	warm_up(f, "1.0.0");
	g_usleep(MILLISECONDS(2));

	g_autoptr(request_t) request =
		request_new(f->origin.url, "demo", "1.0.0", SELECT_PULL);
	g_autoptr(resolution_t) hit = resolve_chart(&f->job, request, NULL);
	g_assert_cmpuint(hit->follow_ups, ==, FOLLOW_UP_RECHECK);
	expect_requests(&f->origin, "");
	resolve_follow_up(&f->job, request, hit);
	expect_requests(&f->origin, "index.yaml 304");
}

static void test_outage(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, INDEX_EXPIRES);
	warm_up(f, "^1");
	server_stop(&f->origin);
	expect_chart(f, "^1", "1.0.0", FROM_STALE_CACHE);
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
	expect_error(f, "1.1.0", CHARTFS_ERROR_UNAVAILABLE, "index.yaml");
}

/* Another version spec's fetch shows that the origin is back. */
static void test_recovery(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, INDEX_EXPIRES);
	warm_up(f, "^1");
	g_mutex_lock(&f->origin.lock);
	g_hash_table_remove(f->origin.files, "/index.yaml");
	g_mutex_unlock(&f->origin.lock);
	expect_chart(f, "^1", "1.0.0", FROM_STALE_CACHE);

	configure(f, "[cache]\nindex-ttl = 1h\n");
	publish(&f->origin, "1.1.0");
	expect_chart(f, "^1", "1.0.0", FROM_STALE_CACHE);
	expect_chart(f, "1.1.0", "1.1.0", FROM_ORIGIN);
	expect_chart(f, "^1", "1.1.0", FROM_CACHE);
}

/* Without the limit, this would wait for a day. */
static void test_silence(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	g_autoptr(request_t) request =
		request_new(f->origin.url, "demo", "^1", SELECT_PULL);
	g_autoptr(GError) error = NULL;

	f->job.deadline = g_get_monotonic_time() + DAYS(1);
	f->job.max_silence = MILLISECONDS(50);
	g_mutex_lock(&f->origin.lock);
	g_assert_null(resolve_chart(&f->job, request, &error));
	g_mutex_unlock(&f->origin.lock);
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_TIMEOUT);
}

/* The cached index selects 1.1.0, so the cached 1.0.0 would be a downgrade. */
static void test_no_downgrade(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, INDEX_EXPIRES);
	publish(&f->origin, "1.1.0");
	warm_up(f, "1.0.0");
	server_stop(&f->origin);
	expect_error(f, "^1", CHARTFS_ERROR_UNAVAILABLE, "index.yaml");
}

static void test_offline(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, BOTH_EXPIRE);
	warm_up(f, "^1");
	publish(&f->origin, "1.1.0");
	f->job.offline = true;
	expect_chart(f, "^1", "1.0.0", FROM_CACHE);
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
	expect_error(f, "1.1.0", CHARTFS_ERROR_UNAVAILABLE, "offline");
	expect_requests(&f->origin, "");
}

static void test_digest(struct fixture *f, const void *advertised)
{
	uint64_t before = metrics_get(METRIC_DIGEST_MISMATCHES);

	publish_as(&f->origin, "1.0.0", "first", advertised);
	warm_up(f, "1.0.0");
	g_assert_cmpuint(metrics_get(METRIC_DIGEST_MISMATCHES), ==, before + 1);

	/* What was cached with a warning does not satisfy "enforce". */
	configure(f, "[source ORIGIN]\ndigest = enforce\n");
	expect_error(f, "1.0.0", CHARTFS_ERROR_CORRUPT, "digest = enforce");
	publish(&f->origin, "1.0.0");
	expect_chart(f, "1.0.0", "1.0.0", FROM_ORIGIN);
}

static void test_mirror(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, "[source ORIGIN]\nmirror = MIRROR\n");
	publish(&f->mirror, "1.1.0");
	expect_chart(f, "1.1.0", "1.1.0", FROM_ORIGIN);
	expect_requests(&f->mirror, "index.yaml 200, demo-1.1.0.tgz 200");
	expect_requests(&f->origin, "");

	warm_up(f, "1.0.0");
	expect_requests(&f->mirror, "index.yaml 304");
}

static void test_republished(struct fixture *f, const void *policy)
{
	bool keep = g_str_equal(policy, "keep");
	uint64_t before = metrics_get(METRIC_REPUBLISHED);
	g_autofree char *settings = g_strdup_printf(
		BOTH_EXPIRE "[source ORIGIN]\nrepublished = %s\n",
		(const char *)policy);

	configure(f, settings);
	warm_up(f, "1.0.0");
	publish_as(&f->origin, "1.0.0", "second", NULL);

	/* The recheck that finds the change comes after this answer. */
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
	expect_requests(&f->origin, COLD);
	expect_content(f, "1.0.0", "1.0.0", keep ? "first" : "second",
		       FROM_CACHE);
	expect_requests(&f->origin, "index.yaml 304");
	g_assert_cmpuint(metrics_get(METRIC_REPUBLISHED), ==, before + 1);
}

static void test_allow_list(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	configure(f, "[cache]\nallow = false\n");
	expect_error(f, "1.0.0", CHARTFS_ERROR_DENIED, f->origin.url);
	expect_requests(&f->origin, "");

	configure(f, "[cache]\nallow = false\n[source ORIGIN]\nallow = true\n");
	warm_up(f, "1.0.0");

	/* A chart that is already cached is refused too. */
	configure(f, "[source ORIGIN]\nallow = false\n");
	expect_error(f, "1.0.0", CHARTFS_ERROR_DENIED, f->origin.url);
}

static void test_private(struct fixture *f, const void *password)
{
	const struct login right = { .username = "user", .password = "right" };

	g_mutex_lock(&f->origin.lock);
	f->origin.authorization = http_basic_authorization("user", "right");
	g_mutex_unlock(&f->origin.lock);
	f->login = right;
	warm_up(f, "1.0.0");

	f->login.password = (char *)password;
	expect_error(f, "1.0.0", CHARTFS_ERROR_DENIED, "HTTP 401");
	expect_requests(&f->origin, "index.yaml 401");
	f->job.offline = true;
	expect_error(f, "1.0.0", CHARTFS_ERROR_UNAVAILABLE, "not cached");

	f->login = right;
	expect_chart(f, "1.0.0", "1.0.0", FROM_CACHE);
}

static void test_unknown_scheme(struct fixture *f, const void *url)
{
	g_autoptr(request_t) request =
		request_new(url, "demo", "1.0.0", SELECT_PULL);
	g_autoptr(GError) error = NULL;

	g_assert_null(resolve_chart(&f->job, request, &error));
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_INVALID);
	g_assert_nonnull(strstr(error->message, "is not an http, https, oci"));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *path;
		void (*run)(struct fixture *f, const void *data);
		const char *data;
	} tests[] = {
		{ "/resolve/hit/pin", test_miss_then_hit, "1.0.0" },
		{ "/resolve/hit/range", test_miss_then_hit, "^1" },
		{ "/resolve/hit/latest", test_miss_then_hit, NULL },
		{ "/resolve/new-pin", test_new_pin, NULL },
		{ "/resolve/index-ttl", test_index_ttl, NULL },
		{ "/resolve/pinned-ttl", test_pinned_ttl, NULL },
		{ "/resolve/outage", test_outage, NULL },
		{ "/resolve/recovery", test_recovery, NULL },
		{ "/resolve/silence", test_silence, NULL },
		{ "/resolve/no-downgrade", test_no_downgrade, NULL },
		{ "/resolve/offline", test_offline, NULL },
		{ "/resolve/digest/wrong", test_digest, WRONG_DIGEST },
		{ "/resolve/digest/missing", test_digest, "" },
		{ "/resolve/mirror", test_mirror, NULL },
		{ "/resolve/republished/follow", test_republished, "follow" },
		{ "/resolve/republished/keep", test_republished, "keep" },
		{ "/resolve/allow-list", test_allow_list, NULL },
		{ "/resolve/private/anonymous", test_private, NULL },
		{ "/resolve/private/wrong-password", test_private, "wrong" },
		{ "/resolve/scheme/unknown", test_unknown_scheme,
		  "ftp://127.0.0.1" },
		{ "/resolve/scheme/none", test_unknown_scheme, NULL },
	};

	g_test_init(&argc, &argv, NULL);
	log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_PLAIN);
	connections = http_pool_new();
	ttl_table = ttl_table_new();
	for (size_t i = 0; i < G_N_ELEMENTS(tests); i++)
		g_test_add(tests[i].path, struct fixture, tests[i].data, set_up,
			   tests[i].run, tear_down);
	return g_test_run();
}
