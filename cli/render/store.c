#include "cli/render/store.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/common/driver_caches.h"
#include "cli/common/locations.h"
#include "fetch/client/inspect.h"
#include "index/sealed.h"

#include <string.h>
#include <unistd.h>

/* Raise it when an entry's layout changes, or the rules for keeping one. */
#define RENDER_FORMAT "2"

/* The SHA-256 of a program that is helm, in hex; "" for any other. */
#define PROGRAM_TYPE "s"

struct render_key render_store_key(const char *purpose)
{
	struct render_key key = { 0 };

	render_key_add_text(&key, purpose, PACKAGE_VERSION " " RENDER_FORMAT);
	return key;
}

/* Where nothing can be stored, a miss would only cost time. */
static bool is_writable(const struct cache *cache)
{
	g_autofree char *path = cache_file(cache, AREA_RENDERS, NULL);

	return access(path, W_OK) == 0;
}

static void remember(const struct cache *cache, const struct render_key *key,
		     GVariant *answer)
{
	g_autoptr(GError) error = NULL;

	if (!sealed_write(cache, &key->digest, answer, &error))
		log_debug("%s", error->message);
}

static GVariant *read_settings(const struct cache *cache, const char *config)
{
	struct render_key key = render_store_key("config");
	render_key_add_text(&key, "text", config);

	GVariant *answer = sealed_read(cache, &key.digest, CONFIG_ANSWER_TYPE);
	if (answer)
		return answer;

	g_autoptr(GBytes) text = g_bytes_new(config, strlen(config));
	answer = inspect_config(text);
	if (answer)
		remember(cache, &key, answer);
	return answer;
}

static struct cache *open_cache(void)
{
	g_autofree char *path = locations_cache(NULL);
	g_autoptr(GError) error = NULL;
	g_autoptr(cache_t) cache = driver_caches_enter(path, &error)
					   ? cache_open(path, &error)
					   : NULL;

	if (cache && is_writable(cache))
		return g_steal_pointer(&cache);
	log_info("this render is not kept: %s",
		 error ? error->message : "the cache cannot be written");
	return NULL;
}

struct render_store *render_store_open(void)
{
	g_autofree char *config = locations_config(NULL);
	g_autofree char *text = config ? text_read(config, NULL) : NULL;

	/* Whoever has not asked for renders pays nothing for them. */
	if (!text || !strcasestr(text, "renders"))
		return NULL;

	g_autoptr(cache_t) cache = open_cache();
	g_autoptr(GVariant) settings =
		cache ? read_settings(cache, text) : NULL;
	if (!settings)
		return NULL;

	g_autoptr(render_store_t) store = g_new0(struct render_store, 1);
	gboolean is_on;
	store->cache = g_steal_pointer(&cache);
	store->config = g_steal_pointer(&config);
	g_variant_get(settings, CONFIG_ANSWER_TYPE, &is_on, &store->ttl,
		      &store->check_every, &store->max_size);
	if (!is_on)
		log_info("this render is not kept: %s %s", store->config,
			 store->ttl
				 ? "lacks renders = true"
				 : "has an error, which chartfs doctor shows");
	return is_on ? g_steal_pointer(&store) : NULL;
}

void render_store_free(struct render_store *store)
{
	cache_close(store->cache);
	g_free(store->config);
	g_free(store);
}

/* Any change to the file changes this, once the file has settled. */
static struct render_key key_of_file(const struct stat *status)
{
	const int64_t fields[] = {
		(int64_t)status->st_dev, (int64_t)status->st_ino,
		status->st_size,	 dirtree_modified(status),
		status->st_ctim.tv_sec,	 status->st_ctim.tv_nsec,
	};
	struct render_key key = render_store_key("program");

	render_key_add(&key, "file", fields, sizeof(fields));
	return key;
}

static GVariant *examine_program(int fd)
{
	g_autoptr(GVariant) kind = inspect_program(fd, geteuid(), getegid());
	bool is_helm = kind && g_variant_get_uint32(kind) == PROGRAM_HELM;
	struct digest digest;

	if (!kind || (is_helm && !digest_of_fd(fd, &digest)))
		return NULL;
	return g_variant_ref_sink(
		g_variant_new_string(is_helm ? digest_hex(&digest).text : ""));
}

bool render_store_add_helm(const struct render_store *store,
			   struct render_key *key, const char *path,
			   GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) != 0)
		return fail_errno(error, "cannot read %s", path);

	bool is_settled = g_get_real_time() / G_USEC_PER_SEC >=
			  status.st_ctim.tv_sec + FILE_SETTLED_S;
	struct render_key file = key_of_file(&status);
	g_autoptr(GVariant) known =
		sealed_read(store->cache, &file.digest, PROGRAM_TYPE);
	if (!known) {
		known = examine_program(fd);
		if (!known)
			return fail(error, CHARTFS_ERROR_UNAVAILABLE,
				    "cannot inspect %s", path);
		if (is_settled)
			remember(store->cache, &file, known);
	}

	/* A script or a version manager's shim may run any helm. */
	const char *digest = g_variant_get_string(known, NULL);
	render_key_add_text(key, "helm", digest);
	return *digest || fail(error, CHARTFS_ERROR_INVALID,
			       "%s is not helm itself; name that in "
			       "CHARTFS_HELM",
			       path);
}
