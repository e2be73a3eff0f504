#include "fetch/protocol/chart.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct chart_private {
	struct chart chart;
	unsigned references;
	int lease;
	bool in_use;
	char *key; /* NULL unless it is in known_charts */
	GList link;
};

/* Guards known_charts, and all of every chart_private but its chart. */
static GMutex lock;
static GQueue known_charts = G_QUEUE_INIT;

static struct chart_private *private_of(struct chart *chart)
{
	return (struct chart_private *)chart;
}

static void entry_clear(struct chart_entry *entry)
{
	g_free(entry->name);
	if (entry->children)
		g_ptr_array_unref(entry->children);
}

static void entry_free(void *entry)
{
	entry_clear(entry);
	g_free(entry);
}

struct chart *chart_new(int fd)
{
	struct chart_private *private = g_new0(struct chart_private, 1);

	private->chart.fd = fd;
	private->chart.root.children =
		g_ptr_array_new_with_free_func(entry_free);
	private->references = 1;
	private->lease = -1;
	private->in_use = true;
	return &private->chart;
}

struct chart *chart_ref(struct chart *chart)
{
	guard(&lock);
	private_of(chart)->references++;
	return chart;
}

void chart_unref(struct chart *chart)
{
	if (!chart)
		return;

	struct chart_private *private = private_of(chart);
	g_mutex_lock(&lock);
	bool last = --private->references == 0;
	if (last && private->key)
		g_queue_unlink(&known_charts, &private->link);
	g_mutex_unlock(&lock);
	if (!last)
		return;

	g_free(chart->name);
	g_free(chart->version);
	g_free(chart->selected);
	g_free(chart->manifest);
	fd_close(&chart->fd);
	g_bytes_unref(chart->packed);
	entry_clear(&chart->archive);
	entry_clear(&chart->root);
	fd_close(&private->lease);
	g_free(private->key);
	g_free(private);
}

struct chart *chart_new_packed(const char *name, const char *version,
			       const char *file_name, GBytes *archive,
			       GError **error)
{
	if (!path_is_name(file_name))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "\"%.200s\" cannot name a file", file_name);

	size_t size;
	const void *data = g_bytes_get_data(archive, &size);
	struct chart *chart = chart_new(-1);

	/* archive may be a part of something much larger. */
	chart->packed = g_bytes_new(data, size);
	chart->name = g_strdup(name);
	chart->version = g_strdup(version);
	chart->selected = g_strdup(version);
	chart->manifest = g_strdup("");
	chart->digest = digest_of(data, size);
	chart->archive.name = g_strdup(file_name);
	chart->archive.size = size;
	chart->root.name = g_strdup(name);
	return chart;
}

/* The child called name, or NULL. Sets *position to where it belongs. */
static struct chart_entry *search(const GPtrArray *children, const char *name,
				  unsigned *position)
{
	unsigned low = 0;
	unsigned high = children->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;
		struct chart_entry *child = children->pdata[middle];
		int order = strcmp(name, child->name);
		if (order == 0)
			return child;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	*position = low;
	return NULL;
}

const struct chart_entry *chart_entry_find(const struct chart_entry *directory,
					   const char *name)
{
	unsigned unused;

	return directory->children ? search(directory->children, name, &unused)
				   : NULL;
}

bool chart_add_file(struct chart *chart, const char *path, uint64_t offset,
		    uint64_t size)
{
	if (!path[0] || strlen(path) >= PATH_MAX)
		return false;

	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	struct chart_entry *entry = &chart->root;
	for (char **name = names; *name; name++) {
		bool last = !name[1];
		GPtrArray *siblings = entry->children;
		unsigned position = 0;
		if (!siblings || !path_is_name(*name))
			return false;

		entry = search(siblings, *name, &position);
		if (entry && last)
			return false;
		if (entry)
			continue;

		entry = g_new0(struct chart_entry, 1);
		entry->name = g_strdup(*name);
		if (!last)
			entry->children =
				g_ptr_array_new_with_free_func(entry_free);
		g_ptr_array_insert(siblings, (int)position, entry);
	}
	entry->offset = offset;
	entry->size = size;
	return true;
}

bool chart_copy(const struct chart *chart, const struct chart_entry *entry,
		int to)
{
	char buffer[32768];

	if (chart->packed)
		return fd_write_all(to, g_bytes_get_data(chart->packed, NULL),
				    entry->size);
	for (uint64_t done = 0; done < entry->size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(chart->fd, buffer,
			      MIN(sizeof(buffer), entry->size - done),
			      (off_t)(entry->offset + done)));
		if (got == 0)
			errno = EIO;
		if (got <= 0 || !fd_write_all(to, buffer, got))
			return false;
		done += got;
	}
	return true;
}

static bool write_file(const struct chart *chart,
		       const struct chart_entry *entry, int directory,
		       const char *name, GError **error)
{
	autofd int fd = openat(directory, name,
			       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	/* Network filesystems report a full disk only on closing. */
	if (fd < 0 || !chart_copy(chart, entry, fd) ||
	    close(g_steal_fd(&fd)) < 0)
		return fail_errno(error, "cannot write %s", entry->name);
	return true;
}

bool chart_write(const struct chart *chart, const struct chart_entry *entry,
		 int directory, const char *name, GError **error)
{
	if (!entry->children)
		return write_file(chart, entry, directory, name, error);

	if (mkdirat(directory, name, 0755) < 0)
		return fail_errno(error, "cannot create %s", entry->name);

	autofd int fd = openat(directory, name,
			       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return fail_errno(error, "cannot enter %s", entry->name);

	for (unsigned i = 0; i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		if (!chart_write(chart, child, fd, child->name, error))
			return false;
	}
	return true;
}

/* It is harmless to lose to an eviction: the chart has its own copy. */
static void apply_lease_locked(const struct chart_private *private)
{
	if (private->lease >= 0)
		flock(private->lease,
		      private->in_use ? LOCK_SH | LOCK_NB : LOCK_UN);
}

void chart_set_in_use(struct chart *chart, bool in_use)
{
	struct chart_private *private = private_of(chart);

	guard(&lock);
	if (private->in_use != in_use) {
		private->in_use = in_use;
		apply_lease_locked(private);
	}
}

void chart_set_lease(struct chart *chart, int lease)
{
	struct chart_private *private = private_of(chart);

	g_mutex_lock(&lock);
	int earlier = private->lease;
	private->lease = lease;
	apply_lease_locked(private);
	g_mutex_unlock(&lock);
	fd_close(&earlier);
}

void chart_close_files(struct chart *chart)
{
	chart_set_lease(chart, -1);
	fd_close(&chart->fd);
}

/* Compares what a chart id consists of; see calls.h. */
static bool is_same(const struct chart *a, const struct chart *b)
{
	return memcmp(&a->digest, &b->digest, sizeof(a->digest)) == 0 &&
	       strcmp(a->archive.name, b->archive.name) == 0 &&
	       strcmp(a->selected, b->selected) == 0;
}

struct chart *chart_share(struct chart *chart, const char *key)
{
	guard(&lock);

	for (GList *link = known_charts.head; link; link = link->next) {
		struct chart_private *other = link->data;
		if (strcmp(other->key, key) == 0 &&
		    is_same(&other->chart, chart)) {
			other->references++;
			return &other->chart;
		}
	}

	struct chart_private *private = private_of(chart);
	private->key = g_strdup(key);
	private->link.data = private;
	private->references++;
	g_queue_push_tail_link(&known_charts, &private->link);
	return chart;
}

GPtrArray *chart_list_known(const char *key)
{
	GPtrArray *charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	guard(&lock);

	for (GList *link = known_charts.head; link; link = link->next) {
		struct chart_private *private = link->data;
		if (strcmp(private->key, key) == 0) {
			private->references++;
			g_ptr_array_add(charts, &private->chart);
		}
	}
	return charts;
}
